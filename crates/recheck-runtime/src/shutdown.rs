//! The shutdown request that a background task observes.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// Notifies a task that its [`Phase`](crate::Phase) is shutting down. The default signal is never
/// requested.
#[derive(Debug, Clone, Default)]
pub struct ShutdownSignal(CancellationToken);

impl ShutdownSignal {
    /// Returns whether shutdown has been requested.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until shutdown is requested.
    pub async fn wait_for_request(&self) {
        self.0.cancelled().await;
    }

    /// Runs `future`, which must be cancellation safe. Returns `None` if shutdown is requested
    /// before it completes.
    pub async fn run_until_shutdown<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.0.run_until_cancelled(future).await
    }

    /// Sleeps for `duration`, or until shutdown is requested if that is earlier.
    pub async fn sleep_until_shutdown(&self, duration: Duration) {
        self.run_until_shutdown(tokio::time::sleep(duration)).await;
    }

    pub(crate) fn request_shutdown(&self) {
        self.0.cancel();
    }
}
