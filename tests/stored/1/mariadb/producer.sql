CREATE TABLE `orders` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `sku` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `revision` int(11) DEFAULT 1,
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO orders VALUES ('1', 'sku-1', '1', NULL);
INSERT INTO orders VALUES ('2', 'sku-2', '1', NULL);
INSERT INTO orders VALUES ('3', 'sku-3', '1', NULL);
INSERT INTO orders VALUES ('4', 'sku-4', '1', NULL);
INSERT INTO orders VALUES ('6', 'é6', '1', NULL);
INSERT INTO orders VALUES ('7', 'é7', '1', NULL);
INSERT INTO orders VALUES ('8', 'é8', '1', NULL);
CREATE TABLE `recheck_exceptions` (
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `consumer` varbinary(40) NOT NULL,
  PRIMARY KEY (`topic`,`id`,`consumer`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_exceptions VALUES ('orders', '4', 'billing');
INSERT INTO recheck_exceptions VALUES ('orders', '5', 'billing');
INSERT INTO recheck_exceptions VALUES ('payments', 'a', 'billing');
INSERT INTO recheck_exceptions VALUES ('payments', 'b', 'billing');
CREATE TABLE `recheck_keys` (
  `topic` varbinary(40) NOT NULL,
  `key` varbinary(255) NOT NULL,
  `previous` varbinary(255) DEFAULT NULL,
  `latest` varbinary(255) NOT NULL,
  PRIMARY KEY (`topic`,`key`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_keys VALUES ('payments', 'k', 'a', 'b');
CREATE TABLE `recheck_links` (
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `key` varbinary(255) NOT NULL,
  `after` varbinary(255) DEFAULT NULL,
  `at` datetime(6) NOT NULL,
  PRIMARY KEY (`topic`,`id`),
  KEY `age` (`topic`,`at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_links VALUES ('payments', 'a', 'k', NULL, '2027-01-02 19:30:48.966407');
INSERT INTO recheck_links VALUES ('payments', 'b', 'k', 'a', '2027-01-02 19:30:48.966945');
CREATE TABLE `recheck_matched` (
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `again` tinyint(1) NOT NULL DEFAULT 0,
  PRIMARY KEY (`topic`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `recheck_outbox` (
  `topic` varbinary(41) NOT NULL,
  `id` varbinary(256) NOT NULL,
  `payload` longblob NOT NULL,
  `key` varbinary(256) DEFAULT NULL,
  `headers` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL CHECK (json_valid(`headers`)),
  `expires_at` datetime(6) DEFAULT NULL,
  `deliver_at` datetime(6) DEFAULT NULL,
  `fault` blob DEFAULT NULL,
  `recheck_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `recheck_stamp` bigint(20) DEFAULT NULL,
  `recheck_number` bigint(20) NOT NULL AUTO_INCREMENT,
  PRIMARY KEY (`topic`,`id`),
  UNIQUE KEY `by_number` (`recheck_number`),
  KEY `by_stamp` (`topic`,`recheck_stamp`,`deliver_at`,`recheck_number`),
  KEY `by_key` (`key`,`topic`),
  CONSTRAINT `recheck_id_has_1_to_255_bytes_of_text` CHECK (octet_length(`id`) between 1 and 255 and locate(X'00',`id`) = 0),
  CONSTRAINT `recheck_key_has_at_most_255_bytes` CHECK (octet_length(`key`) <= 255),
  CONSTRAINT `recheck_payload_has_at_most_15_mib` CHECK (octet_length(`payload`) <= 15728640),
  CONSTRAINT `recheck_times_are_in_the_years_1000_to_9999` CHECK (`expires_at` >= '1000-01-01' and `deliver_at` >= '1000-01-01'),
  CONSTRAINT `recheck_headers_are_an_object_of_at_most_64_kib` CHECK (json_type(`headers`) = 'OBJECT' and octet_length(`headers`) <= 65536)
) ENGINE=InnoDB AUTO_INCREMENT=13 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_outbox VALUES ('orders', '1', '{"id":1,"sku":"sku-1"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.964062', '1798918248974329', '1');
INSERT INTO recheck_outbox VALUES ('orders', '2', '{"id":2,"sku":"sku-2"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.964062', '1798918248974329', '2');
INSERT INTO recheck_outbox VALUES ('orders', '3', '{"id":3,"sku":"sku-3"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.964062', '1798918248974329', '3');
INSERT INTO recheck_outbox VALUES ('orders', '4', '{"id":4,"sku":"sku-4"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.964062', '1798918248974329', '4');
INSERT INTO recheck_outbox VALUES ('orders', '5', '{"id":5,"sku":"é5"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:49.108124', '1798918249113206', '7');
INSERT INTO recheck_outbox VALUES ('orders', '6', '{"id":6,"sku":"é6"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:49.681375', '1798918249717398', '8');
INSERT INTO recheck_outbox VALUES ('orders', '7', '{"id":7,"sku":"é7"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:49.787509', '1798918249797544', '9');
INSERT INTO recheck_outbox VALUES ('orders', '8', '{"id":8,"sku":"é8"}', NULL, NULL, NULL, NULL, NULL, '2027-01-02 19:30:50.021655', NULL, '10');
INSERT INTO recheck_outbox VALUES ('payments', 'a', '{}', 'k', NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.966177', '1798918248974542', '5');
INSERT INTO recheck_outbox VALUES ('payments', 'b', '{}', 'k', NULL, NULL, NULL, NULL, '2027-01-02 19:30:48.966760', '1798918248974542', '6');
INSERT INTO recheck_outbox VALUES ('reminders', 'late', '{}', NULL, NULL, NULL, '2999-01-01 00:00:00.000000', NULL, '2027-01-02 19:30:50.023365', NULL, '12');
INSERT INTO recheck_outbox VALUES ('reminders', 'soon', '{}', NULL, NULL, NULL, '2020-01-01 00:00:00.000000', NULL, '2027-01-02 19:30:50.023365', NULL, '11');
CREATE TABLE `recheck_pairs` (
  `topic` varbinary(40) NOT NULL,
  `consumer` varbinary(40) NOT NULL,
  `cursor` longblob NOT NULL,
  `settled` tinyint(1) NOT NULL DEFAULT 0,
  PRIMARY KEY (`topic`,`consumer`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_pairs VALUES ('orders', 'billing', '{"complete_to":"2027-01-02T19:30:49.112336Z","only":null,"place":[1798918249113206,7]}', '1');
INSERT INTO recheck_pairs VALUES ('payments', 'billing', '{"complete_to":"2027-01-02T19:30:48.974542Z","only":null,"place":[1798918248974542,6]}', '1');
INSERT INTO recheck_pairs VALUES ('reminders', 'billing', '{"complete_to":"2027-01-02T19:30:48.947443Z","only":null,"place":[0,9223372036854775807]}', '1');
CREATE TABLE `recheck_schema` (
  `store` varchar(40) NOT NULL,
  `version` int(11) NOT NULL,
  PRIMARY KEY (`store`,`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_schema VALUES ('producer', '1');
CREATE TABLE `recheck_stamps` (
  `topic` varbinary(40) NOT NULL,
  `stamp` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`topic`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_stamps VALUES ('orders', '1798918249797544');
INSERT INTO recheck_stamps VALUES ('payments', '1798918248974542');
CREATE TABLE `recheck_topics` (
  `topic` varbinary(40) NOT NULL,
  `relay_cursor` blob DEFAULT NULL,
  `relay_owner` varbinary(40) DEFAULT NULL,
  `relay_until` datetime(6) NOT NULL DEFAULT '1970-01-01 00:00:00.000000',
  PRIMARY KEY (`topic`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_topics VALUES ('orders', '{"complete_to":"2027-01-02T19:30:49.796913Z","only":null,"place":[1798918249797544,9]}', NULL, '1970-01-01 00:00:00.000000');
INSERT INTO recheck_topics VALUES ('payments', '{"complete_to":"2027-01-02T19:30:48.974542Z","only":null,"place":[1798918248974542,6]}', NULL, '1970-01-01 00:00:00.000000');
INSERT INTO recheck_topics VALUES ('reminders', '{"complete_to":"2027-01-02T19:30:48.947443Z","only":null,"place":[0,9223372036854775807]}', NULL, '1970-01-01 00:00:00.000000');
CREATE DEFINER=`root`@`%` PROCEDURE `recheck_triggers`(in_schema varchar(64))
    READS SQL DATA
SELECT trigger_schema, trigger_name, event_object_table FROM information_schema.triggers
    WHERE trigger_schema = in_schema AND trigger_name LIKE 'recheck%';
CREATE DEFINER=`root`@`%` TRIGGER `recheck_payments_13ff47ld46651` AFTER INSERT ON recheck_outbox FOR EACH ROW BEGIN
    -- Gives each message its place in the sequence of its key.
    DECLARE recheck_previous varbinary(255);
    IF NEW.topic = 'payments' AND NEW.`key` IS NOT NULL THEN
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
END;
CREATE DEFINER=`root`@`%` TRIGGER `recheck_orders_a5c23di643988` AFTER INSERT ON `orders` FOR EACH ROW BEGIN
    DECLARE recheck_id, recheck_key, recheck_body longblob;
    DECLARE recheck_problem text CHARACTER SET utf8mb4;
    DECLARE recheck_known, recheck_wanted boolean;
    BEGIN
        -- A row that could not be judged before was not sent then.
        DECLARE EXIT HANDLER FOR SQLEXCEPTION SET recheck_known = false;
        SET recheck_known = false;
    END;
    IF NOT recheck_known THEN
        BEGIN
            -- If a column has been dropped or renamed, the statement goes on and its message is parked.
            DECLARE EXIT HANDLER FOR SQLEXCEPTION GET DIAGNOSTICS CONDITION 1 recheck_problem = MESSAGE_TEXT;
            SET recheck_id = concat(CAST(if(charset(NEW.`id`) = 'binary', convert(NEW.`id` + 0 USING utf8mb4), convert(NEW.`id` USING utf8mb4)) AS BINARY)), recheck_key = NULL;
            SET recheck_wanted = (true IS TRUE);
            IF recheck_wanted THEN
                SET recheck_body = concat(
                '{"id":', CAST(if(NEW.`id` IS NULL, 'null', if(charset(NEW.`id`) = 'binary', CAST(if(charset(NEW.`id`) = 'binary', convert(NEW.`id` + 0 USING utf8mb4), convert(NEW.`id` USING utf8mb4)) AS BINARY), CAST(json_quote(if(charset(NEW.`id`) = 'binary', convert(NEW.`id` + 0 USING utf8mb4), convert(NEW.`id` USING utf8mb4))) AS BINARY))) AS BINARY),
                ',"sku":', CAST(if(NEW.`sku` IS NULL, 'null', json_quote(convert(NEW.`sku` USING utf8mb4))) AS BINARY), '}');
            END IF;
        END;
        -- The row may match later, and so keeps its id for then.
        IF recheck_wanted IS NULL AND recheck_id IS NOT NULL THEN
            SET recheck_problem = concat('`where` failed for the row ', left(convert(recheck_id USING utf8mb4), 255), ': ', recheck_problem);
            SET recheck_id = NULL;
        END IF;
        IF false AND recheck_wanted AND length(recheck_id) <= 255 THEN
            INSERT INTO recheck_matched (topic, id) VALUES ('orders', recheck_id)
                ON DUPLICATE KEY UPDATE again = true;
            -- A read that did not lock would fix the application's snapshot here.
            SELECT NOT again INTO recheck_wanted FROM recheck_matched
                WHERE topic = 'orders' AND id = recheck_id FOR UPDATE;
        END IF;
        -- An id that has been sent keeps its first body.
        IF recheck_wanted IS NOT FALSE THEN
            INSERT INTO recheck_outbox (topic, id, `key`, payload, fault) VALUES ('orders',
            if(length(recheck_id) BETWEEN 1 AND 255 AND instr(recheck_id, x'00') = 0, recheck_id, concat('unreadable:', uuid())),
            if(length(recheck_id) BETWEEN 1 AND 255 AND instr(recheck_id, x'00') = 0, recheck_key, NULL),
            if(length(recheck_body) <= 15728640, recheck_body, ''),
            coalesce(recheck_problem,
                if(length(recheck_id) BETWEEN 1 AND 255 AND instr(recheck_id, x'00') = 0, NULL, 'the id of the row is NULL, empty or over 255 bytes'),
                if(length(recheck_body) <= 15728640, NULL,
                    concat('the body has ', coalesce(length(recheck_body), 'too many'), ' bytes, and the limit is 15728640'))))
                ON DUPLICATE KEY UPDATE topic = topic;
        END IF;
    END IF;
END;
