//! The pruning schedule that all stores share.

use std::time::Duration;

use recheck_core::limits::BATCH_IDS;

/// Returns the delay before the next pruning batch, after `deleted_count` rows were deleted from a
/// store with the given `retention`.
///
/// After a large batch more rows are probably due, so the delay is only long enough to let other
/// queries run. Otherwise it is a quarter of `retention`, between 100 ms and one minute.
pub fn compute_prune_interval(deleted_count: usize, retention: Duration) -> Duration {
    if deleted_count >= BATCH_IDS / 2 {
        Duration::from_millis(10)
    } else {
        (retention / 4).clamp(Duration::from_millis(100), Duration::from_mins(1))
    }
}
