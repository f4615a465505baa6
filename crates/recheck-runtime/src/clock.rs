//! A wall clock that tests can advance.

use chrono::{DateTime, Utc};
use tokio::time::Instant;

/// A source of wall-clock time. The default is the system clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock(TimeSource);

#[derive(Debug, Clone, Copy, Default)]
enum TimeSource {
    #[default]
    System,
    Simulated {
        start_time: DateTime<Utc>,
        start_instant: Instant,
    },
}

impl Clock {
    /// Creates a clock that reads the operating system's time.
    pub fn system() -> Self {
        Self(TimeSource::System)
    }

    /// Creates a clock that starts at `start_time` and advances with [`tokio::time::Instant`], so
    /// that timestamps stay consistent with timers when Tokio's clock is paused.
    pub fn simulated(start_time: DateTime<Utc>) -> Self {
        Self(TimeSource::Simulated { start_time, start_instant: Instant::now() })
    }

    /// Returns the current time.
    pub fn now(&self) -> DateTime<Utc> {
        match self.0 {
            TimeSource::System => Utc::now(),
            TimeSource::Simulated { start_time, start_instant } => {
                start_time + start_instant.elapsed()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn simulated_clock_follows_tokio_time() {
        let clock = Clock::simulated(DateTime::UNIX_EPOCH);
        assert_eq!(clock.now(), DateTime::UNIX_EPOCH);
        tokio::time::sleep(Duration::from_hours(1)).await;
        assert_eq!(clock.now().timestamp(), 3600);
    }
}
