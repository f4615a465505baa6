//! Performs the actions of one pair's [`SweepMachine`].

use std::{sync::Arc, time::Duration};

use recheck_core::settings::PairSettings;
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use recheck_transport::drain::SYNC_MARKER;

use super::{WorkerError, marker_sender::MarkerSender};
use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    producer_client::ProducerClient,
    state::{PairChangeSet, SweepAction, SweepEvent, SweepMachine, SweepPage},
};

pub(super) struct SweepWorker {
    pub(super) settings: Arc<PairSettings>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) producer: Arc<dyn ProducerClient>,
    pub(super) marker_sender: MarkerSender,
}

impl SweepWorker {
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("sweeping", &self.settings.pair)
            .run_periodically(shutdown, || self.run_pass())
            .await;
    }

    /// Returns a zero delay, because the next pass itself waits until a sweep is due.
    async fn run_pass(&self) -> Result<Duration, WorkerError> {
        let mut machine = SweepMachine::default();
        let mut next_event = Some(SweepEvent::PassStarted);
        while let Some(event) = next_event {
            next_event = self.perform_action(machine.handle_event(event)).await?;
        }
        Ok(Duration::ZERO)
    }

    /// Returns the action's result, or `None` at the end of the pass.
    async fn perform_action(&self, action: SweepAction) -> Result<Option<SweepEvent>, WorkerError> {
        let pair = &self.settings.pair;
        Ok(Some(match action {
            SweepAction::ClaimSweep => SweepEvent::ClaimAttempted(
                self.update_pair_state(|changes| changes.claim_sweep(&self.settings)).await?,
            ),
            SweepAction::SendSyncMarker => {
                self.marker_sender.send_marker(pair, SYNC_MARKER).await?;
                SweepEvent::MarkerSent
            }
            SweepAction::Sleep(delay) => {
                tokio::time::sleep(delay).await;
                SweepEvent::SleepEnded
            }
            SweepAction::JoinPair { known_since } => {
                SweepEvent::PageReceived(self.producer.join_pair(pair, known_since).await)
            }
            SweepAction::ListPage { cursor } => SweepEvent::PageReceived(
                self.producer.list_messages(&pair.topic, &cursor, None).await,
            ),
            SweepAction::ApplyPage { from_cursor, page } => {
                let has_advanced = self.apply_page(from_cursor.as_deref(), &page).await?;
                SweepEvent::PageApplied { has_advanced }
            }
            SweepAction::LoadSettlement => {
                SweepEvent::SettlementLoaded(self.ledger.load_settlement(pair).await?)
            }
            SweepAction::SettlePair(settlement) => {
                SweepEvent::FindingsReceived(self.producer.settle_pair(pair, settlement).await)
            }
            SweepAction::CheckSource => {
                let result = self.producer.check_source(&pair.topic).await;
                SweepEvent::FindingsReceived(result.map(|check| check.findings))
            }
            SweepAction::RecordError(error) => {
                self.update_pair_state(|changes| changes.set_producer_error(Some(&error))).await?;
                SweepEvent::ErrorRecorded
            }
            SweepAction::FinishSweep { source_findings, is_settled } => {
                self.finish_sweep(&source_findings, is_settled).await?;
                SweepEvent::SweepFinished
            }
            SweepAction::EndPass(result) => return Ok(result.map(|()| None)?),
        }))
    }

    async fn apply_page(
        &self,
        from_cursor: Option<&str>,
        page: &SweepPage,
    ) -> Result<bool, LedgerError> {
        let ids = page.messages.iter().map(|message| &message.id).collect();
        self.ledger
            .update_pair(&self.settings.pair, EntrySelection::Ids(ids), |changes| {
                changes.apply_sweep_page(from_cursor, page, &self.settings)
            })
            .await
    }

    /// Logs `source_findings` only when they change, not after every sweep.
    async fn finish_sweep(
        &self,
        source_findings: &[String],
        is_settled: bool,
    ) -> Result<(), LedgerError> {
        let have_findings_changed = self
            .update_pair_state(|changes| changes.finish_sweep(source_findings, is_settled))
            .await?;
        if have_findings_changed {
            for finding in source_findings {
                tracing::error!(pair = %self.settings.pair, finding, "source finding");
            }
        }
        Ok(())
    }

    async fn update_pair_state<T: Send>(
        &self,
        apply_changes: impl FnOnce(&mut PairChangeSet) -> T + Send,
    ) -> Result<T, LedgerError> {
        self.ledger.update_pair(&self.settings.pair, EntrySelection::None, apply_changes).await
    }
}
