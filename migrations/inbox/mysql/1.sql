-- MySQL commits each of these by itself, so each can be run again, and the version comes last.
-- Names and ids are bytes, since collations ignore case or trailing spaces. Times are in UTC.
CREATE TABLE IF NOT EXISTS recheck_schema (store varchar(40), version integer, PRIMARY KEY (store, version)) ENGINE = InnoDB;

-- The ids that each pair has processed. A row commits together with the handler's writes.
CREATE TABLE IF NOT EXISTS recheck_inbox (
    consumer     varbinary(40),
    topic        varbinary(40),
    id           varbinary(255),
    processed_at datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    -- `expired`, `shed` or `discarded`, if the message had its turn and no handler ran.
    skipped      varchar(16),
    -- Tells a batch which of its ids it has inserted itself.
    claim        bigint,
    PRIMARY KEY (consumer, topic, id),
    INDEX age (consumer, topic, processed_at)
) ENGINE = InnoDB;

-- How often a message's handler has begun without ending, as when it kills the process.
CREATE TABLE IF NOT EXISTS recheck_strikes (
    consumer  varbinary(40),
    topic     varbinary(40),
    id        varbinary(255),
    strikes   integer NOT NULL DEFAULT 1,
    struck_at datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    PRIMARY KEY (consumer, topic, id)
) ENGINE = InnoDB;

-- Messages of ordered topics that came before their predecessor, `after`, was in the inbox.
CREATE TABLE IF NOT EXISTS recheck_held (
    consumer varbinary(40),
    topic    varbinary(40),
    `after`  varbinary(255),
    id       varbinary(255),
    attempt  bigint NOT NULL,
    held_at  datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    -- JSON: all of the message but its body.
    envelope mediumblob NOT NULL,
    body     longblob NOT NULL,
    PRIMARY KEY (consumer, topic, `after`, id)
) ENGINE = InnoDB;

INSERT IGNORE INTO recheck_schema VALUES ('inbox', 1);
