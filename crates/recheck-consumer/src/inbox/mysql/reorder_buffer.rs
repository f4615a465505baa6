//! The table `recheck_held` on MySQL and MariaDB.

use async_trait::async_trait;
use recheck_sql::{
    join_with_commas,
    mysql::{LossyText, execute_sql, fetch_rows, fetch_strings, format_in_list},
};

use super::MySqlStore;
use crate::inbox::{
    error::StoreResult,
    store::{HeldRow, MAX_RELEASED_MESSAGES, ReleasedRow, ReorderBuffer},
};

/// A larger message does not fit in one packet. It is not stored, and is redelivered instead.
const MAX_INSERT_BYTES: usize = 6 * 1024 * 1024;

/// `attempt` is assigned last, because each assignment sees the results of the earlier ones.
const KEEP_HIGHER_ATTEMPT: &str = "\
    envelope = if(VALUES(attempt) > attempt, VALUES(envelope), envelope), \
    body = if(VALUES(attempt) > attempt, VALUES(body), body), \
    attempt = if(VALUES(attempt) > attempt, VALUES(attempt), attempt)";

#[derive(sqlx::FromRow)]
struct SuccessorRow {
    attempt: i64,
    envelope: LossyText,
    body: Vec<u8>,
    depth: i64,
}

impl MySqlStore {
    fn format_held_row(&self, row: &HeldRow<'_>) -> String {
        let binary_columns = format_in_list([
            row.predecessor_id.as_bytes(),
            row.id.as_bytes(),
            row.envelope_json.as_bytes(),
            row.body,
        ]);
        format!("({}, {}, {binary_columns})", self.pair_values, row.attempt)
    }
}

fn get_row_size(row: &HeldRow<'_>) -> usize {
    row.body.len() + row.envelope_json.len()
}

#[async_trait]
impl ReorderBuffer for MySqlStore {
    async fn filter_processed_ids(&self, ids: &[&str]) -> StoreResult<Vec<String>> {
        let sql = format!(
            "SELECT id FROM recheck_inbox WHERE {} AND id IN ({})",
            self.pair_predicate,
            format_in_list(ids)
        );
        Ok(fetch_strings(self.get_pool(), sql).await?)
    }

    async fn insert_held(&self, rows: &[HeldRow<'_>]) -> StoreResult<()> {
        let max_row_size = rows.iter().map(get_row_size).max().unwrap_or(0);
        for chunk in rows.chunks((MAX_INSERT_BYTES / (max_row_size + 1)).max(1)) {
            let storable_rows = chunk.iter().filter(|row| get_row_size(row) <= MAX_INSERT_BYTES);
            let values = join_with_commas(storable_rows.map(|row| self.format_held_row(row)));
            if !values.is_empty() {
                let sql = format!(
                    "INSERT INTO recheck_held (consumer, topic, attempt, `after`, id, envelope, body)
                     VALUES {values} ON DUPLICATE KEY UPDATE {KEEP_HIGHER_ATTEMPT}"
                );
                execute_sql(self.get_pool(), sql).await?;
            }
        }
        Ok(())
    }

    async fn delete_held(&self, predecessor_ids: &[&str]) -> StoreResult<()> {
        let sql = format!(
            "DELETE FROM recheck_held WHERE {} AND `after` IN ({})",
            self.pair_predicate,
            format_in_list(predecessor_ids)
        );
        execute_sql(self.get_pool(), sql).await?;
        Ok(())
    }

    async fn load_successors(
        &self,
        predecessor_ids: &[&str],
        max_depth: u16,
    ) -> StoreResult<Vec<ReleasedRow>> {
        // The server expands every chain to `max_depth` before it applies `LIMIT`, so the depth
        // shrinks as the number of chains grows.
        let max_depth = usize::from(max_depth)
            .min(4 * MAX_RELEASED_MESSAGES / predecessor_ids.len().max(1))
            .min(MAX_RELEASED_MESSAGES);
        let pair_predicate = &self.pair_predicate;
        let id_list = format_in_list(predecessor_ids);
        let sql = format!(
            "WITH RECURSIVE chain (previous, link, depth) AS (
                 SELECT `after`, id, 1 FROM recheck_held
                 WHERE {pair_predicate} AND `after` IN ({id_list})
                 UNION ALL
                 SELECT `after`, id, depth + 1 FROM chain
                 STRAIGHT_JOIN recheck_held ON {pair_predicate} AND `after` = link
                 WHERE depth < {max_depth})
             SELECT attempt, envelope, body, depth
             FROM (SELECT * FROM chain ORDER BY depth LIMIT {MAX_RELEASED_MESSAGES}) nearest
             STRAIGHT_JOIN recheck_held ON {pair_predicate} AND `after` = previous AND id = link"
        );
        let mut rows: Vec<SuccessorRow> = fetch_rows(self.get_pool(), sql).await?;
        rows.sort_by_key(|row| row.depth);
        Ok(rows
            .into_iter()
            .map(|SuccessorRow { attempt, envelope: LossyText(envelope_json), body, .. }| {
                ReleasedRow { attempt, envelope_json, body }
            })
            .collect())
    }

    async fn list_processed_predecessors(&self) -> StoreResult<Vec<String>> {
        let sql = format!(
            "SELECT id FROM (SELECT consumer, topic, `after` AS id FROM recheck_held WHERE {}) held
             JOIN recheck_inbox USING (consumer, topic, id) LIMIT 10000",
            self.pair_predicate
        );
        Ok(fetch_strings(self.get_pool(), sql).await?)
    }
}
