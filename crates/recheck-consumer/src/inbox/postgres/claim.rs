//! The inbox transaction on PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use recheck_core::{Pair, Reason};
use recheck_sql::{
    AnyTx, Tx, classify_error,
    postgres::{ReuseDeadline, TransactionCache},
};
use sqlx::{AssertSqlSafe, Executor, Postgres, Row};

use super::{PostgresStore, build_pair_query};
use crate::inbox::{
    error::StoreResult,
    store::{Claim, SkipReasons, parse_skip_reason},
};

struct PostgresClaim {
    tx: Tx<Postgres>,
    reuse_deadline: ReuseDeadline,
    transaction_cache: Arc<TransactionCache<Tx<Postgres>>>,
    pair: Pair,
    new_ids: Vec<String>,
    transaction_id: String,
}

impl PostgresStore {
    /// Runs `prefix_sql` and the claim in one round trip, which rules out bound parameters.
    pub(super) async fn execute_claim(
        &self,
        mut tx: Tx<Postgres>,
        reuse_deadline: ReuseDeadline,
        prefix_sql: &str,
        ids: &[&str],
    ) -> StoreResult<Option<Box<dyn Claim>>> {
        let Pair { consumer, topic } = &self.pair;
        let id_array = format_text_array(ids);
        let timeout_ms = i32::try_from(self.server_timeout.as_millis()).unwrap_or(i32::MAX);
        let sql = format!(
            "{prefix_sql} SELECT unnest(recheck_claim('{consumer}', '{topic}', {id_array}, \
             {timeout_ms})); SELECT pg_current_xact_id()::text"
        );
        let rows = match tx.fetch_all(AssertSqlSafe(sql)).await {
            Err(error) if classify_error(&error).is_contention() => return Ok(None),
            result => result?,
        };
        let (transaction_id_row, id_rows) = rows.split_last().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Some(Box::new(PostgresClaim {
            tx,
            reuse_deadline,
            transaction_cache: self.connections.transaction_cache.clone(),
            pair: self.pair.clone(),
            new_ids: id_rows.iter().map(|row| row.try_get(0)).collect::<sqlx::Result<_>>()?,
            transaction_id: transaction_id_row.try_get(0)?,
        })))
    }
}

/// Formats an array literal that parses identically under any `standard_conforming_strings`.
/// Message ids contain no NUL.
fn format_text_array(ids: &[&str]) -> String {
    let quote_element =
        |id: &&str| format!("\"{}\"", id.replace('\\', "\\\\").replace('"', "\\\""));
    let elements = ids.iter().map(quote_element).collect::<Vec<_>>().join(",");
    format!("E'{{{}}}'", elements.replace('\\', "\\\\").replace('\'', "''"))
}

#[async_trait]
impl Claim for PostgresClaim {
    fn get_new_ids(&self) -> &[String] {
        &self.new_ids
    }

    fn get_transaction(&mut self) -> AnyTx<'_> {
        AnyTx::Postgres(&mut self.tx)
    }

    async fn record_skip_reason(&mut self, ids: &[&str], reason: Reason) -> StoreResult<()> {
        let sql = "UPDATE recheck_inbox SET skipped = $4
                   WHERE consumer = $1 AND topic = $2 AND id = ANY($3)";
        let query = build_pair_query(&self.pair, sql).bind(ids).bind(reason.as_str());
        query.persistent(false).execute(&mut *self.tx).await?;
        Ok(())
    }

    async fn load_skip_reasons(&mut self, ids: &[&str]) -> StoreResult<SkipReasons> {
        let sql = "SELECT id, skipped FROM recheck_inbox
                   WHERE consumer = $1 AND topic = $2 AND id = ANY($3) AND skipped IS NOT NULL";
        let query = build_pair_query(&self.pair, sql).bind(ids).persistent(false);
        let rows = query.fetch_all(&mut *self.tx).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, parse_skip_reason(row.try_get(1)?)))).collect()
    }

    /// `COMMIT` of an aborted transaction rolls back without an error, so a statement precedes it.
    /// That statement fails if the transaction is aborted, and divides by zero if the transaction
    /// id has changed. sqlx still tracks an open transaction, so `BEGIN` gives it an empty one to
    /// roll back.
    async fn commit(mut self: Box<Self>) -> StoreResult<()> {
        let sql = format!(
            "SELECT 1 / (pg_current_xact_id() = '{}')::integer; COMMIT; BEGIN",
            self.transaction_id
        );
        self.tx.execute(AssertSqlSafe(sql)).await?;
        self.tx.publish_committed();
        self.transaction_cache.cache_transaction(self.tx, self.reuse_deadline);
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        Ok(self.tx.rollback().await?)
    }
}
