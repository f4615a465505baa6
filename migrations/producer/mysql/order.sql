AFTER INSERT ON recheck_outbox FOR EACH ROW BEGIN
    -- Gives each message its place in the sequence of its key.
    DECLARE recheck_previous varbinary(255);
    IF NEW.topic = '{topic}' AND NEW.`key` IS NOT NULL THEN
        IF NEW.deliver_at IS NOT NULL THEN
            SIGNAL SQLSTATE '23000' SET MESSAGE_TEXT = 'a message of an ordered topic cannot be delayed';
        END IF;
        INSERT INTO recheck_keys VALUES (NEW.topic, NEW.`key`, NULL, NEW.id)
            ON DUPLICATE KEY UPDATE previous = if(latest = NEW.id, previous, latest), latest = NEW.id;
        SELECT previous INTO recheck_previous FROM recheck_keys
            WHERE topic = NEW.topic AND `key` = NEW.`key` FOR UPDATE;
        -- The clock functions stand still within a statement, which may have waited for its turn.
        INSERT INTO recheck_links
            VALUES (NEW.topic, NEW.id, NEW.`key`, recheck_previous,
                timestampadd(MICROSECOND, timestampdiff(MICROSECOND, now(6), sysdate(6)), utc_timestamp(6)))
            ON DUPLICATE KEY UPDATE topic = topic;
    END IF;
END
