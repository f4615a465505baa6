//! Polling for a condition, with a timeout.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls `condition` until it returns `true`. The poll interval doubles from 5 ms to 50 ms.
///
/// # Errors
///
/// Returns the first error of `condition`, or an error that names `description` after `timeout`.
pub async fn wait_until(
    description: &str,
    timeout: Duration,
    mut condition: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let mut poll_interval = MIN_POLL_INTERVAL;
    while !condition().await? {
        ensure!(
            Instant::now() <= deadline,
            "timed out after {timeout:?} waiting for {description}"
        );
        sleep(poll_interval).await;
        poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
    }
    Ok(())
}
