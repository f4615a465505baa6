CREATE TABLE `effects` (
  `topic` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `consumer` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `id` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `body` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `n` bigint unsigned NOT NULL AUTO_INCREMENT,
  UNIQUE KEY `n` (`n`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO effects VALUES ('orders', 'billing', '1', '{"id":1,"sku":"sku-1"}', '4');
INSERT INTO effects VALUES ('orders', 'billing', '2', '{"id":2,"sku":"sku-2"}', '5');
INSERT INTO effects VALUES ('orders', 'billing', '3', '{"id":3,"sku":"sku-3"}', '7');
INSERT INTO effects VALUES ('orders', 'billing', '6', '{"id":6,"sku":"é6"}', '8');
CREATE TABLE `recheck_held` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `after` varbinary(255) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `attempt` bigint NOT NULL,
  `held_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `envelope` mediumblob NOT NULL,
  `body` longblob NOT NULL,
  PRIMARY KEY (`consumer`,`topic`,`after`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO recheck_held VALUES ('billing', 'payments', 'a', 'b', '1', '2027-01-02 19:30:46.654374', '{"after":"a","created":"2027-01-02T19:30:46.596Z","discarded":false,"expires":null,"fault":null,"headers":{},"id":"b","key":"k"}', '{}');
CREATE TABLE `recheck_inbox` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `processed_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `skipped` varchar(16) DEFAULT NULL,
  `claim` bigint DEFAULT NULL,
  PRIMARY KEY (`consumer`,`topic`,`id`),
  KEY `age` (`consumer`,`topic`,`processed_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '1', '2027-01-02 19:30:46.667451', NULL, '691296585204727016');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '2', '2027-01-02 19:30:46.667451', NULL, '691296585204727016');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '3', '2027-01-02 19:30:46.682204', NULL, '-4960812253061787271');
INSERT INTO recheck_inbox VALUES ('billing', 'orders', '6', '2027-01-02 19:30:47.394968', NULL, '8242730286945949434');
CREATE TABLE `recheck_schema` (
  `store` varchar(40) NOT NULL,
  `version` int NOT NULL,
  PRIMARY KEY (`store`,`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO recheck_schema VALUES ('inbox', '1');
CREATE TABLE `recheck_strikes` (
  `consumer` varbinary(40) NOT NULL,
  `topic` varbinary(40) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `strikes` int NOT NULL DEFAULT '1',
  `struck_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  PRIMARY KEY (`consumer`,`topic`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
