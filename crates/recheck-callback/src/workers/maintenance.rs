//! Prunes old ledger entries, and replays parked messages according to `replay_after`.

use std::{sync::Arc, time::Duration};

use recheck_core::{Pair, Reason, Settings, config::TopicConfig};
use recheck_runtime::{RetrySupervisor, ShutdownSignal, compute_prune_interval};

use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    model::MessageFilter,
    state::{EntryState, PairChangeSet, PairSummary},
};

/// The reasons for which another attempt can succeed. `Crashed` is excluded: a message that kills
/// the consumer's process is replayed only by an operator.
const REPLAYABLE_REASONS: [Reason; 4] =
    [Reason::Exhausted, Reason::Permanent, Reason::Unanswered, Reason::DeadLettered];

pub(super) struct MaintenanceWorker {
    pub(super) settings: Arc<Settings>,
    pub(super) ledger: Arc<dyn Ledger>,
}

impl MaintenanceWorker {
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("tending", "ledger")
            .run_periodically(shutdown, || self.run_pass())
            .await;
    }

    /// Processes one batch for each pair, and returns the delay before the next pass.
    async fn run_pass(&self) -> Result<Duration, LedgerError> {
        let mut delay = compute_prune_interval(0, TopicConfig::default().history);
        for (pair, summary) in self.ledger.list_pair_summaries().await? {
            let pair_settings = self.settings.pairs.get(&pair);
            // Another replica may have an unconfigured pair with a longer `history`.
            if pair_settings.is_some() || summary.pair_state.is_retired {
                let history = self.settings.get_history_retention(&pair.topic);
                let pruned_count = self.ledger.prune_entries(&pair, history).await?;
                delay = delay.min(compute_prune_interval(pruned_count, history));
            }
            if let Some(replay_after) = pair_settings.and_then(|settings| settings.replay_after) {
                let replayed_count =
                    self.replay_parked_entries(&pair, &summary, replay_after).await?;
                delay = delay.min(compute_prune_interval(replayed_count, replay_after));
            }
        }
        Ok(delay)
    }

    /// For each of [`REPLAYABLE_REASONS`], replays one batch of the entries that have been parked
    /// for `replay_after`. Returns their number.
    async fn replay_parked_entries(
        &self,
        pair: &Pair,
        summary: &PairSummary,
        replay_after: Duration,
    ) -> Result<usize, LedgerError> {
        if summary.pair_state.counts.parked == 0 || summary.pair_state.is_paused {
            return Ok(0);
        }
        let mut replayed_count = 0;
        for reason in REPLAYABLE_REASONS {
            let until = Some(summary.now - replay_after);
            let filter = MessageFilter { reason: Some(reason), until, ..MessageFilter::default() };
            let selection = EntrySelection::InState(EntryState::Parked, &filter);
            replayed_count +=
                self.ledger.update_pair(pair, selection, PairChangeSet::replay_entries).await?;
        }
        Ok(replayed_count)
    }
}
