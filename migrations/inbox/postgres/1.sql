CREATE TABLE IF NOT EXISTS recheck_schema (store text, version integer, PRIMARY KEY (store, version));
INSERT INTO recheck_schema VALUES ('inbox', 1);

-- The ids that each pair has processed. A row commits together with the handler's writes.
CREATE TABLE recheck_inbox (
    consumer     text COLLATE "C",
    topic        text COLLATE "C",
    id           text COLLATE "C",
    processed_at timestamptz NOT NULL DEFAULT now(),
    -- `expired`, `shed` or `discarded`, if the message had its turn and no handler ran.
    skipped      text,
    PRIMARY KEY (consumer, topic, id)
);
-- The condition is always true. It keeps look-ups by id off this index when statistics are poor.
CREATE INDEX recheck_inbox_age ON recheck_inbox (consumer, topic, processed_at) WHERE id >= '';

-- How often a message's handler has begun without ending, as when it kills the process.
CREATE TABLE recheck_strikes (
    consumer  text COLLATE "C",
    topic     text COLLATE "C",
    id        text COLLATE "C",
    strikes   integer NOT NULL DEFAULT 1,
    struck_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, topic, id)
);

-- Messages of ordered topics that came before their predecessor, `after`, was in the inbox.
CREATE TABLE recheck_held (
    consumer text COLLATE "C",
    topic    text COLLATE "C",
    after    text COLLATE "C",
    id       text COLLATE "C",
    attempt  bigint NOT NULL,
    held_at  timestamptz NOT NULL DEFAULT now(),
    -- JSON: all of the message but its body.
    envelope text NOT NULL,
    body     bytea NOT NULL,
    PRIMARY KEY (consumer, topic, after, id)
);

-- Those of some ids that are in the inbox.
CREATE FUNCTION recheck_processed(text, text, text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM recheck_inbox WHERE consumer = $1 AND topic = $2 AND id = ANY($3));
END $$;

-- Deletes the held messages that follow some ids.
CREATE FUNCTION recheck_unhold(text, text, text[]) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM recheck_held WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM recheck_held WHERE consumer = $1 AND topic = $2 AND after = ANY($3)
        FOR UPDATE SKIP LOCKED));
END $$;

-- Records ids in the inbox, and returns those that were new. A copy of a message waits on the row
-- of its running twin, for a second at most. Unless the session has limits of its own, the rest
-- of the transaction gets some, so that a consumer that vanishes does not keep its rows locked.
CREATE FUNCTION recheck_claim(consumer text, topic text, ids text[], limit_ms integer)
RETURNS text[] LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    fresh text[];
    name text;
BEGIN
    FOREACH name IN ARRAY '{statement_timeout, idle_in_transaction_session_timeout}'::text[] LOOP
        IF current_setting(name) = '0' THEN
            name := set_config(name, limit_ms::text, true);
        END IF;
    END LOOP;
    WITH claimed AS (
        INSERT INTO recheck_inbox (consumer, topic, id)
        SELECT recheck_claim.consumer, recheck_claim.topic, unnest(ids)
        ON CONFLICT DO NOTHING RETURNING id
    )
    SELECT ARRAY(TABLE claimed) INTO fresh;
    RETURN fresh;
END $$;

-- Runs a pair's `sql` once for each message, in one round trip and with the caller's rights.
CREATE FUNCTION recheck_apply(statement text, ids text[], bodies text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    message record;
BEGIN
    FOR message IN SELECT * FROM unnest(ids, bodies) AS messages (id, body) LOOP
        EXECUTE statement USING message.id, message.body;
    END LOOP;
END $$;
