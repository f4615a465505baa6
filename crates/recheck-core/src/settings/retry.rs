//! The retry policy of a pair.

use std::time::Duration;

use crate::config::PairConfig;

/// The number of attempts for a message, and the delays between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RetryPolicy {
    /// Explicit delays between attempts. If empty, the delay is exponential.
    pub schedule: Vec<Duration>,
    /// The number of failed attempts after which a message is parked. With a `schedule`, it is one
    /// more than the number of delays.
    pub max_attempts: u32,
    /// The delay after the first failure. With a `schedule`, it is the first entry.
    pub backoff: Duration,
    /// The upper bound of the exponential delay.
    pub max_backoff: Duration,
    /// The time after which a message is parked if no consumer reports on its redeliveries.
    pub unanswered_after: Duration,
}

impl RetryPolicy {
    pub(super) fn from_config(config: &PairConfig) -> Self {
        Self {
            schedule: config.schedule.clone(),
            max_attempts: match config.schedule.len() {
                0 => config.max_attempts,
                delay_count => delay_count as u32 + 1,
            },
            backoff: config.schedule.first().copied().unwrap_or(config.backoff),
            max_backoff: config.max_backoff,
            unanswered_after: config.unanswered_after,
        }
    }

    /// Returns the delay before the next attempt after `failure_count` failures, without jitter.
    pub fn compute_delay(&self, failure_count: u32) -> Duration {
        let index = failure_count.saturating_sub(1);
        let scheduled_delay = self.schedule.get(index as usize).copied();
        scheduled_delay.unwrap_or_else(|| compute_backoff(self.backoff, index, self.max_backoff))
    }
}

/// Doubles `initial` `doubling_count` times, up to the larger of `max` and `initial`.
pub fn compute_backoff(initial: Duration, doubling_count: u32, max: Duration) -> Duration {
    initial.saturating_mul(1 << doubling_count.min(30)).min(max.max(initial))
}
