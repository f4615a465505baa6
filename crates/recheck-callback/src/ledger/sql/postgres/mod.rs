//! The ledger's schema, SQL fragments and transaction settings for PostgreSQL.

use recheck_sql::Schema;

use super::dialect::SqlDialect;

pub(in crate::ledger) const SCHEMA: Schema = Schema {
    store: "ledger",
    migrations: &[include_str!("../../../../migrations/postgres/1.sql")],
};

/// The timeouts release a pair's lock if a replica stops responding. The planner settings force
/// index scans, because table statistics lag behind a ledger that grows quickly.
macro_rules! build_begin_statement {
    ($isolation_level:literal) => {
        concat!(
            "BEGIN ISOLATION LEVEL ",
            $isolation_level,
            "; SET LOCAL idle_in_transaction_session_timeout = '10s'",
            "; SET LOCAL statement_timeout = '20s'; SET LOCAL jit = off",
            "; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off",
            "; SET LOCAL enable_sort = off",
        )
    };
}

pub(super) const BEGIN_READ: &str = build_begin_statement!("REPEATABLE READ");
pub(super) const BEGIN_WRITE: &str = build_begin_statement!("READ COMMITTED");

pub(super) const DIALECT: SqlDialect = SqlDialect {
    now_millis: "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    row_lock_clause: "FOR NO KEY UPDATE",
    locked_pairs_source: "json_array_elements($1::json) e, LATERAL (
        SELECT * FROM recheck_ledger_pairs
        WHERE topic = e->>0 AND consumer = e->>1 FOR NO KEY UPDATE) p",
    json_members_source: "json_each_text($1::json)",
    id_list_predicate: "id = ANY(ARRAY(SELECT json_array_elements_text($2::json)))",
    select_entries_as_json: "
        SELECT coalesce(json_agg(json_build_array(pair, id, state, at, since, reason, story)),
                        '[]')::text
        FROM json_each($1::json) p, LATERAL (
            SELECT * FROM recheck_ledger
            WHERE pair = p.key::bigint AND id = ANY(ARRAY(SELECT json_array_elements_text(p.value)))
            OFFSET 0) l",
    expand_entry_groups: "
        SELECT (e->>0)::bigint, (e->>1)::bigint, (e->>2)::bigint, (e->>3)::bigint, e->>4, e->>5,
               (e->>6)::bigint, id
        FROM jsonb_array_elements($1::jsonb) e, jsonb_array_elements_text(e->7) id",
};
