SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.recheck_link(text, text, text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    WITH turn AS (
        INSERT INTO recheck_keys AS k (topic, key, last) VALUES ($1, $2, $3)
        ON CONFLICT (topic, key) DO UPDATE SET previous = k.last, last = excluded.last
        WHERE k.last <> excluded.last
        RETURNING previous
    )
    INSERT INTO recheck_links SELECT $1, $3, $2, previous, clock_timestamp() FROM turn
    ON CONFLICT DO NOTHING;
END $_$;
CREATE FUNCTION public.recheck_orders_keep() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, MDY'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET search_path TO 'public', 'pg_temp'
    AS $_$
DECLARE
    old_id text;
    new_id text;
    old_key text;
    old_body bytea;
    new_body bytea;
    identified boolean := false;
    problem text;
    renamed boolean;
    changed boolean;
BEGIN
    BEGIN
        old_id := (OLD."id"::text);
        old_key := NULL::text;
        new_id := (NEW."id"::text);
        identified := true;
        IF OLD."recheck_orders_at" IS NOT NULL THEN
            old_body := convert_to(E'{"id":' || coalesce(to_json(OLD."id")::text, 'null') || E',"sku":' || coalesce(to_json(OLD."sku")::text, 'null') || '}', 'UTF8');
            new_body := convert_to(E'{"id":' || coalesce(to_json(NEW."id")::text, 'null') || E',"sku":' || coalesce(to_json(NEW."sku")::text, 'null') || '}', 'UTF8');
        END IF;
    EXCEPTION WHEN OTHERS THEN
        -- A session keeps its plans for those after a column's type has changed; these are fresh.
        BEGIN
            EXECUTE $fresh$ SELECT (($1)."id"::text), NULL::text, (($2)."id"::text) $fresh$
                INTO old_id, old_key, new_id USING OLD, NEW;
            identified := true;
            EXECUTE $fresh$ SELECT convert_to(E'{"id":' || coalesce(to_json(($1)."id")::text, 'null') || E',"sku":' || coalesce(to_json(($1)."sku")::text, 'null') || '}', 'UTF8'), convert_to(E'{"id":' || coalesce(to_json(($2)."id")::text, 'null') || E',"sku":' || coalesce(to_json(($2)."sku")::text, 'null') || '}', 'UTF8') $fresh$
                INTO old_body, new_body USING OLD, NEW;
        EXCEPTION WHEN OTHERS THEN
            problem := 'the row changed while it could not be read: ' || SQLERRM;
        END;
    END;
    renamed := identified AND old_id IS DISTINCT FROM new_id;
    changed := TG_OP = 'DELETE' OR renamed OR problem IS NOT NULL OR old_body <> new_body;
    IF false AND TG_OP = 'UPDATE' AND NOT identified THEN
        -- It may be a new version, which would otherwise go unseen.
        INSERT INTO recheck_outbox (topic, id, payload, fault)
        VALUES ('orders', 'unreadable:' || gen_random_uuid(), '', problem);
    END IF;
    IF changed AND OLD."recheck_orders_at" > clock_timestamp() - interval '315360000.000 s' THEN
        INSERT INTO recheck_outbox (topic, id, payload, key, fault, recheck_xid, recheck_at)
        SELECT 'orders',
            CASE WHEN octet_length(image.id) BETWEEN 1 AND 255 THEN image.id ELSE 'unreadable:' || image.xid || ':'
                || (extract(epoch FROM image.at) * 1000000)::bigint END,
            CASE WHEN octet_length(image.body) <= 15728640 THEN image.body ELSE '' END,
            CASE WHEN octet_length(image.id) BETWEEN 1 AND 255 THEN image.key END,
            CASE WHEN image.fault IS NOT NULL THEN image.fault
                WHEN (octet_length(image.id) BETWEEN 1 AND 255) IS NOT TRUE THEN 'the row''s id is NULL, empty or over 255 bytes'
                WHEN octet_length(image.body) > 15728640 THEN
                    'the body has ' || octet_length(image.body) || ' bytes, and the limit is 15728640' END,
            image.xid, image.at FROM (SELECT old_id, old_key, old_body, problem, OLD."recheck_orders_xid", OLD."recheck_orders_at")
            AS image (id, key, body, fault, xid, at)
        ON CONFLICT DO NOTHING;
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN NULL;
    ELSIF renamed AND false THEN
        NEW."recheck_orders_xid" := pg_current_xact_id()::text::bigint;
        NEW."recheck_orders_at" := clock_timestamp();
    ELSIF changed THEN
        -- Zero says that the row has been a message.
        NEW."recheck_orders_xid" := OLD."recheck_orders_xid" * 0;
        NEW."recheck_orders_at" := NULL;
    END IF;
    RETURN NEW;
END $_$;
COMMENT ON FUNCTION public.recheck_orders_keep() IS '{"columns":["id","sku"],"filter":null,"key":["id"],"ordered":false,"table":"orders","version":null,"window_ms":315360000000}';
CREATE FUNCTION public.recheck_orders_keep_all() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, MDY'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET search_path TO 'public', 'pg_temp'
    AS $_$
BEGIN
    EXECUTE $save$
        INSERT INTO recheck_outbox (topic, id, payload, key, fault, recheck_xid, recheck_at)
        SELECT 'orders',
            CASE WHEN octet_length(image.id) BETWEEN 1 AND 255 THEN image.id ELSE 'unreadable:' || image.xid || ':'
                || (extract(epoch FROM image.at) * 1000000)::bigint END,
            CASE WHEN octet_length(image.body) <= 15728640 THEN image.body ELSE '' END,
            CASE WHEN octet_length(image.id) BETWEEN 1 AND 255 THEN image.key END,
            CASE WHEN image.fault IS NOT NULL THEN image.fault
                WHEN (octet_length(image.id) BETWEEN 1 AND 255) IS NOT TRUE THEN 'the row''s id is NULL, empty or over 255 bytes'
                WHEN octet_length(image.body) > 15728640 THEN
                    'the body has ' || octet_length(image.body) || ' bytes, and the limit is 15728640' END,
            image.xid, image.at FROM (
            SELECT (r."id"::text), NULL::text, convert_to(E'{"id":' || coalesce(to_json(r."id")::text, 'null') || E',"sku":' || coalesce(to_json(r."sku")::text, 'null') || '}', 'UTF8'), NULL, r."recheck_orders_xid", r."recheck_orders_at"
            FROM $save$ || TG_RELID::regclass || $save$ r
            WHERE r."recheck_orders_at" > clock_timestamp() - interval '315360000.000 s' OFFSET 0
        ) AS image (id, key, body, fault, xid, at)
        ON CONFLICT DO NOTHING $save$;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        INSERT INTO recheck_outbox (topic, id, payload, fault)
        VALUES ('orders', 'truncated:' || clock_timestamp(), '',
                'the table was truncated under a snapshot that may have hidden its newest rows');
    END IF;
    RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    INSERT INTO recheck_outbox (topic, id, payload, fault)
    VALUES ('orders', 'truncated:' || clock_timestamp(), '',
            'the table was truncated while its rows could not be read: ' || SQLERRM);
    RETURN NULL;
END $_$;
CREATE FUNCTION public.recheck_orders_move() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        PERFORM set_config('recheck.t6f7264657273', TG_RELID::text || OLD.ctid::text, true);
        RETURN NEW;
    ELSIF current_setting('recheck.t6f7264657273', true) = TG_RELID::text || OLD.ctid::text THEN
        PERFORM set_config('recheck.t6f7264657273', 'moving', true);
    END IF;
    RETURN OLD;
END $$;
CREATE FUNCTION public.recheck_orders_stamp() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        NEW."recheck_orders_xid" := OLD."recheck_orders_xid";
        NEW."recheck_orders_at" := OLD."recheck_orders_at";
    ELSIF pg_catalog.current_setting('recheck.t6f7264657273', true) = 'moving' THEN
        PERFORM pg_catalog.set_config('recheck.t6f7264657273', '', true);
    -- A row that arrives by logical replication keeps its stamp.
    ELSIF NEW."recheck_orders_xid" IS NULL OR pg_catalog.current_setting('session_replication_role') <> 'replica' THEN
        NEW."recheck_orders_xid" := pg_catalog.pg_current_xact_id()::pg_catalog.text::bigint;
        NEW."recheck_orders_at" := pg_catalog.clock_timestamp();
    END IF;
    RETURN NEW;
END $$;
CREATE FUNCTION public.recheck_outbox_link() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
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
CREATE FUNCTION public.recheck_seal(name regprocedure) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    EXECUTE format('ALTER FUNCTION %s SET search_path = %s, pg_temp', name,
        (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'recheck_outbox'::regclass));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', name);
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.orders (
    id bigint NOT NULL,
    sku text,
    revision integer DEFAULT 1,
    note text,
    recheck_orders_xid bigint,
    recheck_orders_at timestamp with time zone
);
CREATE SEQUENCE public.orders_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.orders_id_seq OWNED BY public.orders.id;
CREATE UNLOGGED TABLE public.recheck_epoch (
    single boolean DEFAULT true NOT NULL,
    lineage text NOT NULL,
    server_started timestamp with time zone NOT NULL,
    xid bigint NOT NULL,
    began timestamp with time zone NOT NULL,
    CONSTRAINT recheck_epoch_single_check CHECK (single)
);
CREATE TABLE public.recheck_exceptions (
    topic text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    consumer text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.recheck_keys (
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    last text NOT NULL COLLATE pg_catalog."C",
    previous text COLLATE pg_catalog."C"
)
WITH (fillfactor='70');
CREATE TABLE public.recheck_links (
    topic text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    after text COLLATE pg_catalog."C",
    at timestamp with time zone NOT NULL
);
CREATE TABLE public.recheck_outbox (
    topic text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    key text COLLATE pg_catalog."C",
    headers jsonb,
    expires_at timestamp with time zone,
    deliver_at timestamp with time zone,
    due_at timestamp with time zone,
    backfill boolean DEFAULT false NOT NULL,
    fault text,
    recheck_xid bigint DEFAULT ((pg_current_xact_id())::text)::bigint NOT NULL,
    recheck_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    CONSTRAINT expires_at_is_in_the_years_1_to_9999 CHECK (((expires_at >= '0001-01-01 00:00:00+00'::timestamp with time zone) AND (expires_at <= '9999-12-31 00:00:00+00'::timestamp with time zone))),
    CONSTRAINT headers_are_an_object_of_at_most_64_kib CHECK (((jsonb_typeof(headers) = 'object'::text) AND (octet_length((headers)::text) <= 65536))),
    CONSTRAINT id_has_1_to_255_bytes CHECK (((octet_length(id) >= 1) AND (octet_length(id) <= 255))),
    CONSTRAINT key_has_at_most_255_bytes CHECK ((octet_length(key) <= 255)),
    CONSTRAINT payload_has_at_most_15_mib CHECK ((octet_length(payload) <= 15728640))
);
CREATE TABLE public.recheck_pairs (
    topic text NOT NULL COLLATE pg_catalog."C",
    consumer text NOT NULL COLLATE pg_catalog."C",
    cursor text NOT NULL,
    settled boolean DEFAULT false NOT NULL
);
CREATE TABLE public.recheck_schema (
    store text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.recheck_topics (
    topic text NOT NULL COLLATE pg_catalog."C",
    links_outbox boolean NOT NULL,
    relay_cursor text DEFAULT ''::text NOT NULL,
    relay_owner text,
    relay_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);
ALTER TABLE ONLY public.orders ALTER COLUMN id SET DEFAULT nextval('public.orders_id_seq'::regclass);
INSERT INTO public.orders VALUES (1, 'sku-1', 1, NULL, 793, '2027-01-02 19:30:40.82514+00');
INSERT INTO public.orders VALUES (2, 'sku-2', 1, NULL, 793, '2027-01-02 19:30:40.825366+00');
INSERT INTO public.orders VALUES (3, 'sku-3', 1, NULL, 793, '2027-01-02 19:30:40.825376+00');
INSERT INTO public.orders VALUES (4, 'sku-4', 1, NULL, 793, '2027-01-02 19:30:40.825382+00');
INSERT INTO public.orders VALUES (6, 'é6', 1, NULL, 856, '2027-01-02 19:30:41.591452+00');
INSERT INTO public.orders VALUES (7, 'é7', 1, NULL, 859, '2027-01-02 19:30:41.696727+00');
INSERT INTO public.orders VALUES (8, 'é8', 1, NULL, 864, '2027-01-02 19:30:41.923528+00');
INSERT INTO public.recheck_epoch VALUES (true, '7726294994687300185:16480', '2027-01-02 19:30:37.498859+00', 764, '2027-01-02 19:30:40.490499+00');
INSERT INTO public.recheck_exceptions VALUES ('payments', 'b', 'billing');
INSERT INTO public.recheck_exceptions VALUES ('payments', 'a', 'billing');
INSERT INTO public.recheck_exceptions VALUES ('orders', '5', 'billing');
INSERT INTO public.recheck_exceptions VALUES ('orders', '4', 'billing');
INSERT INTO public.recheck_keys VALUES ('payments', 'k', 'b', 'a');
INSERT INTO public.recheck_links VALUES ('payments', 'a', 'k', NULL, '2027-01-02 19:30:40.838731+00');
INSERT INTO public.recheck_links VALUES ('payments', 'b', 'k', 'a', '2027-01-02 19:30:40.841117+00');
INSERT INTO public.recheck_outbox VALUES ('payments', 'a', '\x7b7d', 'k', NULL, NULL, NULL, NULL, false, NULL, 794, '2027-01-02 19:30:40.835687+00');
INSERT INTO public.recheck_outbox VALUES ('payments', 'b', '\x7b7d', 'k', NULL, NULL, NULL, NULL, false, NULL, 795, '2027-01-02 19:30:40.839934+00');
INSERT INTO public.recheck_outbox VALUES ('orders', '5', '\x7b226964223a352c22736b75223a22c3a935227d', NULL, NULL, NULL, NULL, NULL, false, NULL, 834, '2027-01-02 19:30:41.072526+00');
INSERT INTO public.recheck_outbox VALUES ('reminders', 'soon', '\x7b7d', NULL, NULL, NULL, '2020-01-01 00:00:00+00', NULL, false, NULL, 865, '2027-01-02 19:30:41.924574+00');
INSERT INTO public.recheck_outbox VALUES ('reminders', 'late', '\x7b7d', NULL, NULL, NULL, '2999-01-01 00:00:00+00', NULL, false, NULL, 865, '2027-01-02 19:30:41.924742+00');
INSERT INTO public.recheck_pairs VALUES ('payments', 'billing', '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:40.870578Z","xmax":807,"open":[]},"back_to":null,"window":null}', true);
INSERT INTO public.recheck_pairs VALUES ('reminders', 'billing', '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:40.801571Z","xmax":790,"open":[]},"back_to":null,"window":null}', true);
INSERT INTO public.recheck_pairs VALUES ('orders', 'billing', '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:41.091685Z","xmax":835,"open":[]},"back_to":null,"window":null}', true);
INSERT INTO public.recheck_schema VALUES ('producer', 1);
INSERT INTO public.recheck_topics VALUES ('payments', true, '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:40.870578Z","xmax":807,"open":[]},"back_to":null,"window":null}', NULL, '-infinity');
INSERT INTO public.recheck_topics VALUES ('orders', false, '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:41.726674Z","xmax":860,"open":[]},"back_to":null,"window":null}', NULL, '-infinity');
INSERT INTO public.recheck_topics VALUES ('reminders', false, '{"from":{"epoch":{"lineage":"7726294994687300185:16480","xid":764,"began":"2027-01-02T19:30:40.490499Z"},"at":"2027-01-02T19:30:40.801571Z","xmax":790,"open":[]},"back_to":null,"window":null}', NULL, '-infinity');
SELECT pg_catalog.setval('public.orders_id_seq', 4, true);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.recheck_epoch
    ADD CONSTRAINT recheck_epoch_pkey PRIMARY KEY (single);
ALTER TABLE ONLY public.recheck_exceptions
    ADD CONSTRAINT recheck_exceptions_pkey PRIMARY KEY (topic, id, consumer);
ALTER TABLE ONLY public.recheck_keys
    ADD CONSTRAINT recheck_keys_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY public.recheck_links
    ADD CONSTRAINT recheck_links_pkey PRIMARY KEY (topic, id);
ALTER TABLE ONLY public.recheck_outbox
    ADD CONSTRAINT recheck_outbox_pkey PRIMARY KEY (topic, id);
ALTER TABLE ONLY public.recheck_pairs
    ADD CONSTRAINT recheck_pairs_pkey PRIMARY KEY (topic, consumer);
ALTER TABLE ONLY public.recheck_schema
    ADD CONSTRAINT recheck_schema_pkey PRIMARY KEY (store, version);
ALTER TABLE ONLY public.recheck_topics
    ADD CONSTRAINT recheck_topics_pkey PRIMARY KEY (topic);
CREATE INDEX orders_recheck_orders_xid_recheck_orders_at_idx ON public.orders USING btree (recheck_orders_xid, recheck_orders_at) WHERE (recheck_orders_xid > 0);
CREATE INDEX recheck_links_age ON public.recheck_links USING btree (topic, at) WHERE (key >= ''::text);
CREATE INDEX recheck_outbox_delayed ON public.recheck_outbox USING btree (topic, deliver_at) WHERE (deliver_at IS NOT NULL);
CREATE INDEX recheck_outbox_key ON public.recheck_outbox USING btree (topic, key, recheck_at) WHERE (key IS NOT NULL);
CREATE INDEX recheck_outbox_position ON public.recheck_outbox USING btree (topic, recheck_xid, recheck_at) WHERE ((recheck_xid > 0) AND (deliver_at IS NULL));
CREATE TRIGGER recheck_link AFTER INSERT ON public.recheck_outbox FOR EACH ROW WHEN ((new.key IS NOT NULL)) EXECUTE FUNCTION public.recheck_outbox_link();
CREATE TRIGGER "~recheck_orders_1" BEFORE INSERT OR UPDATE OF recheck_orders_xid, recheck_orders_at ON public.orders FOR EACH ROW EXECUTE FUNCTION public.recheck_orders_stamp();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER "~recheck_orders_1";
CREATE TRIGGER "~recheck_orders_2" BEFORE UPDATE ON public.orders FOR EACH ROW WHEN ((false OR (old.recheck_orders_at IS NOT NULL) OR (old.recheck_orders_xid > 0))) EXECUTE FUNCTION public.recheck_orders_keep();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER "~recheck_orders_2";
CREATE TRIGGER "~recheck_orders_3" AFTER DELETE ON public.orders FOR EACH ROW WHEN (((old.recheck_orders_at IS NOT NULL) AND (old.recheck_orders_xid IS NOT NULL))) EXECUTE FUNCTION public.recheck_orders_keep();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER "~recheck_orders_3";
CREATE TRIGGER "~recheck_orders_4" BEFORE TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION public.recheck_orders_keep_all();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER "~recheck_orders_4";
ALTER TABLE ONLY public.recheck_exceptions
    ADD CONSTRAINT recheck_exceptions_topic_consumer_fkey FOREIGN KEY (topic, consumer) REFERENCES public.recheck_pairs(topic, consumer) ON DELETE CASCADE;
REVOKE ALL ON FUNCTION public.recheck_orders_keep() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.recheck_orders_keep_all() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.recheck_outbox_link() FROM PUBLIC;
