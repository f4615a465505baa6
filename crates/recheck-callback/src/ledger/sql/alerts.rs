//! Queries on `recheck_alerts`, which has exactly one row.

use super::{
    encoding::{decode_json, decode_time, encode_json},
    error::QueryResult,
    transaction::{LedgerTransaction, Parameter::Text},
};
use crate::{ledger::AlertSnapshot, state::AlertState};

impl LedgerTransaction {
    pub(super) async fn load_alert_state(&mut self) -> QueryResult<AlertSnapshot> {
        self.fetch_alert_state("").await
    }

    pub(super) async fn lock_alert_state(&mut self) -> QueryResult<AlertSnapshot> {
        self.fetch_alert_state(self.get_dialect().row_lock_clause).await
    }

    pub(super) async fn save_alert_state(&mut self, state: &AlertState) -> QueryResult<()> {
        let state_json = encode_json("the alert state", state)?;
        self.execute_sql("UPDATE recheck_alerts SET board = $1", &[Text(&state_json)]).await
    }

    async fn fetch_alert_state(&mut self, lock_clause: &str) -> QueryResult<AlertSnapshot> {
        let now_millis = self.get_dialect().now_millis;
        let sql = format!("SELECT board, {now_millis} FROM recheck_alerts {lock_clause}");
        let (state_json, now): (String, i64) =
            self.fetch_rows(&sql, &[]).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        let state = decode_json("recheck_alerts.board", &state_json)?;
        Ok(AlertSnapshot { state, now: decode_time(now) })
    }
}
