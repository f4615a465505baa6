-- For the role that a consumer connects as. Also grant what its handlers or `sql` sinks require.
GRANT SELECT ON recheck_schema TO recheck_consumer;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_inbox, recheck_strikes, recheck_held TO recheck_consumer;
