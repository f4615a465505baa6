//! One pair's inbox: the ids that it has processed, crash counts, and the reorder buffer.
//!
//! [`Inbox`] contains the logic that is the same for every server, and applies a timeout and error
//! context to each operation of its [`InboxStore`].

mod database;
mod error;
#[cfg(test)]
pub(crate) mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod noop;
mod ordering;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
mod store;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use recheck_core::MessageId;

pub use self::database::{InboxDatabase, generate_setup_sql};
#[cfg(feature = "redis")]
pub use self::redis::RedisClient;
#[cfg(test)]
pub(crate) use self::store::parse_skip_reason;
pub(crate) use self::{
    database::StoreFactory,
    error::{InboxError, StoreResult, run_inbox_operation},
    ordering::MessageOrder,
    store::{Claim, InboxStore},
};

pub(crate) struct Inbox {
    store: Box<dyn InboxStore>,
    /// Ids whose handler ended without a crash, but whose stored crash count is not cleared yet.
    pending_crash_count_resets: Mutex<BTreeSet<String>>,
}

impl Inbox {
    pub(crate) fn new(store: Box<dyn InboxStore>) -> Self {
        Self { store, pending_crash_count_resets: Mutex::default() }
    }

    /// Records `ids` in a new claim, or returns `None` if a concurrent claim holds one of them.
    pub(crate) async fn claim_ids(
        &self,
        mut ids: Vec<&str>,
    ) -> Result<Option<Box<dyn Claim>>, InboxError> {
        // Locking in sorted order prevents a deadlock between two overlapping batches.
        ids.sort_unstable();
        ids.dedup();
        let describe = || format!("record {} message ids in the inbox", ids.len());
        run_inbox_operation(describe, self.store.claim_ids(&ids)).await
    }

    pub(crate) async fn check_writable(&self) -> Result<(), InboxError> {
        let describe = || "check that the inbox is writable".to_owned();
        run_inbox_operation(describe, self.store.claim_ids(&[])).await.map(drop)
    }

    pub(crate) async fn get_crash_count(&self, id: &MessageId) -> Result<i64, InboxError> {
        let describe = || format!("load the crash count of message {id:?}");
        run_inbox_operation(describe, self.store.get_crash_count(id.as_str())).await
    }

    pub(crate) async fn increment_crash_count(&self, id: &MessageId) -> Result<(), InboxError> {
        let describe = || format!("increment the crash count of message {id:?}");
        run_inbox_operation(describe, self.store.increment_crash_count(id.as_str())).await
    }

    /// Records in memory that the handler of `id` did not crash the process. If the database is
    /// unavailable, the stored count is cleared later, and must not be read before that.
    pub(crate) fn schedule_crash_count_reset(&self, id: &MessageId) {
        self.lock_pending_resets().insert(id.to_string());
    }

    /// Clears the crash counts scheduled by [`Inbox::schedule_crash_count_reset`].
    pub(crate) async fn clear_crash_counts(&self) -> Result<(), InboxError> {
        let ids = Vec::from_iter(self.lock_pending_resets().iter().cloned());
        if !ids.is_empty() {
            let describe = || format!("clear the crash counts of {} messages", ids.len());
            run_inbox_operation(describe, self.store.clear_crash_counts(&ids)).await?;
            self.lock_pending_resets().retain(|id| !ids.contains(id));
        }
        Ok(())
    }

    pub(crate) async fn prune_expired(&self, retention: Duration) -> Result<u64, InboxError> {
        let describe = || format!("prune inbox rows older than {retention:?}");
        run_inbox_operation(describe, self.store.prune_expired(retention)).await
    }

    fn lock_pending_resets(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.pending_crash_count_resets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
