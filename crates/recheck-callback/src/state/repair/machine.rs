//! The control flow of one pair's repair loop.
//!
//! Each action is one interaction with the ledger, the broker or the producer, and the driver
//! returns its result as the next event. If the ledger or the broker fails, the driver abandons the
//! pass and later sends [`RepairEvent::PassStarted`] again. That is safe after any action, as is a
//! crash, because everything that must persist is in the ledger.

use std::{mem, time::Duration};

use recheck_core::settings::PairSettings;
use recheck_transport::{
    QueueStats,
    drain::{DrainAction, QueueSample},
};

use super::{RedeliveryRequest, RedeliveryResult};
use crate::state::{PairSummary, ProducerCallError, Timestamp};

/// Returns the delay between two repair passes of a pair that has nothing to redeliver.
pub(crate) fn compute_poll_interval(settings: &PairSettings) -> Duration {
    let shortest_period = settings.get_heartbeat_interval().min(settings.retry.backoff);
    shortest_period.max(Duration::from_millis(100)) / 2
}

#[derive(Debug)]
pub(crate) enum RepairEvent {
    /// Valid in any phase. It discards the previous pass.
    PassStarted,
    /// The summary is `None` if the ledger does not have the pair.
    SummaryLoaded(Option<Box<PairSummary>>),
    PauseFlagUpdated,
    QueueSampled(QueueStats),
    SampleApplied(Option<DrainAction>),
    MarkerSent,
    EntriesLeased(Vec<RedeliveryRequest>),
    ProducerResponded(Result<Vec<RedeliveryResult>, ProducerCallError>),
    ResultsRecorded,
}

#[derive(Debug)]
pub(crate) enum RepairAction {
    LoadSummary,
    /// Set or clear the pair's pause flag on the broker.
    SetPauseFlag {
        is_paused: bool,
    },
    /// Restore the pair's queue if it is missing, then read its statistics.
    SampleQueue,
    /// Run `apply_queue_sample` in a ledger transaction.
    ApplySample(QueueSample),
    /// Send this marker through the report queue.
    SendMarker(u64),
    /// Run `lease_due_entries` on a batch of redeliverable entries.
    LeaseDueEntries,
    /// Call the producer. After a crash here, the entries stay due and the lease expires.
    RequestRedelivery(Vec<RedeliveryRequest>),
    /// Run `apply_redelivery_results` and `set_producer_error` in one ledger transaction.
    RecordResults {
        results: Vec<RedeliveryResult>,
        error: Option<ProducerCallError>,
    },
    /// The pass is over. `Ok` holds the delay before the next pass.
    EndPass(Result<Duration, ProducerCallError>),
}

#[derive(Debug)]
pub(crate) struct RepairMachine {
    poll_interval: Duration,
    phase: Phase,
    /// Whether the summary of the current pass showed a redeliverable entry.
    has_redeliverable: bool,
}

/// The action whose result is awaited, with the data that later actions need.
#[derive(Debug, Default)]
enum Phase {
    #[default]
    Idle,
    LoadingSummary,
    SettingPauseFlag,
    SamplingQueue {
        round_number: u64,
        sampled_after: Timestamp,
        earliest_due: Timestamp,
    },
    ClearingPauseFlag(QueueSample),
    ApplyingSample,
    SendingMarker,
    LeasingEntries,
    AwaitingProducer,
    RecordingResults {
        pass_result: Result<Duration, ProducerCallError>,
    },
}

impl RepairMachine {
    pub(crate) fn new(settings: &PairSettings) -> Self {
        let poll_interval = compute_poll_interval(settings);
        Self { poll_interval, phase: Phase::Idle, has_redeliverable: false }
    }

    /// Returns the next action.
    ///
    /// # Panics
    ///
    /// If `event` is neither [`RepairEvent::PassStarted`] nor the result of the previous action.
    pub(crate) fn handle_event(&mut self, event: RepairEvent) -> RepairAction {
        use RepairEvent as Event;
        match (mem::take(&mut self.phase), event) {
            (_, Event::PassStarted) => {
                self.enter_phase(Phase::LoadingSummary, RepairAction::LoadSummary)
            }
            (Phase::LoadingSummary, Event::SummaryLoaded(Some(summary))) => {
                self.handle_summary(&summary)
            }
            (Phase::LoadingSummary, Event::SummaryLoaded(None))
            | (Phase::SettingPauseFlag, Event::PauseFlagUpdated) => self.end_idle_pass(),
            (
                Phase::SamplingQueue { round_number, sampled_after, earliest_due },
                Event::QueueSampled(stats),
            ) => {
                self.handle_sample(QueueSample { stats, round_number, sampled_after, earliest_due })
            }
            (Phase::ClearingPauseFlag(sample), Event::PauseFlagUpdated) => {
                self.enter_phase(Phase::ApplyingSample, RepairAction::ApplySample(sample))
            }
            (
                Phase::ApplyingSample,
                Event::SampleApplied(Some(DrainAction::SendMarker(marker))),
            ) => self.enter_phase(Phase::SendingMarker, RepairAction::SendMarker(marker)),
            (Phase::ApplyingSample, Event::SampleApplied(None))
            | (Phase::SendingMarker, Event::MarkerSent) => self.start_redelivery(),
            (Phase::LeasingEntries, Event::EntriesLeased(requests)) if requests.is_empty() => {
                self.end_idle_pass()
            }
            (Phase::LeasingEntries, Event::EntriesLeased(requests)) => {
                self.enter_phase(Phase::AwaitingProducer, RepairAction::RequestRedelivery(requests))
            }
            (Phase::AwaitingProducer, Event::ProducerResponded(response)) => {
                self.handle_response(response)
            }
            (Phase::RecordingResults { pass_result }, Event::ResultsRecorded) => {
                RepairAction::EndPass(pass_result)
            }
            (phase, event) => unreachable!("repair event {event:?} is invalid in phase {phase:?}"),
        }
    }

    fn handle_summary(&mut self, summary: &PairSummary) -> RepairAction {
        if summary.pair_state.is_paused {
            // The flag is lost with the broker's data, so it is set again in every pass.
            let action = RepairAction::SetPauseFlag { is_paused: true };
            return self.enter_phase(Phase::SettingPauseFlag, action);
        }
        self.has_redeliverable = summary.has_redeliverable();
        let Some(earliest_due) = summary.get_earliest_overdue_time() else {
            return self.start_redelivery();
        };
        let round_number = summary.pair_state.drain.round_number;
        let phase = Phase::SamplingQueue { round_number, sampled_after: summary.now, earliest_due };
        self.enter_phase(phase, RepairAction::SampleQueue)
    }

    fn handle_sample(&mut self, sample: QueueSample) -> RepairAction {
        if sample.stats.consumer_count == 0 {
            // The consumers may be blocked by a stale flag, after a failed resume or a lost ledger.
            let action = RepairAction::SetPauseFlag { is_paused: false };
            self.enter_phase(Phase::ClearingPauseFlag(sample), action)
        } else {
            self.enter_phase(Phase::ApplyingSample, RepairAction::ApplySample(sample))
        }
    }

    fn start_redelivery(&mut self) -> RepairAction {
        if self.has_redeliverable {
            self.enter_phase(Phase::LeasingEntries, RepairAction::LeaseDueEntries)
        } else {
            self.end_idle_pass()
        }
    }

    /// A failed call is recorded too, to release the lease and to store the finding.
    fn handle_response(
        &mut self,
        response: Result<Vec<RedeliveryResult>, ProducerCallError>,
    ) -> RepairAction {
        let pass_result = match &response {
            Ok(results) if results.is_empty() => Ok(self.poll_interval),
            // Another batch may be due already.
            Ok(_) => Ok(Duration::ZERO),
            Err(error) => Err(error.clone()),
        };
        let action = match response {
            Ok(results) => RepairAction::RecordResults { results, error: None },
            Err(error) => RepairAction::RecordResults { results: Vec::new(), error: Some(error) },
        };
        self.enter_phase(Phase::RecordingResults { pass_result }, action)
    }

    fn end_idle_pass(&self) -> RepairAction {
        RepairAction::EndPass(Ok(self.poll_interval))
    }

    fn enter_phase(&mut self, phase: Phase, action: RepairAction) -> RepairAction {
        self.phase = phase;
        action
    }
}
