//! Detects that everything published before some time has left a pair's queue.
//!
//! An unconfirmed message may be lost, or may only be waiting in a backlog. It is known to be lost
//! once the queue has drained past its publication and consumers have not reported it. How to
//! prove that depends on the broker, so each transport supplies a [`DrainDetector`]: a state
//! machine with no I/O and no clock. The ledger stores its [`DrainState`] and reads only the result.

mod queue_depth;
#[cfg(test)]
mod tests;

use chrono::{DateTime, Utc};
use recheck_core::settings::PairSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::queue_depth::QueueDepthDetector;
use crate::QueueStats;

/// A marker that no detector sends. The callback service uses it to learn that it has read all
/// earlier reports.
pub const SYNC_MARKER: u64 = 1;

/// One pair's persistent detection state. Detection proceeds in numbered rounds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainState {
    /// The result: every message published before this time has left the queue, and all reports
    /// about it have been read.
    #[serde(rename = "evidence")]
    pub drained_before: Option<DateTime<Utc>>,
    /// The number of the current round. A sample or a marker from another round is ignored.
    #[serde(rename = "serial")]
    pub round_number: u64,
    /// The progress of the current round, which only the detector interprets. Empty means idle.
    #[serde(flatten)]
    pub round_progress: Map<String, Value>,
}

impl DrainState {
    /// Ends the current round without a result, and invalidates its samples and markers in flight.
    pub fn cancel_round(&mut self) {
        self.round_number += 1;
        self.round_progress.clear();
    }
}

/// A sample of a pair's queue, with the ledger state that was read just before it.
#[derive(Debug, Clone, Copy)]
pub struct QueueSample {
    /// What the broker reported.
    pub stats: QueueStats,
    /// [`DrainState::round_number`] before the sample was taken.
    pub round_number: u64,
    /// The ledger's time before the sample was taken.
    pub sampled_after: DateTime<Utc>,
    /// The due time of the oldest unanswered message. A round that began earlier cannot prove
    /// anything about it.
    pub earliest_due: DateTime<Utc>,
}

/// An input of a [`DrainDetector`].
#[derive(Debug, Clone, Copy)]
pub enum DrainEvent<'a> {
    /// The queue was sampled, because a message is overdue.
    Sampled {
        /// The sample.
        sample: QueueSample,
        /// The pair's settings.
        pair: &'a PairSettings,
    },
    /// Consumers reported that they settled deliveries. The unit is that of
    /// [`QueueStats::ready_count`]: broker deliveries, not message ids.
    DeliveriesSettled {
        /// The number of deliveries.
        count: u64,
    },
    /// A marker was read from the report queue, after every report that preceded it.
    MarkerReceived(u64),
}

/// An output of a [`DrainDetector`], to perform after the new state has been committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainAction {
    /// Send a report of the pair whose `marker` field has this value.
    SendMarker(u64),
}

/// A broker's way of proving that a queue has drained.
pub trait DrainDetector: Send + Sync {
    /// Applies `event` to `state` at the ledger's time `now`. Only [`DrainEvent::Sampled`] can
    /// produce an action.
    fn handle_event(
        &self,
        state: &mut DrainState,
        event: DrainEvent<'_>,
        now: DateTime<Utc>,
    ) -> Option<DrainAction>;
}
