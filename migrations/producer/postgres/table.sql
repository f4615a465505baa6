-- Makes the rows of {table} the messages of topic {topic}.
ALTER TABLE {table}
    ADD COLUMN IF NOT EXISTS {xid} bigint,
    ADD COLUMN IF NOT EXISTS {at} timestamptz;

-- Stamps a new row with its position, whatever an ORM writes to those columns.
CREATE OR REPLACE FUNCTION {stamp}() RETURNS trigger LANGUAGE plpgsql AS $recheck$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        NEW.{xid} := OLD.{xid};
        NEW.{at} := OLD.{at};
    ELSIF pg_catalog.current_setting('{moving}', true) = 'moving' THEN
        PERFORM pg_catalog.set_config('{moving}', '', true);
    -- A row that arrives by logical replication keeps its stamp.
    ELSIF NEW.{xid} IS NULL OR pg_catalog.current_setting('session_replication_role') <> 'replica' THEN
        NEW.{xid} := pg_catalog.pg_current_xact_id()::pg_catalog.text::bigint;
        NEW.{at} := pg_catalog.clock_timestamp();
    END IF;
    RETURN NEW;
END $recheck$;

-- Moves a message to the outbox before its row changes or goes. It runs as its owner, so the
-- application's role needs no rights. If a column has been dropped or renamed, the application's
-- statement goes on and the message is marked as unreadable.
CREATE OR REPLACE FUNCTION {keep}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
{settings}
AS $recheck$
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
        old_id := {old_id};
        old_key := {old_key};
        new_id := {new_id};
        identified := true;
        IF OLD.{at} IS NOT NULL THEN
            old_body := {old_body};
            new_body := {new_body};
        END IF;
    EXCEPTION WHEN OTHERS THEN
        -- A session keeps its plans for those after a column's type has changed; these are fresh.
        BEGIN
            EXECUTE $fresh$ SELECT {first_id}, {first_key}, {second_id} $fresh$
                INTO old_id, old_key, new_id USING OLD, NEW;
            identified := true;
            EXECUTE $fresh$ SELECT {first_body}, {second_body} $fresh$
                INTO old_body, new_body USING OLD, NEW;
        EXCEPTION WHEN OTHERS THEN
            problem := 'the row changed while it could not be read: ' || SQLERRM;
        END;
    END;
    renamed := identified AND old_id IS DISTINCT FROM new_id;
    changed := TG_OP = 'DELETE' OR renamed OR problem IS NOT NULL OR old_body <> new_body;
    IF {versioned} AND TG_OP = 'UPDATE' AND NOT identified THEN
        -- It may be a new version, which would otherwise go unseen.
        INSERT INTO recheck_outbox (topic, id, payload, fault)
        VALUES ('{topic}', 'unreadable:' || gen_random_uuid(), '', problem);
    END IF;
    IF changed AND OLD.{at} > clock_timestamp() - {window} THEN
        INSERT INTO recheck_outbox (topic, id, payload, key, fault, recheck_xid, recheck_at)
        SELECT {image} FROM (SELECT old_id, old_key, old_body, problem, OLD.{xid}, OLD.{at})
            AS image (id, key, body, fault, xid, at)
        ON CONFLICT DO NOTHING;
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN NULL;
    ELSIF renamed AND {versioned} THEN
        NEW.{xid} := pg_current_xact_id()::text::bigint;
        NEW.{at} := clock_timestamp();
    ELSIF changed THEN
        -- Zero says that the row has been a message.
        NEW.{xid} := OLD.{xid} * 0;
        NEW.{at} := NULL;
    END IF;
    RETURN NEW;
END $recheck$;

-- The same for TRUNCATE, which fires no row trigger.
CREATE OR REPLACE FUNCTION {keep_all}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
{settings}
AS $recheck$
BEGIN
    EXECUTE $save$
        INSERT INTO recheck_outbox (topic, id, payload, key, fault, recheck_xid, recheck_at)
        SELECT {image} FROM (
            SELECT {row_id}, {row_key}, {row_body}, NULL, r.{xid}, r.{at}
            FROM $save$ || TG_RELID::regclass || $save$ r
            WHERE r.{at} > clock_timestamp() - {window} OFFSET 0
        ) AS image (id, key, body, fault, xid, at)
        ON CONFLICT DO NOTHING $save$;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        INSERT INTO recheck_outbox (topic, id, payload, fault)
        VALUES ('{topic}', 'truncated:' || clock_timestamp(), '',
                'the table was truncated under a snapshot that may have hidden its newest rows');
    END IF;
    RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    INSERT INTO recheck_outbox (topic, id, payload, fault)
    VALUES ('{topic}', 'truncated:' || clock_timestamp(), '',
            'the table was truncated while its rows could not be read: ' || SQLERRM);
    RETURN NULL;
END $recheck$;

SELECT recheck_seal('{keep}()'), recheck_seal('{keep_all}()');
COMMENT ON FUNCTION {keep}() IS {fingerprint};

-- Triggers fire in the order of their names, and these must see what all others have done. They
-- depend on Recheck's columns alone, so the application stays free to alter and drop its own.
CREATE OR REPLACE TRIGGER "~recheck_{topic}_1" BEFORE INSERT OR UPDATE OF {xid}, {at} ON {table}
    FOR EACH ROW EXECUTE FUNCTION {stamp}();
CREATE OR REPLACE TRIGGER "~recheck_{topic}_2" BEFORE UPDATE ON {table}
    FOR EACH ROW WHEN ({versioned} OR OLD.{at} IS NOT NULL OR OLD.{xid} > 0)
    EXECUTE FUNCTION {keep}();
CREATE OR REPLACE TRIGGER "~recheck_{topic}_3" AFTER DELETE ON {table}
    FOR EACH ROW WHEN (OLD.{at} IS NOT NULL AND OLD.{xid} IS NOT NULL) EXECUTE FUNCTION {keep}();
CREATE OR REPLACE TRIGGER "~recheck_{topic}_4" BEFORE TRUNCATE ON {table}
    EXECUTE FUNCTION {keep_all}();
ALTER TABLE {table}
    ENABLE ALWAYS TRIGGER "~recheck_{topic}_1", ENABLE ALWAYS TRIGGER "~recheck_{topic}_2",
    ENABLE ALWAYS TRIGGER "~recheck_{topic}_3", ENABLE ALWAYS TRIGGER "~recheck_{topic}_4";

-- A row that moves to another partition is updated, deleted and inserted, in that order. This
-- notices the first two, so that the insert does not stamp it as a new message.
CREATE OR REPLACE FUNCTION {move}() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog
AS $recheck$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        PERFORM set_config('{moving}', TG_RELID::text || OLD.ctid::text, true);
        RETURN NEW;
    ELSIF current_setting('{moving}', true) = TG_RELID::text || OLD.ctid::text THEN
        PERFORM set_config('{moving}', 'moving', true);
    END IF;
    RETURN OLD;
END $recheck$;
DO $recheck$
BEGIN
    IF (SELECT relkind FROM pg_class WHERE oid = {table_text}::regclass) = 'p' THEN
        CREATE OR REPLACE TRIGGER "~recheck_{topic}_move" BEFORE UPDATE OR DELETE ON {table}
            FOR EACH ROW EXECUTE FUNCTION {move}();
        ALTER TABLE {table} ENABLE ALWAYS TRIGGER "~recheck_{topic}_move";
    END IF;
END $recheck$;
