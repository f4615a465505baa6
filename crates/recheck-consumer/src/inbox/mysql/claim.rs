//! The inbox transaction on MySQL and MariaDB.

use std::sync::Arc;

use async_trait::async_trait;
use recheck_core::Reason;
use recheck_sql::{
    AnyTx, DbErrorKind, Tx, classify_error, join_with_commas,
    mysql::{
        LossyText, execute_sql, fetch_rows, fetch_strings, format_hex_literal, format_in_list,
    },
};
use sqlx::{AssertSqlSafe, MySql, MySqlConnection};

use super::MySqlStore;
use crate::inbox::{
    error::StoreResult,
    store::{Claim, SkipReasons, parse_skip_reason},
};

/// Sets the savepoint that `commit` verifies, and restores the lock timeout for the handler.
const AFTER_INSERT: &str = "SAVEPOINT recheck; SET innodb_lock_wait_timeout = DEFAULT";

struct MySqlClaim {
    tx: Tx<MySql>,
    pair_predicate: Arc<str>,
    new_ids: Vec<String>,
}

impl MySqlStore {
    pub(super) async fn execute_claim(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        let begin_sql = AssertSqlSafe(self.begin_sql.clone());
        let mut transaction = self.connections.claim_pool.begin_with(begin_sql).await?;
        let new_ids = match self.insert_ids(&mut transaction, ids).await {
            Err(error) if classify_error(&error).is_contention() => return Ok(None),
            result => result?,
        };
        Ok(Some(Box::new(MySqlClaim {
            tx: Tx::new(transaction, self.connections.sender.clone()),
            pair_predicate: self.pair_predicate.clone(),
            new_ids,
        })))
    }

    /// Returns the ids that were inserted, found by a random token in the column `claim`. The
    /// affected-row count cannot identify duplicates, and `INSERT IGNORE` suppresses other errors.
    async fn insert_ids(
        &self,
        connection: &mut MySqlConnection,
        ids: &[&str],
    ) -> sqlx::Result<Vec<String>> {
        let token = rand::random::<i64>();
        let rows = join_with_commas(
            ids.iter()
                .map(|id| format!("({}, {}, {token})", self.pair_values, format_hex_literal(id))),
        );
        let insert =
            format!("INSERT INTO recheck_inbox (consumer, topic, id, claim) VALUES {rows}");
        match ids {
            [] => fetch_strings(connection, "DELETE FROM recheck_inbox WHERE false").await,
            [id] => match execute_sql(connection, format!("{insert}; {AFTER_INSERT}")).await {
                Ok(_) => Ok(vec![(*id).to_owned()]),
                Err(error) if classify_error(&error) == DbErrorKind::UniqueViolation => {
                    Ok(Vec::new())
                }
                Err(error) => Err(error),
            },
            _ => {
                let sql = format!(
                    "{insert} ON DUPLICATE KEY UPDATE id = id; \
                     SELECT id FROM recheck_inbox WHERE {} AND id IN ({}) AND claim = {token}; \
                     {AFTER_INSERT}",
                    self.pair_predicate,
                    format_in_list(ids)
                );
                fetch_strings(connection, sql).await
            }
        }
    }
}

#[async_trait]
impl Claim for MySqlClaim {
    fn get_new_ids(&self) -> &[String] {
        &self.new_ids
    }

    fn get_transaction(&mut self) -> AnyTx<'_> {
        AnyTx::MySql(&mut self.tx)
    }

    async fn record_skip_reason(&mut self, ids: &[&str], reason: Reason) -> StoreResult<()> {
        let format_update = |id| {
            format!(
                "UPDATE recheck_inbox SET skipped = '{}' WHERE {} AND id = {};",
                reason.as_str(),
                self.pair_predicate,
                format_hex_literal(id)
            )
        };
        let sql: String = ids.iter().map(format_update).collect();
        execute_sql(&mut *self.tx, sql).await?;
        Ok(())
    }

    async fn load_skip_reasons(&mut self, ids: &[&str]) -> StoreResult<SkipReasons> {
        let sql = format!(
            "SELECT id, skipped FROM recheck_inbox WHERE {} AND id IN ({}) AND skipped IS NOT NULL",
            self.pair_predicate,
            format_in_list(ids)
        );
        Ok(fetch_rows(&mut *self.tx, sql)
            .await?
            .into_iter()
            .map(|(LossyText(id), LossyText(reason))| (id, parse_skip_reason(&reason)))
            .collect())
    }

    /// Releasing the savepoint fails if a deadlock or the handler has ended the transaction.
    async fn commit(mut self: Box<Self>) -> StoreResult<()> {
        execute_sql(&mut *self.tx, "RELEASE SAVEPOINT recheck; COMMIT").await?;
        self.tx.publish_committed();
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        Ok(self.tx.rollback().await?)
    }
}
