//! The ledger transactions of a repair pass.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use recheck_core::{
    MessageId, Reason,
    config::Mode,
    settings::{PairSettings, RetryPolicy, compute_backoff},
};
use recheck_proto::Outcome;
use recheck_transport::drain::{DrainAction, DrainDetector, DrainEvent, QueueSample};

use crate::{
    model::TimelineStep,
    state::{
        EntryState, FindingSource, LedgerEntry, PairChangeSet, ProducerCallError, Timestamp,
        history::UnansweredRedeliveries,
    },
};

/// Exceeds the timeout of a call to the producer, so the lease cannot expire during the call.
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// An input of the stored cause id. Rewording it splits the existing cause group on an upgrade.
const UNANSWERED_ERROR: &str = "every redelivery left the queue, and no consumer reported on it";

/// A request to the producer to publish one message again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RedeliveryRequest {
    pub(crate) id: MessageId,
    pub(crate) attempt: u32,
    pub(crate) ignore_predecessor: bool,
    pub(crate) is_discarded: bool,
    /// The time of the re-check that found no confirmation, or `None` for a retry of a failure.
    pub(crate) rechecked_at: Option<Timestamp>,
    pub(crate) prepared_at_micros: i64,
}

/// The producer's response to one [`RedeliveryRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RedeliveryResult {
    pub(crate) request: RedeliveryRequest,
    pub(crate) outcome: Outcome,
    pub(crate) detail: String,
}

impl RedeliveryRequest {
    fn new(id: MessageId, entry: &LedgerEntry) -> Self {
        Self {
            id,
            attempt: entry.history.attempt_count.saturating_add(1),
            ignore_predecessor: entry.history.ignore_predecessor,
            is_discarded: entry.history.is_discarded,
            rechecked_at: (entry.state == EntryState::Unanswered).then_some(entry.state_time),
            prepared_at_micros: entry.history.prepared_at_micros,
        }
    }

    /// Whether `entry` still awaits the result of this request. The consumer's report on the
    /// redelivered message may overtake the producer's response.
    fn is_current_for(&self, entry: &LedgerEntry) -> bool {
        matches!(entry.state, EntryState::Unanswered | EntryState::Retrying)
            && entry.history.attempt_count < self.attempt
            && entry.history.prepared_at_micros == self.prepared_at_micros
    }
}

impl PairChangeSet {
    /// Passes `sample` to `detector`. The returned action must be performed after the commit.
    pub(crate) fn apply_queue_sample(
        &mut self,
        sample: QueueSample,
        settings: &PairSettings,
        detector: &dyn DrainDetector,
    ) -> Option<DrainAction> {
        let event = DrainEvent::Sampled { sample, pair: settings };
        detector.handle_event(&mut self.pair_state.drain, event, self.now)
    }

    /// Parks the loaded entries that have reached a limit, and returns a request for each other
    /// one. All loaded entries must be redeliverable.
    ///
    /// If the result is not empty, `replica_id` holds the redelivery lease.
    pub(crate) fn lease_due_entries(
        &mut self,
        replica_id: &str,
        settings: &PairSettings,
    ) -> Vec<RedeliveryRequest> {
        if !self.pair_state.redelivery_lease.try_acquire(replica_id, LEASE_DURATION, self.now) {
            return Vec::new();
        }
        let mut requests = Vec::new();
        for id in self.list_ids() {
            let Some(entry) = self.get_entry(&id) else { continue };
            match get_park_reason(entry, settings, self.now) {
                None => requests.push(RedeliveryRequest::new(id, entry)),
                Some(Reason::Unanswered) => {
                    self.park_or_close(&id, Reason::Unanswered, UNANSWERED_ERROR);
                }
                Some(Reason::Observed) => {
                    self.pair_state.counts.would_redeliver += 1;
                    self.park_or_close(&id, Reason::Observed, "");
                }
                Some(reason) => self.park_or_close(&id, reason, ""),
            }
        }
        if requests.is_empty() {
            self.pair_state.redelivery_lease.try_release(replica_id);
        }
        requests
    }

    /// Applies `results` and releases the lease. An entry without a result stays due.
    pub(crate) fn apply_redelivery_results(
        &mut self,
        replica_id: &str,
        results: &[RedeliveryResult],
        settings: &PairSettings,
    ) {
        let lease_expiry = self.pair_state.redelivery_lease.try_release(replica_id);
        let requested_at = lease_expiry.map_or(self.now, |expires_at| expires_at - LEASE_DURATION);
        for result in results {
            if result.outcome == Outcome::Sent {
                self.record_redelivery(&result.request, requested_at);
            }
            if let Some(entry) = self.get_entry(&result.request.id)
                && result.request.is_current_for(entry)
            {
                self.apply_redelivery_outcome(result, entry.state, settings);
            }
        }
    }

    /// Stores the error of the last call to the producer as a finding, or clears that finding.
    pub(crate) fn set_producer_error(&mut self, error: Option<&ProducerCallError>) {
        let findings = error.map(ToString::to_string).into_iter().collect();
        self.pair_state.findings.set(FindingSource::Producer, findings);
    }

    fn apply_redelivery_outcome(
        &mut self,
        result: &RedeliveryResult,
        state: EntryState,
        settings: &PairSettings,
    ) {
        let id = &result.request.id;
        match result.outcome {
            Outcome::Sent => self.schedule_recheck(id, state, settings),
            Outcome::NotKnownYet => self.schedule_recheck(id, EntryState::Unanswered, settings),
            Outcome::Refused => {
                // The queue is full. Other unanswered entries must wait until it drains again.
                self.pair_state.drain.drained_before = None;
                self.set_state(id, state, self.now + settings.topic.recheck_after);
            }
            Outcome::RolledBack => self.park_or_close(id, Reason::RolledBack, ""),
            outcome => {
                if let Some(reason) = outcome.to_reason() {
                    self.park_or_close(id, reason, &result.detail);
                }
            }
        }
    }

    fn record_redelivery(&mut self, request: &RedeliveryRequest, requested_at: Timestamp) {
        self.pair_state.counts.redelivered += 1;
        let Some(history) = self.get_history_mut(&request.id) else { return };
        history.redelivery_count += 1;
        if let Some(rechecked_at) = request.rechecked_at {
            history.append_event(rechecked_at, TimelineStep::Rechecked, 0, "");
        }
        history.append_event(requested_at, TimelineStep::Redelivered, request.attempt, "");
    }

    /// Makes the entry unanswered, with a delay that doubles with each unanswered redelivery.
    fn schedule_recheck(
        &mut self,
        id: &MessageId,
        previous_state: EntryState,
        settings: &PairSettings,
    ) {
        let previous = self
            .get_entry(id)
            .and_then(|entry| entry.history.unanswered)
            .unwrap_or(UnansweredRedeliveries { count: 0, first_sent_at: self.now });
        let delay = compute_backoff(
            settings.topic.recheck_after,
            previous.count,
            settings.retry.max_backoff,
        );
        let entry = self.set_state(id, EntryState::Unanswered, self.now + delay);
        entry.history.unanswered = (previous_state == EntryState::Unanswered)
            .then_some(UnansweredRedeliveries { count: previous.count + 1, ..previous });
    }
}

/// Returns the delay after failure number `failure_count` of message `id`.
///
/// Up to 20% of deterministic jitter is added, to spread out the retries of a burst of failures.
pub(in crate::state) fn compute_retry_delay(
    policy: &RetryPolicy,
    id: &MessageId,
    failure_count: u32,
) -> Duration {
    let delay = policy.compute_delay(failure_count);
    let mut hasher = DefaultHasher::new();
    (id, failure_count).hash(&mut hasher);
    delay + delay / 5000 * (hasher.finish() % 1000) as u32
}

/// Returns the reason to park a due `entry` instead of redelivering it, if there is one.
fn get_park_reason(entry: &LedgerEntry, settings: &PairSettings, now: Timestamp) -> Option<Reason> {
    let history = &entry.history;
    let policy = &settings.retry;
    let has_reached_unanswered_limit = history.unanswered.is_some_and(|unanswered| {
        unanswered.count >= policy.max_attempts
            && now >= unanswered.first_sent_at + policy.unanswered_after
    });
    let is_unpublished_half_message =
        history.prepared_at_micros != 0 && history.redelivery_count == 0;
    if history.count_attempts_since_replay() >= policy.max_attempts {
        Some(Reason::Exhausted)
    } else if settings.mode == Mode::Observe {
        Some(Reason::Observed)
    } else if !has_reached_unanswered_limit {
        None
    } else if is_unpublished_half_message {
        Some(Reason::Undecided)
    } else {
        Some(Reason::Unanswered)
    }
}
