
-- Gives each version its place in its key's sequence.
CREATE OR REPLACE FUNCTION {link}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
{settings}
AS $recheck$
DECLARE
    new_id text;
    new_key text;
BEGIN
    BEGIN
        new_id := {new_id};
        new_key := {new_key};
    EXCEPTION WHEN OTHERS THEN
        BEGIN
            EXECUTE $fresh$ SELECT {first_id}, {first_key} $fresh$ INTO new_id, new_key USING NEW;
        EXCEPTION WHEN OTHERS THEN
            RETURN NULL;
        END;
    END;
    -- A row that has only moved between partitions has its old stamp, and its place already.
    IF NEW.{at} IS DISTINCT FROM OLD.{at} AND NEW.{xid} = pg_current_xact_id()::text::bigint
        AND octet_length(new_id) <= 255 THEN
        PERFORM recheck_link('{topic}', new_key, new_id);
    END IF;
    RETURN NULL;
END $recheck$;
SELECT recheck_seal('{link}()');
CREATE OR REPLACE TRIGGER "~recheck_{topic}_link" AFTER INSERT OR UPDATE ON {table}
    FOR EACH ROW WHEN (NEW.{at} IS NOT NULL AND NEW.{xid} IS NOT NULL) EXECUTE FUNCTION {link}();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER "~recheck_{topic}_link";
