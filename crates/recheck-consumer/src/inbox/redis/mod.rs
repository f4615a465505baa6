//! The inbox on Redis, for effects. It has no transaction, so an effect runs at least once.
//!
//! The key of an id contains a lease token while its handler runs, and its outcome afterwards. The
//! lease is short and is renewed, so that a crash releases the id within seconds.

mod claim;
mod client;
#[cfg(test)]
mod golden_tests;

use std::time::Duration;

use async_trait::async_trait;
use recheck_core::{Pair, settings::PairSettings};
use redis::cmd;

pub use self::client::RedisClient;
use super::{
    error::StoreResult,
    store::{Claim, InboxStore, ReorderBuffer},
};

/// Increments the key, and sets its expiry to `ARGV[1]` milliseconds.
const INCREMENT_SCRIPT: &str =
    "redis.call('incr', KEYS[1]) redis.call('pexpire', KEYS[1], ARGV[1])";

#[derive(Clone)]
pub(super) struct RedisStore {
    client: RedisClient,
    key_prefix: String,
    retention_ms: u64,
}

impl RedisStore {
    pub(super) fn new(client: RedisClient, settings: &PairSettings) -> Self {
        let Pair { consumer, topic } = &settings.pair;
        Self {
            key_prefix: format!("{}:{consumer}:{topic}", client.namespace),
            client,
            retention_ms: settings.get_inbox_retention().as_millis() as u64,
        }
    }

    fn format_inbox_key(&self, id: &str) -> String {
        format!("{}:inbox:{id}", self.key_prefix)
    }

    fn format_crash_count_key(&self, id: &str) -> String {
        format!("{}:strikes:{id}", self.key_prefix)
    }

    fn format_probe_key(&self) -> String {
        format!("{}:probe:", self.key_prefix)
    }
}

#[async_trait]
impl InboxStore for RedisStore {
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        if ids.is_empty() {
            let probe_key = self.format_probe_key();
            self.client.run_command::<()>(cmd("PSETEX").arg(probe_key).arg(1).arg("")).await?;
        }
        self.acquire_leases(ids).await
    }

    async fn get_crash_count(&self, id: &str) -> StoreResult<i64> {
        let key = self.format_crash_count_key(id);
        self.client.run_command(cmd("GET").arg(key)).await.map(Option::unwrap_or_default)
    }

    async fn increment_crash_count(&self, id: &str) -> StoreResult<()> {
        let key = self.format_crash_count_key(id);
        self.client
            .run_command(cmd("EVAL").arg(INCREMENT_SCRIPT).arg(1).arg(key).arg(self.retention_ms))
            .await
    }

    async fn clear_crash_counts(&self, ids: &[String]) -> StoreResult<()> {
        for id in ids {
            self.client.run_command::<()>(cmd("DEL").arg(self.format_crash_count_key(id))).await?;
        }
        Ok(())
    }

    /// Every key has an expiry, so Redis prunes them.
    async fn prune_expired(&self, _: Duration) -> StoreResult<u64> {
        Ok(0)
    }

    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer> {
        None
    }
}
