CREATE TABLE IF NOT EXISTS recheck_schema (store text, version integer, PRIMARY KEY (store, version));
INSERT INTO recheck_schema VALUES ('producer', 1);

-- The messages that an application inserts, and the saved images of changed and deleted rows.
CREATE TABLE recheck_outbox (
    topic       text COLLATE "C" NOT NULL,
    id          text COLLATE "C" NOT NULL,
    payload     bytea NOT NULL,
    key         text COLLATE "C",
    headers     jsonb,
    expires_at  timestamptz,
    -- Set while a delayed message waits. When it is released, the time moves to `due_at`.
    deliver_at  timestamptz,
    due_at      timestamptz,
    -- A copy of a row for one consumer's backfill, which no cursor lists.
    backfill    boolean NOT NULL DEFAULT false,
    -- Why a saved image can never be published.
    fault       text,
    recheck_xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    recheck_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (topic, id),
    CONSTRAINT id_has_1_to_255_bytes CHECK (octet_length(id) BETWEEN 1 AND 255),
    CONSTRAINT key_has_at_most_255_bytes CHECK (octet_length(key) <= 255),
    CONSTRAINT expires_at_is_in_the_years_1_to_9999
        CHECK (expires_at BETWEEN '0001-01-01Z' AND '9999-12-31Z'),
    CONSTRAINT payload_has_at_most_15_mib CHECK (octet_length(payload) <= 15728640),
    CONSTRAINT headers_are_an_object_of_at_most_64_kib
        CHECK (jsonb_typeof(headers) = 'object' AND octet_length(headers::text) <= 65536)
);
-- The first condition is always true. It keeps look-ups by id off this index when statistics are poor.
CREATE INDEX recheck_outbox_position ON recheck_outbox (topic, recheck_xid, recheck_at)
    WHERE recheck_xid > 0 AND deliver_at IS NULL;
CREATE INDEX recheck_outbox_key ON recheck_outbox (topic, key, recheck_at) WHERE key IS NOT NULL;
CREATE INDEX recheck_outbox_delayed ON recheck_outbox (topic, deliver_at) WHERE deliver_at IS NOT NULL;

CREATE TABLE recheck_topics (
    topic        text COLLATE "C" PRIMARY KEY,
    -- Whether it is an ordered topic whose messages the application inserts into the outbox.
    links_outbox boolean NOT NULL,
    relay_cursor text NOT NULL DEFAULT '',
    relay_owner  text,
    relay_until  timestamptz NOT NULL DEFAULT '-infinity'
);

-- Where each pair starts or, once `settled`, how far all its messages are accounted for.
CREATE TABLE recheck_pairs (
    topic    text COLLATE "C",
    consumer text COLLATE "C",
    cursor   text NOT NULL,
    settled  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (topic, consumer)
);

-- The messages behind a pair's cursor that are still pending or parked.
CREATE TABLE recheck_exceptions (
    topic    text COLLATE "C",
    id       text COLLATE "C",
    consumer text COLLATE "C",
    PRIMARY KEY (topic, id, consumer),
    FOREIGN KEY (topic, consumer) REFERENCES recheck_pairs ON DELETE CASCADE
);

-- Transaction ids can be compared only within one epoch. The table is unlogged so that a crash
-- or a failover empties it.
CREATE UNLOGGED TABLE recheck_epoch (
    single         boolean PRIMARY KEY DEFAULT true CHECK (single),
    lineage        text NOT NULL,
    server_started timestamptz NOT NULL,
    xid            bigint NOT NULL,
    began          timestamptz NOT NULL
);

-- The last message of each key of an ordered topic. Its row lock makes the transactions of one key
-- take turns, so that the order of their links is the order of their commits.
CREATE TABLE recheck_keys (
    topic    text COLLATE "C",
    key      text COLLATE "C",
    last     text COLLATE "C" NOT NULL,
    previous text COLLATE "C",
    PRIMARY KEY (topic, key)
) WITH (fillfactor = 70);

-- Each message of an ordered topic, with the one of its key that came before.
CREATE TABLE recheck_links (
    topic text COLLATE "C",
    id    text COLLATE "C",
    key   text COLLATE "C" NOT NULL,
    after text COLLATE "C",
    at    timestamptz NOT NULL,
    PRIMARY KEY (topic, id)
);
-- With a condition that is always true, as on the outbox.
CREATE INDEX recheck_links_age ON recheck_links (topic, at) WHERE key >= '';

-- It reads nothing, so that serializable transactions on different keys do not conflict.
CREATE FUNCTION recheck_link(text, text, text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH turn AS (
        INSERT INTO recheck_keys AS k (topic, key, last) VALUES ($1, $2, $3)
        ON CONFLICT (topic, key) DO UPDATE SET previous = k.last, last = excluded.last
        WHERE k.last <> excluded.last
        RETURNING previous
    )
    INSERT INTO recheck_links SELECT $1, $3, $2, previous, clock_timestamp() FROM turn
    ON CONFLICT DO NOTHING;
END $$;

-- A topic that no producer has registered yet may turn out to be ordered, unless the row is an
-- image that a trigger saved.
CREATE FUNCTION recheck_outbox_link() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    ordered boolean := (SELECT links_outbox FROM recheck_topics WHERE topic = NEW.topic);
BEGIN
    IF ordered AND NEW.deliver_at IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = 'a message of an ordered topic cannot be delayed';
    ELSIF coalesce(ordered, pg_trigger_depth() = 1 AND NEW.deliver_at IS NULL) THEN
        PERFORM recheck_link(NEW.topic, NEW.key, NEW.id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER recheck_link AFTER INSERT ON recheck_outbox
    FOR EACH ROW WHEN (NEW.key IS NOT NULL) EXECUTE FUNCTION recheck_outbox_link();

-- Makes a function that runs as its owner find these tables and no others, and only as a trigger.
CREATE FUNCTION recheck_seal(name regprocedure) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER FUNCTION %s SET search_path = %s, pg_temp', name,
        (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'recheck_outbox'::regclass));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', name);
END $$;
SELECT recheck_seal('recheck_outbox_link()');
