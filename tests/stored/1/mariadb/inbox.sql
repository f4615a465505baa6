CREATE TABLE `effects` (
  `topic` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `consumer` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `id` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `body` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `n` bigint(20) unsigned NOT NULL AUTO_INCREMENT,
  UNIQUE KEY `n` (`n`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO effects VALUES ('orders', 'billing', '1', '{"id":1,"sku":"sku-1"}', '4');
INSERT INTO effects VALUES ('orders', 'billing', '2', '{"id":2,"sku":"sku-2"}', '5');
INSERT INTO effects VALUES ('orders', 'billing', '3', '{"id":3,"sku":"sku-3"}', '7');
INSERT INTO effects VALUES ('orders', 'billing', '6', '{"id":6,"sku":"é6"}', '8');
CREATE TABLE `recheck_held` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `after` varbinary(255) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `attempt` bigint(20) NOT NULL,
  `held_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `envelope` mediumblob NOT NULL,
  `body` longblob NOT NULL,
  PRIMARY KEY (`consumer`,`topic`,`after`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_held VALUES ('billing', 'payments', 'a', 'b', '1', '2027-01-02 19:30:48.989050', '{"after":"a","created":"2027-01-02T19:30:48.966Z","discarded":false,"expires":null,"fault":null,"headers":{},"id":"b","key":"k"}', '{}');
CREATE TABLE `recheck_inbox` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `processed_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `skipped` varchar(16) DEFAULT NULL,
  `claim` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`consumer`,`topic`,`id`),
  KEY `age` (`consumer`,`topic`,`processed_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '1', '2027-01-02 19:30:48.992710', NULL, '-5952833418826564693');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '2', '2027-01-02 19:30:48.992710', NULL, '-5952833418826564693');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '3', '2027-01-02 19:30:48.998116', NULL, '-5148381468666081210');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '6', '2027-01-02 19:30:49.722201', NULL, '-9004192711542851229');
CREATE TABLE `recheck_schema` (
  `store` varchar(40) NOT NULL,
  `version` int(11) NOT NULL,
  PRIMARY KEY (`store`,`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO recheck_schema VALUES ('inbox', '1');
CREATE TABLE `recheck_strikes` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `strikes` int(11) NOT NULL DEFAULT 1,
  `struck_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  PRIMARY KEY (`consumer`,`topic`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
