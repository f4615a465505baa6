//! The inbox on PostgreSQL.

mod claim;
mod reorder_buffer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{Pair, limits::BATCH_IDS, settings::PairSettings};
use recheck_sql::{
    MessageSender, Tx,
    postgres::{ReuseDeadline, TransactionCache},
};
use sqlx::{PgPool, Postgres, Row, postgres::PgArguments, query::Query};

use super::{
    error::StoreResult,
    store::{Claim, InboxStore, ReorderBuffer, SERVER_TIMEOUT_MARGIN},
};

pub(super) const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/postgres/1.sql")];

const BEGIN_WITH_TABLE_LOCK: &str = "BEGIN; LOCK TABLE recheck_inbox IN ROW EXCLUSIVE MODE;";

/// `$3` is the retention in seconds, and `$4` the maximum number of inbox rows to delete.
const PRUNE_EXPIRED: &str = "
    WITH strikes AS (
        DELETE FROM recheck_strikes
        WHERE consumer = $1 AND topic = $2 AND struck_at < now() - $3 * interval '1 s'),
    held AS (
        DELETE FROM recheck_held h WHERE consumer = $1 AND topic = $2 AND (
            held_at < now() - $3 * interval '1 s'
            OR EXISTS (
                SELECT FROM recheck_inbox WHERE (consumer, topic, id) = ($1, $2, h.id) OFFSET 0)))
    DELETE FROM recheck_inbox WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM recheck_inbox
        WHERE consumer = $1 AND topic = $2 AND id >= '' AND processed_at < now() - $3 * interval '1 s'
        ORDER BY processed_at LIMIT $4 FOR UPDATE SKIP LOCKED))";

/// The connections that the inboxes of one consumer share.
#[derive(Clone)]
pub(crate) struct PostgresConnections {
    pool: PgPool,
    transaction_cache: Arc<TransactionCache<Tx<Postgres>>>,
    sender: Option<Arc<dyn MessageSender>>,
}

impl PostgresConnections {
    pub(super) fn new(pool: &PgPool, sender: Option<Arc<dyn MessageSender>>) -> Self {
        Self { pool: pool.clone(), transaction_cache: TransactionCache::new(pool), sender }
    }
}

pub(super) struct PostgresStore {
    connections: PostgresConnections,
    pair: Pair,
    /// The server's statement and idle timeout within a claim's transaction.
    server_timeout: Duration,
}

impl PostgresStore {
    pub(super) fn new(connections: PostgresConnections, settings: &PairSettings) -> Self {
        let server_timeout = settings.timeout + SERVER_TIMEOUT_MARGIN;
        Self { connections, pair: settings.pair.clone(), server_timeout }
    }

    fn get_pool(&self) -> &PgPool {
        &self.connections.pool
    }
}

/// Builds a query with the consumer bound to `$1` and the topic to `$2`.
fn build_pair_query<'a>(pair: &'a Pair, sql: &'static str) -> Query<'a, Postgres, PgArguments> {
    sqlx::query(sql).bind(pair.consumer.as_str()).bind(pair.topic.as_str())
}

#[async_trait]
impl InboxStore for PostgresStore {
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        // A cached transaction restarts, so that the handler's `now()` is not before its message.
        if let Some(cached) = self.connections.transaction_cache.take_transaction() {
            let restart_sql = format!("ROLLBACK; {BEGIN_WITH_TABLE_LOCK}");
            let result = self.execute_claim(cached.transaction, cached.deadline, &restart_sql, ids);
            if let Ok(Some(claim)) = result.await {
                return Ok(Some(claim));
            }
        }
        // A separate lock statement distinguishes a locked table, which is an outage, from a row
        // that a concurrent duplicate has locked.
        let transaction = self.get_pool().begin_with(BEGIN_WITH_TABLE_LOCK).await?;
        let tx = Tx::new(transaction, self.connections.sender.clone());
        self.execute_claim(tx, ReuseDeadline::from_now(), "", ids).await
    }

    async fn get_crash_count(&self, id: &str) -> StoreResult<i64> {
        let sql = "SELECT strikes::bigint FROM recheck_strikes
                   WHERE (consumer, topic, id) = ($1, $2, $3)";
        let row =
            build_pair_query(&self.pair, sql).bind(id).fetch_optional(self.get_pool()).await?;
        Ok(row.map_or(Ok(0), |row| row.try_get(0))?)
    }

    async fn increment_crash_count(&self, id: &str) -> StoreResult<()> {
        let sql = "INSERT INTO recheck_strikes AS s (consumer, topic, id) VALUES ($1, $2, $3)
                   ON CONFLICT (consumer, topic, id)
                   DO UPDATE SET strikes = s.strikes + 1, struck_at = now()";
        build_pair_query(&self.pair, sql).bind(id).execute(self.get_pool()).await?;
        Ok(())
    }

    async fn clear_crash_counts(&self, ids: &[String]) -> StoreResult<()> {
        let sql = "DELETE FROM recheck_strikes WHERE consumer = $1 AND topic = $2 AND id = ANY($3)";
        build_pair_query(&self.pair, sql).bind(ids).execute(self.get_pool()).await?;
        Ok(())
    }

    async fn prune_expired(&self, retention: Duration) -> StoreResult<u64> {
        let mut transaction = self.get_pool().begin().await?;
        let result = build_pair_query(&self.pair, PRUNE_EXPIRED)
            .bind(retention.as_secs_f64())
            .bind(BATCH_IDS as i64)
            .persistent(false)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(result.rows_affected())
    }

    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer> {
        Some(self)
    }
}
