-- Takes the stamp from a row that does not match, and gives one to a row that comes to match.
CREATE OR REPLACE FUNCTION {filter}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
{settings}
AS $recheck$
#variable_conflict use_column
DECLARE
    recheck_matches boolean;
    recheck_matched boolean;
BEGIN
    BEGIN
        recheck_matches := EXISTS (SELECT FROM (SELECT NEW.*) r WHERE {condition});
        recheck_matched := TG_OP = 'UPDATE' AND EXISTS (SELECT FROM (SELECT OLD.*) r WHERE {condition});
    EXCEPTION WHEN OTHERS THEN
        INSERT INTO recheck_outbox (topic, id, payload, fault)
        VALUES ('{topic}', 'unreadable:' || gen_random_uuid(), '', 'a row could not be held against `where`: ' || SQLERRM);
    END;
    IF recheck_matches IS NOT TRUE THEN
        IF NEW.{at} IS DISTINCT FROM OLD.{at} AND NEW.{xid} = pg_current_xact_id()::text::bigint THEN
            NEW.{xid} := NULL;
            NEW.{at} := NULL;
        END IF;
    ELSIF TG_OP = 'UPDATE' AND NOT recheck_matched AND NEW.{xid} IS NULL THEN
        NEW.{xid} := pg_current_xact_id()::text::bigint;
        NEW.{at} := clock_timestamp();
    END IF;
    RETURN NEW;
END $recheck$;

SELECT recheck_seal('{filter}()');
CREATE OR REPLACE TRIGGER "~recheck_{topic}_5" BEFORE INSERT OR UPDATE ON {table}
    FOR EACH ROW EXECUTE FUNCTION {filter}();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER "~recheck_{topic}_5";
