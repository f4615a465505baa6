//! The inbox on MySQL and MariaDB.

mod claim;
mod reorder_buffer;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{Pair, limits::BATCH_IDS, settings::PairSettings};
use recheck_sql::{
    MessageSender,
    mysql::{
        create_internal_pool, create_isolated_pool, execute_sql, fetch_scalar, fetch_strings,
        format_hex_literal, format_in_list,
    },
};
use sqlx::MySqlPool;

use super::{
    error::StoreResult,
    store::{Claim, InboxStore, ReorderBuffer, SERVER_TIMEOUT_MARGIN},
};

pub(super) const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/mysql/1.sql")];

const MAX_WAIT_TIMEOUT: Duration = Duration::from_hours(24);

/// The connections that the inboxes of one consumer share.
#[derive(Clone)]
pub(crate) struct MySqlConnections {
    /// For handler transactions. Its sessions have autocommit disabled.
    claim_pool: MySqlPool,
    internal_pool: MySqlPool,
    sender: Option<Arc<dyn MessageSender>>,
}

impl MySqlConnections {
    pub(super) fn new(pool: &MySqlPool, sender: Option<Arc<dyn MessageSender>>) -> Self {
        Self {
            claim_pool: create_isolated_pool(pool),
            internal_pool: create_internal_pool(pool),
            sender,
        }
    }
}

pub(super) struct MySqlStore {
    connections: MySqlConnections,
    /// The consumer and the topic, as the first two literals of a `VALUES` row.
    pair_values: String,
    /// The `WHERE` condition that selects the pair's rows.
    pair_predicate: Arc<str>,
    begin_sql: Arc<str>,
}

impl MySqlStore {
    pub(super) fn new(connections: MySqlConnections, settings: &PairSettings) -> Self {
        let Pair { consumer, topic } = &settings.pair;
        let wait_timeout = (settings.timeout + SERVER_TIMEOUT_MARGIN).min(MAX_WAIT_TIMEOUT);
        // With autocommit, a handler that ignored a deadlock error would commit each later
        // statement. `wait_timeout` releases the row locks of a consumer that stops responding.
        let begin_sql = format!(
            "ROLLBACK; SET autocommit = 0, innodb_lock_wait_timeout = 1, wait_timeout = {}; BEGIN",
            wait_timeout.as_secs() + 1
        );
        Self {
            connections,
            pair_values: format!("'{consumer}', '{topic}'"),
            pair_predicate: format!("consumer = '{consumer}' AND topic = '{topic}'").into(),
            begin_sql: begin_sql.into(),
        }
    }

    fn get_pool(&self) -> &MySqlPool {
        &self.connections.internal_pool
    }
}

#[async_trait]
impl InboxStore for MySqlStore {
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        self.execute_claim(ids).await
    }

    async fn get_crash_count(&self, id: &str) -> StoreResult<i64> {
        let sql = format!(
            "SELECT strikes FROM recheck_strikes WHERE {} AND id = {}",
            self.pair_predicate,
            format_hex_literal(id)
        );
        Ok(fetch_scalar(self.get_pool(), sql).await?)
    }

    async fn increment_crash_count(&self, id: &str) -> StoreResult<()> {
        let sql = format!(
            "INSERT INTO recheck_strikes (consumer, topic, id) VALUES ({}, {})
             ON DUPLICATE KEY UPDATE strikes = strikes + 1, struck_at = utc_timestamp(6)",
            self.pair_values,
            format_hex_literal(id)
        );
        execute_sql(self.get_pool(), sql).await?;
        Ok(())
    }

    async fn clear_crash_counts(&self, ids: &[String]) -> StoreResult<()> {
        let sql = format!(
            "DELETE FROM recheck_strikes WHERE {} AND id IN ({})",
            self.pair_predicate,
            format_in_list(ids)
        );
        execute_sql(self.get_pool(), sql).await?;
        Ok(())
    }

    /// Selects the keys first. A plain `SELECT` takes no locks, so it never waits for the rows of
    /// a running handler.
    async fn prune_expired(&self, retention: Duration) -> StoreResult<u64> {
        let pair_predicate = &self.pair_predicate;
        let cutoff = format!("utc_timestamp(6) - INTERVAL {} MICROSECOND", retention.as_micros());
        let select_held = format!(
            "SELECT `after` FROM recheck_held LEFT JOIN recheck_inbox USING (consumer, topic, id)
             WHERE {pair_predicate} AND (held_at < {cutoff} OR processed_at IS NOT NULL)
             LIMIT {BATCH_IDS}"
        );
        let predecessor_ids = format_in_list(fetch_strings(self.get_pool(), select_held).await?);
        let select_expired = format!(
            "SELECT id FROM recheck_inbox WHERE {pair_predicate} AND processed_at < {cutoff}
             ORDER BY processed_at LIMIT {BATCH_IDS}"
        );
        let expired_ids = format_in_list(fetch_strings(self.get_pool(), select_expired).await?);
        let delete_rows = format!(
            "DELETE FROM recheck_strikes WHERE {pair_predicate} AND struck_at < {cutoff};
             DELETE FROM recheck_held WHERE {pair_predicate} AND `after` IN ({predecessor_ids});
             DELETE i FROM recheck_inbox i FORCE INDEX (PRIMARY)
             WHERE {pair_predicate} AND id IN ({expired_ids})"
        );
        Ok(execute_sql(self.get_pool(), delete_rows).await?)
    }

    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer> {
        Some(self)
    }
}
