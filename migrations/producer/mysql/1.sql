-- MySQL commits each of these by itself, so each can be run again, and the version comes last.
-- Names and ids are bytes, since collations ignore case or trailing spaces. Times are in UTC.
CREATE TABLE IF NOT EXISTS recheck_schema (store varchar(40), version integer, PRIMARY KEY (store, version)) ENGINE = InnoDB;

-- Every message: those that an application inserts, and those that a table's triggers do.
-- Each text column has a byte to spare, so that a session that cuts long values is refused too.
CREATE TABLE IF NOT EXISTS recheck_outbox (
    topic      varbinary(41) NOT NULL,
    id         varbinary(256) NOT NULL,
    payload    longblob NOT NULL,
    `key`      varbinary(256),
    headers    json,
    expires_at datetime(6),
    -- Set while a delayed message waits. When it is released, the time moves to `recheck_at`.
    deliver_at datetime(6),
    -- Why a row can never be published.
    fault      blob,
    recheck_at datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    -- Given to committed rows, a batch at a time, in rising order. Zero for a backfill's copy.
    recheck_stamp  bigint,
    recheck_number bigint NOT NULL AUTO_INCREMENT,
    -- A duplicate in the primary key locks one row. In any other index it locks gaps too, and
    -- with them other transactions' inserts.
    PRIMARY KEY (topic, id),
    UNIQUE INDEX by_number (recheck_number),
    INDEX by_stamp (topic, recheck_stamp, deliver_at, recheck_number),
    INDEX by_key (`key`, topic),
    CONSTRAINT recheck_id_has_1_to_255_bytes_of_text CHECK (length(id) BETWEEN 1 AND 255 AND instr(id, x'00') = 0),
    CONSTRAINT recheck_key_has_at_most_255_bytes CHECK (length(`key`) <= 255),
    CONSTRAINT recheck_payload_has_at_most_15_mib CHECK (length(payload) <= 15728640),
    CONSTRAINT recheck_times_are_in_the_years_1000_to_9999
        CHECK (expires_at >= '1000-01-01' AND deliver_at >= '1000-01-01'),
    CONSTRAINT recheck_headers_are_an_object_of_at_most_64_kib
        CHECK (json_type(headers) = 'OBJECT' AND length(headers) <= 65536)
) ENGINE = InnoDB;

-- Whoever stamps a topic's rows holds the lock of its row here.
CREATE TABLE IF NOT EXISTS recheck_stamps (
    topic varbinary(40) PRIMARY KEY,
    stamp bigint NOT NULL DEFAULT 0
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS recheck_topics (
    topic        varbinary(40) PRIMARY KEY,
    relay_cursor blob,
    relay_owner  varbinary(40),
    relay_until  datetime(6) NOT NULL DEFAULT '1970-01-01'
) ENGINE = InnoDB;

-- Where each pair starts or, once `settled`, how far all its messages are accounted for.
CREATE TABLE IF NOT EXISTS recheck_pairs (
    topic    varbinary(40),
    consumer varbinary(40),
    `cursor` longblob NOT NULL,
    settled  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (topic, consumer)
) ENGINE = InnoDB;

-- The messages behind a pair's cursor that are still pending or parked.
CREATE TABLE IF NOT EXISTS recheck_exceptions (
    topic    varbinary(40),
    id       varbinary(255),
    consumer varbinary(40),
    PRIMARY KEY (topic, id, consumer)
) ENGINE = InnoDB;

-- The last message of each key of an ordered topic. Its row lock makes the transactions of one key
-- take turns, so that the order of their links is the order of their commits.
CREATE TABLE IF NOT EXISTS recheck_keys (
    topic    varbinary(40),
    `key`    varbinary(255),
    previous varbinary(255),
    latest   varbinary(255) NOT NULL,
    PRIMARY KEY (topic, `key`)
) ENGINE = InnoDB;

-- Each message of an ordered topic, with the one of its key that came before.
CREATE TABLE IF NOT EXISTS recheck_links (
    topic   varbinary(40),
    id      varbinary(255),
    `key`   varbinary(255) NOT NULL,
    `after` varbinary(255),
    at      datetime(6) NOT NULL,
    PRIMARY KEY (topic, id),
    INDEX age (topic, at)
) ENGINE = InnoDB;

-- The ids that a topic with `where` has sent, so that a row that matches again is not sent again.
CREATE TABLE IF NOT EXISTS recheck_matched (
    topic varbinary(40),
    id    varbinary(255),
    again boolean NOT NULL DEFAULT false,
    PRIMARY KEY (topic, id)
) ENGINE = InnoDB;

-- Seeing a trigger takes the right to drop it, which the producer is not to have.
DROP PROCEDURE IF EXISTS recheck_triggers;
CREATE PROCEDURE recheck_triggers(in_schema varchar(64)) READS SQL DATA SQL SECURITY DEFINER
    SELECT trigger_schema, trigger_name, event_object_table FROM information_schema.triggers
    WHERE trigger_schema = in_schema AND trigger_name LIKE 'recheck%';

INSERT IGNORE INTO recheck_schema VALUES ('producer', 1);
