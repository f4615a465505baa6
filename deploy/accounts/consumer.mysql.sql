-- For the account that a consumer connects as. Also grant what its handlers or `sql` sinks require.
GRANT SELECT ON recheck_schema TO recheck_consumer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_inbox TO recheck_consumer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_strikes TO recheck_consumer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_held TO recheck_consumer;
