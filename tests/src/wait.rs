//! Polling with a timeout.

use std::time::Duration;

const WAIT_TIMEOUT: Duration = Duration::from_mins(1);

/// Polls `condition` until it returns true. Panics with `description` after one minute.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    recheck_testkit::wait_until(description, WAIT_TIMEOUT, async || Ok(condition().await))
        .await
        .unwrap();
}

/// Polls `fetch` until it returns a value. Panics with `description` after one minute.
pub async fn wait_for_value<T>(description: &str, mut fetch: impl AsyncFnMut() -> Option<T>) -> T {
    let mut value = None;
    wait_until(description, async || {
        value = fetch().await;
        value.is_some()
    })
    .await;
    value.unwrap()
}

/// Sleeps for a fixed duration. Use it only to assert that an event does not occur; otherwise use
/// [`wait_until`].
pub async fn sleep_seconds(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
