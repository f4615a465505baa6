//! Derives a message's delivery status from the ledger and from its source.

use std::{collections::BTreeMap, time::Duration};

use recheck_core::{MessageId, settings::TopicSettings};

use super::{EntryState, LedgerEntry, PairState, Timestamp, timeline::build_timeline};
use crate::model::{ConsumerStatus, DeliveryState, format_duration};

/// The tolerated skew between the source's clock and the ledger's. Beyond it, a message with a
/// pruned entry is reported as unaccounted.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);
const TIME_FORMAT: &str = "%FT%TZ";

/// A consistent, read-only snapshot of a pair's state and of selected entries.
pub(crate) struct LedgerSnapshot {
    pub(crate) pair_state: PairState,
    pub(crate) now: Timestamp,
    pub(crate) entries: BTreeMap<MessageId, LedgerEntry>,
}

/// The result of looking up a message in its source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceStatus {
    /// `created_at` is `None` if the source does not provide it.
    Committed {
        created_at: Option<Timestamp>,
    },
    Delayed {
        created_at: Option<Timestamp>,
        deliver_at: Timestamp,
    },
    NotAMessage,
    Absent,
    Unreachable,
}

impl SourceStatus {
    pub(crate) fn get_created_at(self) -> Option<Timestamp> {
        match self {
            Self::Committed { created_at } | Self::Delayed { created_at, .. } => created_at,
            Self::NotAMessage | Self::Absent | Self::Unreachable => None,
        }
    }
}

impl LedgerSnapshot {
    pub(crate) fn get_delivery_state(
        &self,
        id: &MessageId,
        source: SourceStatus,
        topic: &TopicSettings,
    ) -> DeliveryState {
        if let Some(entry) = self.entries.get(id) {
            return self.classify_entry(entry, topic);
        }
        match source {
            SourceStatus::Committed { created_at } => {
                self.classify_missing_entry(created_at.unwrap_or(self.now), topic)
            }
            SourceStatus::Delayed { .. } => DeliveryState::Delayed,
            SourceStatus::NotAMessage => DeliveryState::NotAMessage,
            SourceStatus::Absent => DeliveryState::NeverCommitted,
            SourceStatus::Unreachable => DeliveryState::Unknown,
        }
    }

    pub(crate) fn get_consumer_status(
        &self,
        id: &MessageId,
        source: SourceStatus,
        topic: &TopicSettings,
    ) -> ConsumerStatus {
        let state = self.get_delivery_state(id, source, topic);
        let entry = self.entries.get(id);
        let history = entry.map(|entry| entry.history.clone()).unwrap_or_default();
        ConsumerStatus {
            state,
            summary: self.format_summary(state, entry, source),
            reason: entry.and_then(|entry| entry.reason),
            attempts: history.attempt_count,
            redelivered: history.redelivery_count,
            error: Some(history.last_error).filter(|error| !error.is_empty()),
            timeline: build_timeline(entry, source.get_created_at(), self.now),
        }
    }

    fn classify_entry(&self, entry: &LedgerEntry, topic: &TopicSettings) -> DeliveryState {
        // A sweep creates entries even for messages that are too recent to be overdue.
        let is_recent = || {
            entry.history.events.is_empty()
                && entry.state_time > self.now
                && entry.pending_since > Some(self.now - topic.recheck_after)
        };
        match entry.state {
            EntryState::Confirmed => DeliveryState::Confirmed,
            EntryState::Parked => DeliveryState::Parked,
            EntryState::Closed => DeliveryState::Closed,
            EntryState::Unanswered if is_recent() => DeliveryState::OnItsWay,
            _ => DeliveryState::Pending,
        }
    }

    /// Classifies a committed message that has no entry, given that the sweep creates an entry for
    /// every message that the pair must receive.
    fn classify_missing_entry(
        &self,
        created_at: Timestamp,
        topic: &TopicSettings,
    ) -> DeliveryState {
        let sweep = &self.pair_state.sweep;
        let is_swept = sweep.complete_to > Some(created_at);
        let clock_skew = MAX_CLOCK_SKEW.min(topic.history / 2);
        let may_be_pruned =
            self.pair_state.pruned_to.is_some_and(|pruned_to| created_at <= pruned_to + clock_skew);
        if is_swept && sweep.known_since > Some(created_at) {
            DeliveryState::Earlier
        } else if is_swept && may_be_pruned {
            DeliveryState::Pruned
        } else if self.now < created_at + topic.recheck_after + topic.sweep_every {
            DeliveryState::OnItsWay
        } else {
            DeliveryState::Unaccounted
        }
    }

    fn format_summary(
        &self,
        state: DeliveryState,
        entry: Option<&LedgerEntry>,
        source: SourceStatus,
    ) -> String {
        match (state, entry, source) {
            (DeliveryState::Pending, Some(entry), _) => self.format_pending_summary(entry),
            (_, Some(LedgerEntry { reason: Some(reason), .. }), _) => {
                reason.get_description().to_owned()
            }
            (_, None, SourceStatus::Delayed { deliver_at, .. }) => {
                format!("It is committed, and delayed until {}.", deliver_at.format(TIME_FORMAT))
            }
            (DeliveryState::NeverCommitted, ..)
                if let Some(pruned_to) = self.pair_state.pruned_to =>
            {
                format!(
                    "{} A message that was settled before {} and pruned from its source has the \
                     same status.",
                    self.describe_state(state),
                    pruned_to.format(TIME_FORMAT)
                )
            }
            _ => self.describe_state(state).to_owned(),
        }
    }

    fn describe_state(&self, state: DeliveryState) -> &'static str {
        match state {
            DeliveryState::Confirmed => "The consumer has committed it.",
            DeliveryState::Pruned if self.pair_state.counts.closed == 0 => {
                "It was confirmed, and its entry has since been pruned."
            }
            DeliveryState::Pruned => {
                "It was confirmed or closed, and its entry has since been pruned."
            }
            DeliveryState::Earlier => {
                "It was written before the pair was added, or settled before this ledger was created."
            }
            DeliveryState::OnItsWay => "It is committed, and not yet due for a re-check.",
            DeliveryState::Unaccounted => {
                "It is committed, and the ledger has no entry for it. A sweep or a relay may be lagging."
            }
            DeliveryState::NotAMessage => {
                "The row exists, and is not a message: it was written while there were no triggers, \
                 it does not match `where`, or its message has been settled and pruned."
            }
            DeliveryState::NeverCommitted => "Neither the source nor the ledger has it.",
            _ => "The ledger has no entry for it, and the source is unreachable.",
        }
    }

    fn format_pending_summary(&self, entry: &LedgerEntry) -> String {
        let summary = match entry.state {
            _ if self.pair_state.is_paused => "Its pair is paused.",
            EntryState::Held => {
                "The consumer holds it until the previous message of its key is processed."
            }
            EntryState::Retrying if entry.state_time > self.now => {
                let delay = format_duration((entry.state_time - self.now).as_seconds_f64());
                return format!("It has failed, and will be retried in {delay}.");
            }
            EntryState::Retrying => "It is due to be redelivered.",
            _ => {
                "It is not confirmed yet. It will be redelivered if a running consumer drains the \
                 queue without receiving it."
            }
        };
        summary.to_owned()
    }
}
