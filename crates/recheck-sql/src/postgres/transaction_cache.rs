//! A short-lived cache of open transactions for tasks under load.
//!
//! Beginning a transaction and releasing its connection take two round trips, which cost as much
//! as the statements between them. A task that reuses an open transaction avoids both.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::PgPool;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// How long a connection is reused before it returns to its pool. This also bounds how long an
/// idle cached transaction holds its locks.
const REUSE_DURATION: Duration = Duration::from_millis(40);

/// The time at which a connection stops being reused and returns to its pool.
#[derive(Debug, Clone, Copy)]
pub struct ReuseDeadline {
    expires_at: Instant,
    has_eviction_timer: bool,
}

impl ReuseDeadline {
    /// Creates the deadline for a connection that is acquired now.
    pub fn from_now() -> Self {
        Self { expires_at: Instant::now() + REUSE_DURATION, has_eviction_timer: false }
    }
}

/// An entry of a [`TransactionCache`].
#[derive(Debug)]
pub struct CachedTransaction<T> {
    /// The open transaction.
    pub transaction: T,
    /// The deadline to pass to [`TransactionCache::cache_transaction`] after using it.
    pub deadline: ReuseDeadline,
}

/// Caches open transactions for a few milliseconds, while their pool has spare capacity.
pub struct TransactionCache<T> {
    pool: PgPool,
    entries: Mutex<Vec<CachedTransaction<T>>>,
    eviction_timers: Mutex<JoinSet<()>>,
}

impl<T: Send + 'static> TransactionCache<T> {
    /// Creates an empty cache for transactions of `pool`.
    pub fn new(pool: &PgPool) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.clone(),
            entries: Mutex::default(),
            eviction_timers: Mutex::default(),
        })
    }

    /// Removes and returns the most recently cached transaction that has not expired.
    pub fn take_transaction(&self) -> Option<CachedTransaction<T>> {
        self.lock_unexpired_entries().pop()
    }

    /// Caches `transaction` until `deadline`. Drops it instead if more than two thirds of the
    /// pool's connections are in use, because the application may need its connection.
    pub fn cache_transaction(self: &Arc<Self>, transaction: T, deadline: ReuseDeadline) {
        let max_connections = self.pool.options().get_max_connections() as usize;
        let busy_connections = (self.pool.size() as usize).saturating_sub(self.pool.num_idle());
        if busy_connections * 3 > max_connections * 2 {
            return;
        }
        self.lock_unexpired_entries().push(CachedTransaction {
            transaction,
            deadline: ReuseDeadline { has_eviction_timer: true, ..deadline },
        });
        // If the deadline has passed, its timer may have fired while the transaction was in use.
        if !deadline.has_eviction_timer || deadline.expires_at <= Instant::now() {
            self.schedule_eviction(deadline.expires_at);
        }
    }

    fn schedule_eviction(self: &Arc<Self>, expires_at: Instant) {
        let cache = Arc::downgrade(self);
        let mut timers = self.eviction_timers.lock().unwrap_or_else(PoisonError::into_inner);
        while timers.try_join_next().is_some() {}
        timers.spawn(async move {
            sleep_until(expires_at).await;
            if let Some(cache) = cache.upgrade() {
                drop(cache.lock_unexpired_entries());
            }
        });
    }

    /// Locks the entries, and drops those whose deadline has passed.
    fn lock_unexpired_entries(&self) -> MutexGuard<'_, Vec<CachedTransaction<T>>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        entries.retain(|entry| entry.deadline.expires_at > now);
        entries
    }
}

#[cfg(test)]
mod tests {
    use sqlx::postgres::PgConnectOptions;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn transaction_is_reused_and_then_dropped_at_its_deadline() {
        let cache = TransactionCache::new(&PgPool::connect_lazy_with(PgConnectOptions::new()));
        let (transaction, drop_signal) = oneshot::channel::<()>();
        let start_time = Instant::now();

        cache.cache_transaction(transaction, ReuseDeadline::from_now());
        let cached = cache.take_transaction().unwrap();
        cache.cache_transaction(cached.transaction, cached.deadline);

        assert!(drop_signal.await.is_err());
        assert_eq!(start_time.elapsed(), REUSE_DURATION);
        assert!(cache.take_transaction().is_none());
    }
}
