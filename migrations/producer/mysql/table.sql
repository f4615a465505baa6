AFTER {event} ON {table} FOR EACH ROW BEGIN
    DECLARE recheck_id, recheck_key, recheck_body longblob;
    DECLARE recheck_problem text CHARACTER SET utf8mb4;
    DECLARE recheck_known, recheck_wanted boolean;
    BEGIN
        -- A row that could not be judged before was not sent then.
        DECLARE EXIT HANDLER FOR SQLEXCEPTION SET recheck_known = false;
        SET recheck_known = {known};
    END;
    IF NOT recheck_known THEN
        BEGIN
            -- If a column has been dropped or renamed, the statement goes on and its message is parked.
            DECLARE EXIT HANDLER FOR SQLEXCEPTION GET DIAGNOSTICS CONDITION 1 recheck_problem = MESSAGE_TEXT;
            SET recheck_id = {id}, recheck_key = {key};
            SET recheck_wanted = {wanted};
            IF recheck_wanted THEN
                SET recheck_body = {body};
            END IF;
        END;
        -- The row may match later, and so keeps its id for then.
        IF recheck_wanted IS NULL AND recheck_id IS NOT NULL THEN
            SET recheck_problem = concat('`where` failed for the row ', left(convert(recheck_id USING utf8mb4), 255), ': ', recheck_problem);
            SET recheck_id = NULL;
        END IF;
        IF {filtered} AND recheck_wanted AND length(recheck_id) <= 255 THEN
            INSERT INTO {home}recheck_matched (topic, id) VALUES ('{topic}', recheck_id)
                ON DUPLICATE KEY UPDATE again = true;
            -- A read that did not lock would fix the application's snapshot here.
            SELECT NOT again INTO recheck_wanted FROM {home}recheck_matched
                WHERE topic = '{topic}' AND id = recheck_id FOR UPDATE;
        END IF;
        -- An id that has been sent keeps its first body.
        IF recheck_wanted IS NOT FALSE THEN
            INSERT INTO {home}recheck_outbox (topic, id, `key`, payload, fault) VALUES ({image})
                ON DUPLICATE KEY UPDATE topic = topic;
        END IF;
    END IF;
END
