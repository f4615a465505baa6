//! A concurrency limit for background tasks that share a server.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

const MAX_CONCURRENCY: usize = 4;
const MAX_PERMIT_HOLD: Duration = Duration::from_millis(250);
/// Half of the gRPC call timeout, so that a queue of slow operations cannot make a fast one time
/// out.
const MAX_PERMIT_WAIT: Duration = Duration::from_secs(5);

/// Limits concurrent operations, so that hundreds of background tasks do not starve the
/// application's queries, and each task accumulates a larger batch while it waits. Clones share the
/// permits.
#[derive(Debug, Clone)]
pub struct ConcurrencyLimiter {
    semaphore: Arc<Semaphore>,
}

impl Default for ConcurrencyLimiter {
    fn default() -> Self {
        Self { semaphore: Arc::new(Semaphore::new(MAX_CONCURRENCY)) }
    }
}

impl ConcurrencyLimiter {
    /// Runs `operation` once a permit is available, or without one after 5 s. The permit is
    /// released after at most 250 ms, so a slow operation continues without blocking others.
    pub async fn run_with_permit<T>(&self, operation: impl Future<Output = T>) -> T {
        let permit = timeout(MAX_PERMIT_WAIT, self.semaphore.acquire()).await;
        let mut operation = pin!(operation);
        let result = timeout(MAX_PERMIT_HOLD, &mut operation).await;
        drop(permit);
        match result {
            Ok(output) => output,
            Err(_) => operation.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::{task::JoinSet, time::Instant};

    use super::*;

    /// Measures the permit wait behind `blocked_count` operations that never complete.
    async fn measure_permit_wait(blocked_count: usize) -> Duration {
        let limiter = ConcurrencyLimiter::default();
        let mut blocked_tasks = JoinSet::new();
        for limiter in vec![limiter.clone(); blocked_count] {
            blocked_tasks.spawn(async move { limiter.run_with_permit(pending::<()>()).await });
        }
        // The paused clock advances only after every spawned task has requested its permit.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let start = Instant::now();
        limiter.run_with_permit(async { start.elapsed() }).await
    }

    #[tokio::test(start_paused = true)]
    async fn permit_wait_is_bounded_when_operations_block() {
        assert_eq!(measure_permit_wait(MAX_CONCURRENCY - 1).await, Duration::ZERO);
        let remaining_hold = MAX_PERMIT_HOLD - Duration::from_millis(1);
        assert_eq!(measure_permit_wait(MAX_CONCURRENCY).await, remaining_hold);
        // Without `MAX_PERMIT_WAIT`, 100 rounds of `MAX_PERMIT_HOLD` would take 25 s.
        assert!(measure_permit_wait(100 * MAX_CONCURRENCY).await <= MAX_PERMIT_WAIT);
    }
}
