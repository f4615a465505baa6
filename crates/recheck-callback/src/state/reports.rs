//! Applies consumers' reports to the ledger.

use std::time::Duration;

use recheck_core::{MessageId, Reason, sanitize_error_text, settings::PairSettings};
use recheck_transport::drain::{DrainDetector, DrainEvent};

use super::{
    EntryState, FindingSource, LedgerEntry, PairChangeSet, Timestamp, repair::compute_retry_delay,
};
use crate::model::TimelineStep;

/// One item of a report.
#[derive(Debug, Clone)]
pub(crate) enum ReportEvent {
    Confirmed(MessageId),
    Failed(MessageId, FailureReport),
    /// A heartbeat: a consumer has received the message and has not finished processing it.
    InFlight(MessageId),
    /// A consumer has stored the message until `predecessor_id` is processed.
    Held {
        id: MessageId,
        predecessor_id: MessageId,
        created_at: Timestamp,
    },
    /// The number of the report's confirmations that were for duplicates.
    Duplicates(u32),
    /// The total commit-to-commit latency of the report's other confirmations.
    Latency {
        message_count: u64,
        total_ms: u64,
    },
    /// A consumer has had the pair in its configuration since this time.
    ConsumerStarted(Timestamp),
    /// A consumer has paused because of this error.
    ConsumerPaused(String),
    /// A marker that a callback replica sent through the report queue.
    DrainMarker(u64),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FailureReport {
    /// The number of the failed attempt, if the consumer reports it.
    pub(crate) attempt: Option<u32>,
    pub(crate) error: String,
    /// Set if the message must not be retried.
    pub(crate) reason: Option<Reason>,
    /// The consumer's lower bound on the delay before the next attempt.
    pub(crate) min_retry_delay: Duration,
}

impl ReportEvent {
    /// Returns the id of the entry that must be loaded to apply this event.
    pub(crate) fn get_message_id(&self) -> Option<&MessageId> {
        match self {
            Self::Confirmed(id)
            | Self::Failed(id, _)
            | Self::InFlight(id)
            | Self::Held { id, .. } => Some(id),
            Self::Duplicates(_)
            | Self::Latency { .. }
            | Self::ConsumerStarted(_)
            | Self::ConsumerPaused(_)
            | Self::DrainMarker(_) => None,
        }
    }

    /// Whether the event shows that one delivery has left the pair's queue.
    fn is_settled_delivery(&self) -> bool {
        matches!(self, Self::Confirmed(_) | Self::Failed(..) | Self::Held { .. })
    }
}

impl PairChangeSet {
    /// Applies `events` in order, to the entries and to the drain state.
    ///
    /// `settings` is `None` for a pair that is not in this replica's configuration.
    pub(crate) fn apply_report_events(
        &mut self,
        events: &[ReportEvent],
        settings: Option<&PairSettings>,
        detector: &dyn DrainDetector,
    ) {
        // The detector parses its state on every call, so it gets one count for each run of events.
        // A run ends at a marker, which determines whether the deliveries after it count.
        for run in events.split_inclusive(|event| matches!(event, ReportEvent::DrainMarker(_))) {
            for event in run {
                self.apply_report_event(event, settings);
            }
            let drain = &mut self.pair_state.drain;
            let count = run.iter().filter(|event| event.is_settled_delivery()).count() as u64;
            if count > 0 {
                detector.handle_event(drain, DrainEvent::DeliveriesSettled { count }, self.now);
            }
            if let Some(ReportEvent::DrainMarker(marker)) = run.last() {
                detector.handle_event(drain, DrainEvent::MarkerReceived(*marker), self.now);
            }
        }
    }

    /// Applies `event` to everything except the drain state.
    pub(crate) fn apply_report_event(
        &mut self,
        event: &ReportEvent,
        settings: Option<&PairSettings>,
    ) {
        let pair_state = &mut self.pair_state;
        match event {
            ReportEvent::Confirmed(id) => self.record_confirmation(id),
            ReportEvent::Failed(id, failure) => self.record_failure(id, failure, settings),
            ReportEvent::InFlight(id) => self.record_heartbeat(id, settings),
            ReportEvent::Held { id, predecessor_id, created_at } => {
                self.record_held_message(id, predecessor_id, *created_at);
            }
            ReportEvent::Duplicates(count) => pair_state.counts.duplicates += u64::from(*count),
            ReportEvent::Latency { message_count, total_ms } => {
                pair_state.counts.timed += message_count;
                pair_state.counts.delay_ms = pair_state.counts.delay_ms.wrapping_add(*total_ms);
            }
            ReportEvent::ConsumerStarted(time) => pair_state.sweep.lower_known_since(*time),
            ReportEvent::ConsumerPaused(error) => {
                let finding = format!("a consumer paused: {}", sanitize_error_text(error));
                pair_state.findings.set(FindingSource::Consumer, vec![finding]);
            }
            ReportEvent::DrainMarker(_) => pair_state.sweep.has_read_earlier_reports = true,
        }
    }

    /// A confirmation overrides every other state, however late it arrives.
    fn record_confirmation(&mut self, id: &MessageId) {
        self.pair_state.findings.set(FindingSource::Consumer, Vec::new());
        if self.get_state(id) != Some(EntryState::Confirmed) {
            self.set_state(id, EntryState::Confirmed, self.now).history.unanswered = None;
        }
    }

    fn record_failure(
        &mut self,
        id: &MessageId,
        failure: &FailureReport,
        settings: Option<&PairSettings>,
    ) {
        let last_attempt = self.get_entry(id).map_or(0, |entry| entry.history.attempt_count);
        let attempt = failure.attempt.unwrap_or(last_attempt.saturating_add(1));
        // Several duplicates of one attempt may fail, and a report may be delivered twice.
        if attempt <= last_attempt || !self.get_state(id).is_none_or(EntryState::is_pending) {
            return;
        }
        if let Some(reason) = failure.reason.filter(|reason| reason.is_closing()) {
            return self.park_or_close(id, reason, "");
        }
        let now = self.now;
        let error = sanitize_error_text(&failure.error);
        let history = &mut self.set_state(id, EntryState::Retrying, now).history;
        history.attempt_count = attempt;
        history.unanswered = None;
        history.append_event(now, TimelineStep::Failed, attempt, &error);
        history.last_error = error;
        let failure_count = history.count_attempts_since_replay();

        if self.pair_state.is_retired {
            self.park_or_close(id, Reason::Retired, "");
        } else if let Some(reason) = failure.reason {
            self.park_or_close(id, reason, "");
        } else if let Some(settings) = settings {
            if failure_count >= settings.retry.max_attempts {
                self.park_or_close(id, Reason::Exhausted, "");
            } else {
                let delay = compute_retry_delay(&settings.retry, id, failure_count);
                self.set_state(id, EntryState::Retrying, now + delay.max(failure.min_retry_delay));
            }
        }
    }

    fn record_held_message(
        &mut self,
        id: &MessageId,
        predecessor_id: &MessageId,
        created_at: Timestamp,
    ) {
        // The report may overtake the result of its redelivery, so `Retrying` is accepted. It must
        // not undo the backoff of a later failure, or a decision to ignore the predecessor.
        let can_hold = |entry: &LedgerEntry| {
            let is_backing_off = entry.state == EntryState::Retrying && entry.state_time > self.now;
            entry.state.is_pending() && !is_backing_off && !entry.history.ignore_predecessor
        };
        if !self.pair_state.is_retired && self.get_entry(id).is_none_or(can_hold) {
            let entry = self.set_state(id, EntryState::Held, self.now);
            entry.pending_since = Some(created_at);
            entry.history.predecessor_id = Some(predecessor_id.clone());
            entry.history.unanswered = None;
        }
    }

    /// Postpones an unanswered entry's due time past the start of any drain round in progress, and
    /// refreshes a held entry's `state_time` so that it does not become stale.
    fn record_heartbeat(&mut self, id: &MessageId, settings: Option<&PairSettings>) {
        let Some(entry) = self.get_entry(id) else { return };
        let Some(settings) = settings else { return };
        let recheck_after = settings.topic.recheck_after;
        match entry.state {
            EntryState::Unanswered if entry.state_time <= self.now => {
                self.set_state(id, EntryState::Unanswered, self.now + recheck_after);
            }
            EntryState::Held if entry.state_time + recheck_after / 4 <= self.now => {
                self.set_state(id, EntryState::Held, self.now);
            }
            _ => {}
        }
    }
}
