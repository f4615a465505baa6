//! The SQL fragments that differ between databases.
//!
//! Batches are passed as one JSON parameter, so that a batch of any size takes one round trip and
//! one prepared statement.

pub(super) struct SqlDialect {
    /// An expression for the current time, in milliseconds since the Unix epoch.
    pub(super) now_millis: &'static str,
    /// The suffix of a `SELECT` that locks its rows.
    pub(super) row_lock_clause: &'static str,
    /// A `FROM` clause for the rows of the pairs in `$1`, a JSON array of `[topic, consumer]`. It
    /// locks them in the order of the array.
    pub(super) locked_pairs_source: &'static str,
    /// A `FROM` item with a row `(key, value)` for each member of the JSON object `$1`.
    pub(super) json_members_source: &'static str,
    /// A predicate that is true if `id` is in the JSON array `$2`.
    pub(super) id_list_predicate: &'static str,
    /// Selects the entries of `$1`, a JSON object that maps pair numbers to arrays of ids. The
    /// result is a single JSON array of `[pair, id, state, at, since, reason, story]`, because the
    /// driver's cost per row is several times the database's.
    pub(super) select_entries_as_json: &'static str,
    /// Selects one row for each id in `$1`, a JSON array of
    /// `[pair, state, at, since, reason, story, cause, ids]`.
    pub(super) expand_entry_groups: &'static str,
}
