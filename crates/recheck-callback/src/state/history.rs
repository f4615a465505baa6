//! An entry's retry state and event history, stored as JSON in `recheck_ledger.story`.

use recheck_core::MessageId;
use serde::{Deserialize, Serialize};

use super::Timestamp;
use crate::model::TimelineStep;

const MAX_EVENT_COUNT: usize = 24;
const MAX_DETAIL_BYTES: usize = 300;

/// Most messages are confirmed on the first attempt, so default values are not serialized.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeliveryHistory {
    /// The number of the last failed attempt. It never decreases.
    #[serde(rename = "attempts", skip_serializing_if = "is_default")]
    pub(crate) attempt_count: u32,
    /// The value of `attempt_count` at the last replay.
    #[serde(rename = "forgiven", skip_serializing_if = "is_default")]
    pub(crate) attempts_before_replay: u32,
    #[serde(rename = "copies", skip_serializing_if = "is_default")]
    pub(crate) redelivery_count: u32,
    #[serde(rename = "unanswered", skip_serializing_if = "is_default")]
    pub(crate) unanswered: Option<UnansweredRedeliveries>,
    #[serde(rename = "error", skip_serializing_if = "is_default")]
    pub(crate) last_error: String,
    /// The message that a held entry waits for.
    #[serde(rename = "after", skip_serializing_if = "is_default")]
    pub(crate) predecessor_id: Option<MessageId>,
    /// Whether the consumer must process redeliveries without waiting for the predecessor.
    #[serde(rename = "unchained", skip_serializing_if = "is_default")]
    pub(crate) ignore_predecessor: bool,
    /// Whether the consumer must close redeliveries in key order without running the handler.
    #[serde(rename = "discarded", skip_serializing_if = "is_default")]
    pub(crate) is_discarded: bool,
    /// When a half message was last prepared, on its producer's clock. 0 for other messages.
    #[serde(rename = "prepared", skip_serializing_if = "is_default")]
    pub(crate) prepared_at_micros: i64,
    /// The last [`MAX_EVENT_COUNT`] events that cannot be derived from the current state.
    #[serde(rename = "notes", skip_serializing_if = "is_default")]
    pub(crate) events: Vec<HistoryEvent>,
}

/// Consecutive redeliveries on which no consumer reported. Stored as `[count, first_sent_at]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u32, Timestamp)", into = "(u32, Timestamp)")]
pub(crate) struct UnansweredRedeliveries {
    pub(crate) count: u32,
    pub(crate) first_sent_at: Timestamp,
}

/// One event of a [`DeliveryHistory`]. Stored as an array of its fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredHistoryEvent", into = "StoredHistoryEvent")]
pub(crate) struct HistoryEvent {
    pub(crate) time_millis: i64,
    pub(crate) step: TimelineStep,
    /// The attempt that the event belongs to, or 0.
    pub(crate) attempt: u32,
    /// Empty for a failure whose error equals that of the next failure, to save space.
    pub(crate) detail: String,
}

type StoredHistoryEvent = (i64, TimelineStep, u32, String);

impl DeliveryHistory {
    /// Returns the number of failed attempts that count against `max_attempts`.
    pub(super) fn count_attempts_since_replay(&self) -> u32 {
        self.attempt_count.saturating_sub(self.attempts_before_replay)
    }

    /// Appends an event, and drops the oldest ones beyond [`MAX_EVENT_COUNT`].
    pub(super) fn append_event(
        &mut self,
        time: Timestamp,
        step: TimelineStep,
        attempt: u32,
        detail: &str,
    ) {
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        if step == TimelineStep::Failed
            && let Some(last_failure) = self.events.iter_mut().rfind(|event| event.step == step)
            && last_failure.detail == detail
        {
            last_failure.detail.clear();
        }
        self.events.drain(..(self.events.len() + 1).saturating_sub(MAX_EVENT_COUNT));
        let time_millis = time.timestamp_millis();
        self.events.push(HistoryEvent { time_millis, step, attempt, detail });
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl From<(u32, Timestamp)> for UnansweredRedeliveries {
    fn from((count, first_sent_at): (u32, Timestamp)) -> Self {
        Self { count, first_sent_at }
    }
}

impl From<UnansweredRedeliveries> for (u32, Timestamp) {
    fn from(unanswered: UnansweredRedeliveries) -> Self {
        (unanswered.count, unanswered.first_sent_at)
    }
}

impl From<StoredHistoryEvent> for HistoryEvent {
    fn from((time_millis, step, attempt, detail): StoredHistoryEvent) -> Self {
        Self { time_millis, step, attempt, detail }
    }
}

impl From<HistoryEvent> for StoredHistoryEvent {
    fn from(event: HistoryEvent) -> Self {
        (event.time_millis, event.step, event.attempt, event.detail)
    }
}
