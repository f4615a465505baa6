//! Drain detection for a broker that reports how many deliveries a FIFO queue holds.
//!
//! A round samples the queue's depth, counts that many settled deliveries (or sees the queue
//! empty), and waits for the consumers' heartbeats. A marker at each end of the round separates the
//! reports that count from those that do not.

use std::time::Duration;

use chrono::{DateTime, Utc};
use recheck_core::settings::PairSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DrainAction, DrainDetector, DrainEvent, DrainState, QueueSample};
use crate::QueueStats;

/// A marker is lost with the broker's data, so it is sent again after this timeout.
const MARKER_RESEND_TIMEOUT: Duration = Duration::from_secs(3);
/// Added to the wait for heartbeats, for their transit through the broker.
const HEARTBEAT_MARGIN: Duration = Duration::from_millis(100);

/// The [`DrainDetector`] that counts settled deliveries against the queue's depth.
#[derive(Debug, Clone, Copy)]
pub struct QueueDepthDetector;

/// The content of [`DrainState::round_progress`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Round {
    #[serde(rename = "began")]
    started_at: DateTime<Utc>,
    #[serde(rename = "phase")]
    phase: Phase,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    #[serde(rename = "idle")]
    Idle,
    /// Reports ahead of the start marker may predate the sample, so they are not counted.
    #[serde(rename = "opening")]
    AwaitingStartMarker {
        #[serde(rename = "left")]
        remaining_count: u64,
        #[serde(rename = "sent")]
        sent_at: DateTime<Utc>,
    },
    /// `remaining_count` more deliveries must be settled, unless the queue becomes empty first.
    #[serde(rename = "counting")]
    Counting {
        #[serde(rename = "left")]
        remaining_count: u64,
    },
    /// Consumers have until `deadline` to settle their prefetched deliveries or to report them as
    /// in flight.
    #[serde(rename = "settling")]
    AwaitingHeartbeats {
        #[serde(rename = "until")]
        deadline: DateTime<Utc>,
    },
    /// Those reports are ahead of the end marker.
    #[serde(rename = "closing")]
    AwaitingEndMarker {
        #[serde(rename = "sent")]
        sent_at: DateTime<Utc>,
    },
}

impl DrainDetector for QueueDepthDetector {
    fn handle_event(
        &self,
        state: &mut DrainState,
        event: DrainEvent<'_>,
        now: DateTime<Utc>,
    ) -> Option<DrainAction> {
        // Progress that another detector wrote reads as idle, which only delays the result.
        let loaded = Round::deserialize(&state.round_progress).unwrap_or_default();
        let mut round = loaded;
        let mut action = None;
        match event {
            DrainEvent::Sampled { sample, .. } if sample.round_number != state.round_number => {}
            DrainEvent::Sampled { sample, pair } => {
                action = round.apply_sample(state, sample, pair, now);
            }
            DrainEvent::DeliveriesSettled { count } => round.count_deliveries(count),
            DrainEvent::MarkerReceived(marker) => round.apply_marker(state, marker),
        }
        if round != loaded
            && let Ok(Value::Object(progress)) = serde_json::to_value(round)
        {
            state.round_progress = progress;
        }
        action
    }
}

impl Round {
    fn apply_sample(
        &mut self,
        state: &mut DrainState,
        sample: QueueSample,
        pair: &PairSettings,
        now: DateTime<Utc>,
    ) -> Option<DrainAction> {
        let QueueStats { ready_count, consumer_count } = sample.stats;
        if consumer_count == 0 {
            // The depth is unreliable, and the prefetched deliveries have been requeued.
            self.phase = Phase::Idle;
            return None;
        }
        let max_queued =
            u64::from(ready_count) + u64::from(consumer_count) * u64::from(pair.prefetch);
        let is_obsolete = self.phase == Phase::Idle || self.started_at < sample.earliest_due;
        // After a purge the remaining deliveries would never be reported.
        let was_purged = ready_count > 0
            && matches!(self.phase, Phase::Counting { remaining_count } if max_queued < remaining_count / 2);
        if is_obsolete || was_purged {
            state.round_number += 1;
            self.started_at = sample.sampled_after;
            self.phase = Phase::AwaitingStartMarker {
                remaining_count: max_queued,
                sent_at: DateTime::UNIX_EPOCH,
            };
        }
        let heartbeat_deadline = now + 2 * pair.get_heartbeat_interval() + HEARTBEAT_MARGIN;
        self.advance_phase(state.round_number, ready_count, heartbeat_deadline, now)
            .map(DrainAction::SendMarker)
    }

    /// Returns the marker to send, if the new phase needs one.
    fn advance_phase(
        &mut self,
        round_number: u64,
        ready_count: u32,
        heartbeat_deadline: DateTime<Utc>,
        now: DateTime<Utc>,
    ) -> Option<u64> {
        let is_drained = match self.phase {
            Phase::AwaitingStartMarker { .. } => ready_count == 0,
            Phase::Counting { remaining_count } => ready_count == 0 || remaining_count == 0,
            _ => false,
        };
        match &mut self.phase {
            _ if is_drained => {
                self.phase = Phase::AwaitingHeartbeats { deadline: heartbeat_deadline };
                None
            }
            Phase::AwaitingStartMarker { sent_at, .. }
                if now >= *sent_at + MARKER_RESEND_TIMEOUT =>
            {
                *sent_at = now;
                Some(compute_start_marker(round_number))
            }
            Phase::AwaitingHeartbeats { deadline } if now >= *deadline => {
                self.phase = Phase::AwaitingEndMarker { sent_at: now };
                Some(compute_end_marker(round_number))
            }
            Phase::AwaitingEndMarker { sent_at } if now >= *sent_at + MARKER_RESEND_TIMEOUT => {
                *sent_at = now;
                Some(compute_end_marker(round_number))
            }
            _ => None,
        }
    }

    fn apply_marker(&mut self, state: &mut DrainState, marker: u64) {
        match self.phase {
            Phase::AwaitingStartMarker { remaining_count, .. }
                if marker == compute_start_marker(state.round_number) =>
            {
                self.phase = Phase::Counting { remaining_count };
            }
            Phase::AwaitingEndMarker { .. } if marker == compute_end_marker(state.round_number) => {
                self.phase = Phase::Idle;
                state.drained_before = Some(self.started_at);
            }
            _ => {}
        }
    }

    fn count_deliveries(&mut self, count: u64) {
        if let Phase::Counting { remaining_count } = &mut self.phase {
            *remaining_count = remaining_count.saturating_sub(count);
        }
    }
}

/// Rounds are numbered from 1, so no marker equals [`super::SYNC_MARKER`].
fn compute_start_marker(round_number: u64) -> u64 {
    2 * round_number
}

fn compute_end_marker(round_number: u64) -> u64 {
    2 * round_number + 1
}
