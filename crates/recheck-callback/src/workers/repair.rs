//! Performs the actions of one pair's [`RepairMachine`].

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use recheck_core::settings::PairSettings;
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use recheck_transport::{
    PauseFlags, QueueMonitor, TopologyManager,
    drain::{DrainAction, QueueSample},
};

use super::{WorkerError, active_pairs::ActivePairs, marker_sender::MarkerSender};
use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    producer_client::{ProducerCallError, ProducerClient},
    state::{RedeliveryRequest, RedeliveryResult, RepairAction, RepairEvent, RepairMachine},
};

pub(super) struct RepairWorker {
    pub(super) settings: Arc<PairSettings>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) producer: Arc<dyn ProducerClient>,
    pub(super) queue_monitor: Arc<dyn QueueMonitor>,
    pub(super) topology: Arc<dyn TopologyManager>,
    pub(super) pause_flags: Arc<dyn PauseFlags>,
    pub(super) marker_sender: MarkerSender,
    pub(super) active_pairs: ActivePairs,
}

impl RepairWorker {
    /// A pass in progress is not cancelled by `shutdown`, because a redelivery whose result is not
    /// recorded would be repeated.
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        let pair = &self.settings.pair;
        let mut supervisor = RetrySupervisor::new("repairing", pair);
        while !shutdown.is_requested()
            && shutdown
                .run_until_shutdown(self.active_pairs.wait_until_active(pair))
                .await
                .is_some()
        {
            match self.run_pass().await {
                Ok(delay) => {
                    supervisor.record_success();
                    shutdown.sleep_until_shutdown(delay).await;
                }
                Err(error) => supervisor.record_failure_and_wait(&error, &shutdown).await,
            }
        }
    }

    /// Returns the delay before the next pass.
    async fn run_pass(&self) -> Result<Duration, WorkerError> {
        let mut machine = RepairMachine::new(&self.settings);
        let mut event = RepairEvent::PassStarted;
        loop {
            match self.perform_action(machine.handle_event(event)).await? {
                ControlFlow::Continue(next_event) => event = next_event,
                ControlFlow::Break(delay) => return Ok(delay),
            }
        }
    }

    async fn perform_action(
        &self,
        action: RepairAction,
    ) -> Result<ControlFlow<Duration, RepairEvent>, WorkerError> {
        let pair = &self.settings.pair;
        Ok(ControlFlow::Continue(match action {
            RepairAction::LoadSummary => {
                RepairEvent::SummaryLoaded(self.ledger.load_pair_summary(pair).await?.map(Box::new))
            }
            RepairAction::SetPauseFlag { is_paused } => {
                self.pause_flags.set_paused(pair, is_paused).await?;
                RepairEvent::PauseFlagUpdated
            }
            RepairAction::SampleQueue => {
                RepairEvent::QueueSampled(self.topology.restore_pair_queue(&self.settings).await?)
            }
            RepairAction::ApplySample(sample) => {
                RepairEvent::SampleApplied(self.apply_sample(sample).await?)
            }
            RepairAction::SendMarker(marker) => {
                self.marker_sender.send_marker(pair, marker).await?;
                RepairEvent::MarkerSent
            }
            RepairAction::LeaseDueEntries => {
                RepairEvent::EntriesLeased(self.lease_due_entries().await?)
            }
            RepairAction::RequestRedelivery(requests) => RepairEvent::ProducerResponded(
                self.producer.redeliver_messages(pair, &requests).await,
            ),
            RepairAction::RecordResults { results, error } => {
                self.record_results(&results, error.as_ref()).await?;
                RepairEvent::ResultsRecorded
            }
            RepairAction::EndPass(result) => return Ok(ControlFlow::Break(result?)),
        }))
    }

    async fn apply_sample(&self, sample: QueueSample) -> Result<Option<DrainAction>, LedgerError> {
        let pair = &self.settings.pair;
        let detector = self.queue_monitor.get_drain_detector(pair);
        self.ledger
            .update_pair(pair, EntrySelection::None, |changes| {
                changes.apply_queue_sample(sample, &self.settings, detector)
            })
            .await
    }

    async fn lease_due_entries(&self) -> Result<Vec<RedeliveryRequest>, LedgerError> {
        self.ledger
            .update_pair(&self.settings.pair, EntrySelection::Redeliverable, |changes| {
                changes.lease_due_entries(self.ledger.get_replica_id(), &self.settings)
            })
            .await
    }

    async fn record_results(
        &self,
        results: &[RedeliveryResult],
        error: Option<&ProducerCallError>,
    ) -> Result<(), LedgerError> {
        let ids = results.iter().map(|result| &result.request.id).collect();
        self.ledger
            .update_pair(&self.settings.pair, EntrySelection::Ids(ids), |changes| {
                changes.apply_redelivery_results(
                    self.ledger.get_replica_id(),
                    results,
                    &self.settings,
                );
                changes.set_producer_error(error);
            })
            .await
    }
}
