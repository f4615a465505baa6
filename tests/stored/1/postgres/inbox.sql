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
CREATE FUNCTION public.recheck_apply(statement text, ids text[], bodies text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    message record;
BEGIN
    FOR message IN SELECT * FROM unnest(ids, bodies) AS messages (id, body) LOOP
        EXECUTE statement USING message.id, message.body;
    END LOOP;
END $$;
CREATE FUNCTION public.recheck_claim(consumer text, topic text, ids text[], limit_ms integer) RETURNS text[]
    LANGUAGE plpgsql
    SET lock_timeout TO '1s'
    AS $$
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
CREATE FUNCTION public.recheck_processed(text, text, text[]) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
BEGIN
    RETURN ARRAY(SELECT id FROM recheck_inbox WHERE consumer = $1 AND topic = $2 AND id = ANY($3));
END $_$;
CREATE FUNCTION public.recheck_unhold(text, text, text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $_$
BEGIN
    DELETE FROM recheck_held WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM recheck_held WHERE consumer = $1 AND topic = $2 AND after = ANY($3)
        FOR UPDATE SKIP LOCKED));
END $_$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.effects (
    topic text,
    consumer text,
    id text,
    body text,
    n bigint NOT NULL
);
CREATE SEQUENCE public.effects_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.effects_n_seq OWNED BY public.effects.n;
CREATE TABLE public.recheck_held (
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    after text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    attempt bigint NOT NULL,
    held_at timestamp with time zone DEFAULT now() NOT NULL,
    envelope text NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE public.recheck_inbox (
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    processed_at timestamp with time zone DEFAULT now() NOT NULL,
    skipped text
);
CREATE TABLE public.recheck_schema (
    store text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.recheck_strikes (
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    strikes integer DEFAULT 1 NOT NULL,
    struck_at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE ONLY public.effects ALTER COLUMN n SET DEFAULT nextval('public.effects_n_seq'::regclass);
INSERT INTO public.effects VALUES ('orders', 'billing', '1', '{"id":1,"sku":"sku-1"}', 5);
INSERT INTO public.effects VALUES ('orders', 'billing', '2', '{"id":2,"sku":"sku-2"}', 6);
INSERT INTO public.effects VALUES ('orders', 'billing', '3', '{"id":3,"sku":"sku-3"}', 11);
INSERT INTO public.effects VALUES ('orders', 'billing', '6', '{"id":6,"sku":"é6"}', 13);
INSERT INTO public.recheck_held VALUES ('billing', 'payments', 'a', 'b', 1, '2027-01-02 19:30:40.925475+00', '{"after":"a","created":"2027-01-02T19:30:40.841Z","discarded":false,"expires":null,"fault":null,"headers":{},"id":"b","key":"k"}', '\x7b7d');
INSERT INTO public.recheck_inbox VALUES ('billing', 'orders', '1', '2027-01-02 19:30:40.9059+00', NULL);
INSERT INTO public.recheck_inbox VALUES ('billing', 'orders', '2', '2027-01-02 19:30:40.9059+00', NULL);
INSERT INTO public.recheck_inbox VALUES ('billing', 'orders', '3', '2027-01-02 19:30:40.91606+00', NULL);
INSERT INTO public.recheck_inbox VALUES ('billing', 'orders', '6', '2027-01-02 19:30:41.598602+00', NULL);
INSERT INTO public.recheck_schema VALUES ('inbox', 1);
SELECT pg_catalog.setval('public.effects_n_seq', 13, true);
ALTER TABLE ONLY public.recheck_held
    ADD CONSTRAINT recheck_held_pkey PRIMARY KEY (consumer, topic, after, id);
ALTER TABLE ONLY public.recheck_inbox
    ADD CONSTRAINT recheck_inbox_pkey PRIMARY KEY (consumer, topic, id);
ALTER TABLE ONLY public.recheck_schema
    ADD CONSTRAINT recheck_schema_pkey PRIMARY KEY (store, version);
ALTER TABLE ONLY public.recheck_strikes
    ADD CONSTRAINT recheck_strikes_pkey PRIMARY KEY (consumer, topic, id);
CREATE INDEX recheck_inbox_age ON public.recheck_inbox USING btree (consumer, topic, processed_at) WHERE (id >= ''::text);
