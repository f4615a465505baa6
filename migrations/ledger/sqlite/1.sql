-- The PostgreSQL ledger's migration explains the columns.
PRAGMA user_version = 1;

CREATE TABLE recheck_ledger_pairs (
    pair     INTEGER PRIMARY KEY,
    topic    TEXT NOT NULL,
    consumer TEXT NOT NULL,
    record   TEXT NOT NULL DEFAULT '{}',
    UNIQUE (topic, consumer)
) STRICT;

CREATE TABLE recheck_ledger (
    pair   INTEGER NOT NULL,
    id     TEXT NOT NULL,
    state  INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    since  INTEGER,
    reason TEXT,
    cause  INTEGER,
    story  TEXT,
    PRIMARY KEY (pair, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX recheck_ledger_by_state ON recheck_ledger (pair, state, at) WHERE state >= 0;
CREATE INDEX recheck_ledger_by_cause ON recheck_ledger (pair, cause, at, reason) WHERE cause IS NOT NULL;
CREATE INDEX recheck_ledger_by_age ON recheck_ledger (pair, since) WHERE since IS NOT NULL;

CREATE TABLE recheck_dead_letters (
    number   INTEGER PRIMARY KEY AUTOINCREMENT,
    at       INTEGER NOT NULL,
    queue    TEXT NOT NULL,
    error    TEXT NOT NULL,
    body     BLOB NOT NULL
) STRICT;

CREATE TABLE recheck_actions (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    at      INTEGER NOT NULL,
    last_at INTEGER NOT NULL,
    caller  TEXT NOT NULL,
    action  TEXT NOT NULL,
    target  TEXT NOT NULL,
    changed INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE recheck_alerts (board TEXT NOT NULL) STRICT;
INSERT INTO recheck_alerts VALUES ('{}');
