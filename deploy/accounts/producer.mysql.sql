-- For the account that `recheck producer` connects as. It also needs SELECT on each topic's table.
-- An application that sends through the outbox needs INSERT on recheck_outbox.
GRANT SELECT ON recheck_schema TO recheck_producer;
GRANT EXECUTE ON PROCEDURE recheck_triggers TO recheck_producer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_outbox TO recheck_producer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_pairs TO recheck_producer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_exceptions TO recheck_producer;
GRANT SELECT, INSERT, UPDATE ON recheck_topics TO recheck_producer;
GRANT SELECT, INSERT, UPDATE ON recheck_stamps TO recheck_producer;
GRANT SELECT, DELETE ON recheck_keys TO recheck_producer;
GRANT SELECT, DELETE ON recheck_links TO recheck_producer;
