//! Queries on `recheck_actions`, the log of operator actions.

use serde::{
    Deserialize,
    de::value::{self, StrDeserializer},
};

use super::{
    encoding::{create_decode_error, decode_time},
    error::QueryResult,
    transaction::{
        LedgerTransaction,
        Parameter::{Integer, Text},
    },
};
use crate::{
    ledger::selection::{BULK_ACTION_SEARCH_DEPTH, BULK_ACTION_WINDOW_MS, get_action_page_size},
    model::{ActionKind, ActionLogEntry, ActionLogQuery},
};

#[derive(sqlx::FromRow)]
struct ActionRow {
    number: i64,
    at: i64,
    caller: String,
    action: String,
    target: String,
    changed: i64,
}

impl ActionRow {
    fn into_log_entry(self) -> QueryResult<ActionLogEntry> {
        let kind = ActionKind::deserialize(StrDeserializer::<value::Error>::new(&self.action))
            .map_err(|error| create_decode_error("recheck_actions.action", error))?;
        Ok(ActionLogEntry {
            number: self.number,
            at: decode_time(self.at),
            by: self.caller,
            action: kind,
            target: self.target,
            changed: self.changed.unsigned_abs(),
        })
    }
}

impl LedgerTransaction {
    /// Returns the number of an identical action that was updated within the bulk action window.
    pub(super) async fn find_recent_action(
        &mut self,
        caller: &str,
        kind: ActionKind,
        target: &str,
    ) -> QueryResult<Option<i64>> {
        let now_millis = self.get_dialect().now_millis;
        let sql = format!(
            "SELECT number FROM (
                 SELECT * FROM recheck_actions ORDER BY number DESC LIMIT {BULK_ACTION_SEARCH_DEPTH}
             ) latest
             WHERE caller = $1 AND action = $2 AND target = $3
                 AND last_at > {now_millis} - {BULK_ACTION_WINDOW_MS}"
        );
        let kind_name = kind.to_string();
        self.fetch_optional_scalar(&sql, &[Text(caller), Text(&kind_name), Text(target)]).await
    }

    /// Returns the number of the new action.
    pub(super) async fn insert_action(
        &mut self,
        caller: &str,
        kind: ActionKind,
        target: &str,
    ) -> QueryResult<i64> {
        let now_millis = self.get_dialect().now_millis;
        let sql = format!(
            "INSERT INTO recheck_actions (at, last_at, caller, action, target)
             VALUES ({now_millis}, {now_millis}, $1, $2, $3) RETURNING number"
        );
        self.fetch_scalar(&sql, &[Text(caller), Text(&kind.to_string()), Text(target)]).await
    }

    pub(super) async fn record_action_changes(
        &mut self,
        action_number: i64,
        changed_count: u64,
    ) -> QueryResult<()> {
        let sql = format!(
            "UPDATE recheck_actions SET changed = changed + $2, last_at = {} WHERE number = $1",
            self.get_dialect().now_millis
        );
        let parameters = [Integer(action_number), Integer(changed_count.cast_signed())];
        self.execute_sql(&sql, &parameters).await
    }

    pub(super) async fn list_actions(
        &mut self,
        query: ActionLogQuery,
    ) -> QueryResult<Vec<ActionLogEntry>> {
        let sql = "SELECT number, at, caller, action, target, changed FROM recheck_actions
                   WHERE number < $1 ORDER BY number DESC LIMIT $2";
        let parameters = [
            Integer(query.before.unwrap_or(i64::MAX)),
            Integer(get_action_page_size(query).into()),
        ];
        let rows = self.fetch_rows(sql, &parameters).await?;
        rows.into_iter().map(ActionRow::into_log_entry).collect()
    }
}
