CREATE TABLE IF NOT EXISTS recheck_schema (store text, version integer, PRIMARY KEY (store, version));
INSERT INTO recheck_schema VALUES ('ledger', 1);

-- One row a pair. Whoever changes the pair's entries holds this row's lock.
CREATE TABLE recheck_ledger_pairs (
    pair     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic    text COLLATE "C" NOT NULL,
    consumer text COLLATE "C" NOT NULL,
    -- JSON: the counts, the sweep's cursor, the round and the lease.
    record   text NOT NULL DEFAULT '{}',
    UNIQUE (topic, consumer)
);

-- Times are milliseconds since 1970.
CREATE TABLE recheck_ledger (
    pair   bigint NOT NULL,
    -- 0 confirmed, 1 pending and unanswered, 2 pending a retry, 3 pending and held, 4 parked, 5 closed.
    state  bigint NOT NULL,
    -- When an unanswered or failed entry is due, or when any other reached its state.
    at     bigint NOT NULL,
    -- How long a pending entry has been owed.
    since  bigint,
    id     text COLLATE "C" NOT NULL,
    reason text,
    -- For a parked entry: a hash of its reason and of the gist of its error.
    cause  bigint,
    -- JSON: attempts, copies, the last error and the timeline. NULL for a message that needed none.
    story  text,
    PRIMARY KEY (pair, id)
);
-- The condition is always true. It keeps look-ups by id off this index when statistics are poor.
CREATE INDEX recheck_ledger_by_state ON recheck_ledger (pair, state, at) WHERE state >= 0;
CREATE INDEX recheck_ledger_by_cause ON recheck_ledger (pair, cause, at, reason) WHERE cause IS NOT NULL;
CREATE INDEX recheck_ledger_by_age ON recheck_ledger (pair, since) WHERE since IS NOT NULL;

-- What arrived on a queue and could not be read, with its bytes.
CREATE TABLE recheck_dead_letters (
    number   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at       bigint NOT NULL,
    queue    text NOT NULL,
    error    text NOT NULL,
    body     bytea NOT NULL
);

-- What operators have done. `last_at` is the time of the latest call of a bulk change.
CREATE TABLE recheck_actions (
    number  bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at      bigint NOT NULL,
    last_at bigint NOT NULL,
    caller  text NOT NULL,
    action  text NOT NULL,
    target  text NOT NULL,
    changed bigint NOT NULL DEFAULT 0
);

-- One row of JSON: the open alerts, the notices that the webhook has yet to take, and a lease.
CREATE TABLE recheck_alerts (board text NOT NULL);
INSERT INTO recheck_alerts VALUES ('{}');
