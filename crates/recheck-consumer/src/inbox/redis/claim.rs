//! Leases on ids, which replace the inbox transaction on Redis.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use recheck_core::Reason;
use recheck_sql::AnyTx;
use redis::cmd;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{RedisClient, RedisStore};
use crate::inbox::{
    error::StoreResult,
    store::{Claim, SkipReasons, parse_skip_reason},
};

const LEASE_DURATION: Duration = Duration::from_secs(5);
/// Longer than a lease, so that the lease of a crashed process expires first.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(6);
const ACQUIRE_POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const LEASE_TOKEN_PREFIX: &str = "leased:";
pub(super) const PROCESSED_VALUE: &str = "processed";

/// Returns the key's value, after setting it to `ARGV[1]` for `ARGV[2]` milliseconds if absent.
const ACQUIRE_SCRIPT: &str = "return redis.call('get', KEYS[1]) \
    or redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) and ARGV[1]";
/// Sets the expiry to `ARGV[2]` milliseconds if the value is `ARGV[1]`. Zero deletes the key.
const SET_EXPIRY_SCRIPT: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('pexpire', KEYS[1], ARGV[2]) end";

enum AcquireResult {
    Acquired,
    Processed,
    Skipped(Option<Reason>),
    TimedOut,
}

struct RedisClaim {
    store: RedisStore,
    lease_token: String,
    new_ids: Vec<String>,
    skip_reasons: SkipReasons,
    /// Dropping the claim aborts these tasks, and its leases then expire.
    renewal_tasks: JoinSet<()>,
}

impl RedisStore {
    pub(super) async fn acquire_leases(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        let mut claim = RedisClaim {
            store: self.clone(),
            lease_token: format!("{LEASE_TOKEN_PREFIX}{:x}", rand::random::<u128>()),
            new_ids: Vec::new(),
            skip_reasons: HashMap::new(),
            renewal_tasks: JoinSet::new(),
        };
        for &id in ids {
            match self.acquire_lease(id, &claim.lease_token).await? {
                AcquireResult::Acquired => claim.add_leased_id(id),
                AcquireResult::Processed => {}
                AcquireResult::Skipped(reason) => {
                    _ = claim.skip_reasons.insert(id.to_owned(), reason)
                }
                AcquireResult::TimedOut => return Ok(None),
            }
        }
        Ok(Some(Box::new(claim)))
    }

    async fn acquire_lease(&self, id: &str, lease_token: &str) -> StoreResult<AcquireResult> {
        let deadline = Instant::now() + ACQUIRE_TIMEOUT;
        let mut command = cmd("EVAL");
        command.arg(ACQUIRE_SCRIPT).arg(1).arg(self.format_inbox_key(id));
        command.arg(lease_token).arg(LEASE_DURATION.as_millis() as u64);
        while Instant::now() < deadline {
            match self.client.run_command::<String>(&command).await?.as_str() {
                value if value == lease_token => return Ok(AcquireResult::Acquired),
                value if value.starts_with(LEASE_TOKEN_PREFIX) => {
                    sleep(ACQUIRE_POLL_INTERVAL).await
                }
                PROCESSED_VALUE => return Ok(AcquireResult::Processed),
                value => return Ok(AcquireResult::Skipped(parse_skip_reason(value))),
            }
        }
        Ok(AcquireResult::TimedOut)
    }
}

async fn set_lease_expiry(
    client: &RedisClient,
    key: &str,
    lease_token: &str,
    duration: Duration,
) -> StoreResult<()> {
    let mut command = cmd("EVAL");
    command
        .arg(SET_EXPIRY_SCRIPT)
        .arg(1)
        .arg(key)
        .arg(lease_token)
        .arg(duration.as_millis() as u64);
    client.run_command(&command).await
}

impl RedisClaim {
    fn add_leased_id(&mut self, id: &str) {
        self.new_ids.push(id.to_owned());
        let client = self.store.client.clone();
        let key = self.store.format_inbox_key(id);
        let lease_token = self.lease_token.clone();
        self.renewal_tasks.spawn(async move {
            loop {
                sleep(LEASE_DURATION / 4).await;
                set_lease_expiry(&client, &key, &lease_token, LEASE_DURATION).await.ok();
            }
        });
    }
}

#[async_trait]
impl Claim for RedisClaim {
    fn get_new_ids(&self) -> &[String] {
        &self.new_ids
    }

    fn get_transaction(&mut self) -> AnyTx<'_> {
        AnyTx::None
    }

    async fn record_skip_reason(&mut self, ids: &[&str], reason: Reason) -> StoreResult<()> {
        self.skip_reasons.extend(ids.iter().map(|&id| (id.to_owned(), Some(reason))));
        Ok(())
    }

    async fn load_skip_reasons(&mut self, ids: &[&str]) -> StoreResult<SkipReasons> {
        Ok(ids
            .iter()
            .filter_map(|&id| Some((id.to_owned(), *self.skip_reasons.get(id)?)))
            .collect())
    }

    async fn commit(self: Box<Self>) -> StoreResult<()> {
        for id in &self.new_ids {
            let reason = self.skip_reasons.get(id).copied().flatten();
            let value = reason.map_or(PROCESSED_VALUE, Reason::as_str);
            let mut command = cmd("PSETEX");
            command.arg(self.store.format_inbox_key(id)).arg(self.store.retention_ms).arg(value);
            self.store.client.run_command::<()>(&command).await?;
        }
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        for id in &self.new_ids {
            let key = self.store.format_inbox_key(id);
            set_lease_expiry(&self.store.client, &key, &self.lease_token, Duration::ZERO).await?;
        }
        Ok(())
    }
}
