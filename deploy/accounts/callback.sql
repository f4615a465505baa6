-- For the role that `recheck callback` connects as.
GRANT SELECT ON recheck_schema TO recheck_callback;
GRANT SELECT, INSERT, UPDATE ON recheck_ledger_pairs, recheck_actions, recheck_alerts TO recheck_callback;
GRANT SELECT, INSERT, UPDATE, DELETE ON recheck_ledger TO recheck_callback;
GRANT SELECT, INSERT, DELETE ON recheck_dead_letters TO recheck_callback;
