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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.recheck_actions (
    number bigint NOT NULL,
    at bigint NOT NULL,
    last_at bigint NOT NULL,
    caller text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    changed bigint DEFAULT 0 NOT NULL
);
ALTER TABLE public.recheck_actions ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.recheck_actions_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.recheck_alerts (
    board text NOT NULL
);
CREATE TABLE public.recheck_dead_letters (
    number bigint NOT NULL,
    at bigint NOT NULL,
    queue text NOT NULL,
    error text NOT NULL,
    body bytea NOT NULL
);
ALTER TABLE public.recheck_dead_letters ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.recheck_dead_letters_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.recheck_ledger (
    pair bigint NOT NULL,
    state bigint NOT NULL,
    at bigint NOT NULL,
    since bigint,
    id text NOT NULL COLLATE pg_catalog."C",
    reason text,
    cause bigint,
    story text
);
CREATE TABLE public.recheck_ledger_pairs (
    pair bigint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    consumer text NOT NULL COLLATE pg_catalog."C",
    record text DEFAULT '{}'::text NOT NULL
);
ALTER TABLE public.recheck_ledger_pairs ALTER COLUMN pair ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.recheck_ledger_pairs_pair_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.recheck_schema (
    store text NOT NULL,
    version integer NOT NULL
);
INSERT INTO public.recheck_actions OVERRIDING SYSTEM VALUE VALUES (1, 1798918241014, 1798918241017, '(command)', 'resume', 'orders/billing', 0);
INSERT INTO public.recheck_alerts VALUES ('{"watched":[{"alert":{"kind":"no_consumer","subject":"orders/billing","since":"2027-01-02T19:30:40.787Z","count":0,"summary":"orders/billing has no consumer.","remedy":"Start billing. If it runs, `recheck status` says what it waits for."},"told":null,"growing_since":"2027-01-02T19:30:40.787Z","gone_since":null},{"alert":{"kind":"no_consumer","subject":"payments/billing","since":"2027-01-02T19:30:40.787Z","count":0,"summary":"payments/billing has no consumer.","remedy":"Start billing. If it runs, `recheck status` says what it waits for."},"told":null,"growing_since":"2027-01-02T19:30:40.787Z","gone_since":null},{"alert":{"kind":"no_consumer","subject":"reminders/billing","since":"2027-01-02T19:30:40.787Z","count":0,"summary":"reminders/billing has no consumer.","remedy":"Start billing. If it runs, `recheck status` says what it waits for."},"told":null,"growing_since":"2027-01-02T19:30:40.787Z","gone_since":null}],"unsent":[],"webhook_error":null,"serial":0,"lease":["9f2aa23f-2bb0-4b12-aa58-cd7ee7583eb5","2027-01-02T19:30:46.787Z"]}');
INSERT INTO public.recheck_dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 1798918240861, 'test_0048d7f0.status', 'not the expected protobuf; JSON needs the content type application/json: failed to decode Protobuf message: buffer underflow', '\x6a756e6b');
INSERT INTO public.recheck_ledger VALUES (1, 0, 1798918240927, NULL, '1', NULL, NULL, NULL);
INSERT INTO public.recheck_ledger VALUES (1, 0, 1798918240927, NULL, '2', NULL, NULL, NULL);
INSERT INTO public.recheck_ledger VALUES (1, 0, 1798918240927, NULL, '3', NULL, NULL, NULL);
INSERT INTO public.recheck_ledger VALUES (1, 4, 1798918240927, NULL, '4', 'permanent', 151843030, '{"attempts":1,"error":"new row for relation \"effects\" violates check constraint \"fussy\"","notes":[[1798918240927,"failed",1,"new row for relation \"effects\" violates check constraint \"fussy\""]]}');
INSERT INTO public.recheck_ledger VALUES (2, 4, 1798918240933, NULL, 'a', 'permanent', 2139660433, '{"attempts":1,"error":"new row for relation \"effects\" violates check constraint \"fussy\"","notes":[[1798918240933,"failed",1,"new row for relation \"effects\" violates check constraint \"fussy\""]]}');
INSERT INTO public.recheck_ledger VALUES (2, 3, 1798918240933, 1798918240841, 'b', NULL, NULL, '{"after":"a"}');
INSERT INTO public.recheck_ledger VALUES (1, 1, 1798918242072, 1798918241072, '5', NULL, NULL, NULL);
INSERT INTO public.recheck_ledger_pairs OVERRIDING SYSTEM VALUE VALUES (3, 'reminders', 'billing', '{"counts":{"confirmed":0,"pending":0,"held":0,"parked":0,"closed":0,"expired":0,"shed":0,"redelivered":0,"would_redeliver":0,"duplicates":0,"timed":0,"delay_ms":0},"sweep":{"cursor":"{\"from\":{\"epoch\":{\"lineage\":\"7726294994687300185:16480\",\"xid\":764,\"began\":\"2027-01-02T19:30:40.490499Z\"},\"at\":\"2027-01-02T19:30:40.801571Z\",\"xmax\":790,\"open\":[]},\"back_to\":null,\"window\":null}","complete_to":"2027-01-02T19:30:40.801Z","known_since":"2027-01-02T19:30:40.694Z","in_sync":true,"last_step":"2027-01-02T19:30:41.408Z","finished":true,"began":"2027-01-02T19:30:41.397Z","last_whole":["2027-01-02T19:30:41.397Z","2027-01-02T19:30:41.408Z"]},"round":{"evidence":null,"serial":0,"began":"1970-01-01T00:00:00Z","phase":"idle"},"lease":null,"findings":{},"retired":false,"paused":false,"backfill":"","pruned_to":null}');
INSERT INTO public.recheck_ledger_pairs OVERRIDING SYSTEM VALUE VALUES (1, 'orders', 'billing', '{"counts":{"confirmed":3,"pending":1,"held":0,"parked":1,"closed":0,"expired":0,"shed":0,"redelivered":0,"would_redeliver":0,"duplicates":0,"timed":3,"delay_ms":285},"sweep":{"cursor":"{\"from\":{\"epoch\":{\"lineage\":\"7726294994687300185:16480\",\"xid\":764,\"began\":\"2027-01-02T19:30:40.490499Z\"},\"at\":\"2027-01-02T19:30:41.091685Z\",\"xmax\":835,\"open\":[]},\"back_to\":null,\"window\":null}","complete_to":"2027-01-02T19:30:41.091Z","known_since":"2027-01-02T19:30:40.693Z","in_sync":true,"last_step":"2027-01-02T19:30:41.424Z","finished":true,"began":"2027-01-02T19:30:41.405Z","last_whole":["2027-01-02T19:30:41.405Z","2027-01-02T19:30:41.424Z"]},"round":{"evidence":null,"serial":1,"began":"1970-01-01T00:00:00Z","phase":"idle"},"lease":null,"findings":{},"retired":false,"paused":false,"backfill":"","pruned_to":null}');
INSERT INTO public.recheck_ledger_pairs OVERRIDING SYSTEM VALUE VALUES (2, 'payments', 'billing', '{"counts":{"confirmed":0,"pending":1,"held":1,"parked":1,"closed":0,"expired":0,"shed":0,"redelivered":0,"would_redeliver":0,"duplicates":0,"timed":0,"delay_ms":0},"sweep":{"cursor":"{\"from\":{\"epoch\":{\"lineage\":\"7726294994687300185:16480\",\"xid\":764,\"began\":\"2027-01-02T19:30:40.490499Z\"},\"at\":\"2027-01-02T19:30:40.870578Z\",\"xmax\":807,\"open\":[]},\"back_to\":null,\"window\":null}","complete_to":"2027-01-02T19:30:40.870Z","known_since":"2027-01-02T19:30:40.694Z","in_sync":true,"last_step":"2027-01-02T19:30:41.397Z","finished":true,"began":"2027-01-02T19:30:41.385Z","last_whole":["2027-01-02T19:30:41.385Z","2027-01-02T19:30:41.397Z"]},"round":{"evidence":null,"serial":0,"began":"1970-01-01T00:00:00Z","phase":"idle"},"lease":null,"findings":{"order":["parked message \"a\" holds up 1 more of its key"]},"retired":false,"paused":false,"backfill":"","pruned_to":null}');
INSERT INTO public.recheck_schema VALUES ('ledger', 1);
SELECT pg_catalog.setval('public.recheck_actions_number_seq', 1, true);
SELECT pg_catalog.setval('public.recheck_dead_letters_number_seq', 1, true);
SELECT pg_catalog.setval('public.recheck_ledger_pairs_pair_seq', 3, true);
ALTER TABLE ONLY public.recheck_actions
    ADD CONSTRAINT recheck_actions_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.recheck_dead_letters
    ADD CONSTRAINT recheck_dead_letters_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.recheck_ledger_pairs
    ADD CONSTRAINT recheck_ledger_pairs_pkey PRIMARY KEY (pair);
ALTER TABLE ONLY public.recheck_ledger_pairs
    ADD CONSTRAINT recheck_ledger_pairs_topic_consumer_key UNIQUE (topic, consumer);
ALTER TABLE ONLY public.recheck_ledger
    ADD CONSTRAINT recheck_ledger_pkey PRIMARY KEY (pair, id);
ALTER TABLE ONLY public.recheck_schema
    ADD CONSTRAINT recheck_schema_pkey PRIMARY KEY (store, version);
CREATE INDEX recheck_ledger_by_age ON public.recheck_ledger USING btree (pair, since) WHERE (since IS NOT NULL);
CREATE INDEX recheck_ledger_by_cause ON public.recheck_ledger USING btree (pair, cause, at, reason) WHERE (cause IS NOT NULL);
CREATE INDEX recheck_ledger_by_state ON public.recheck_ledger USING btree (pair, state, at) WHERE (state >= 0);
