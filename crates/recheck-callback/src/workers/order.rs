//! Releases those held messages of one pair that the consumer will not release by itself.

use std::{sync::Arc, time::Duration};

use recheck_core::{limits::BATCH_IDS, settings::PairSettings};
use recheck_runtime::{RetrySupervisor, ShutdownSignal};

use super::active_pairs::ActivePairs;
use crate::ledger::{EntrySelection, Ledger, LedgerError};

/// Each pass reads every held entry, so the interval between passes grows with their number.
const DELAY_PER_ENTRY: Duration = Duration::from_micros(100);

pub(super) struct OrderWorker {
    pub(super) settings: Arc<PairSettings>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) active_pairs: ActivePairs,
}

impl OrderWorker {
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("ordering", &self.settings.pair)
            .run_periodically(shutdown, || self.run_pass())
            .await;
    }

    /// Returns the delay before the next pass.
    async fn run_pass(&self) -> Result<Duration, LedgerError> {
        let pair = &self.settings.pair;
        self.active_pairs.wait_until_active(pair).await;
        let Some(snapshot) = self.ledger.load_held_chains(pair).await? else {
            return Ok(self.get_poll_interval());
        };
        let plan = snapshot.plan_releases(&self.settings);
        for releases in plan.releases.chunks(BATCH_IDS) {
            let selection =
                EntrySelection::Ids(releases.iter().map(|release| &release.id).collect());
            self.ledger
                .update_pair(pair, selection, |changes| changes.release_held_entries(releases))
                .await?;
        }
        self.ledger
            .update_pair(pair, EntrySelection::None, |changes| changes.record_order_findings(plan))
            .await?;
        let entry_count = u32::try_from(snapshot.entries.len()).unwrap_or(u32::MAX);
        Ok(self.get_poll_interval() + DELAY_PER_ENTRY * entry_count)
    }

    /// An unordered pair has held messages only if ordering was recently disabled, so it polls less
    /// often.
    fn get_poll_interval(&self) -> Duration {
        let topic = &self.settings.topic;
        if topic.ordered { self.settings.get_heartbeat_interval() } else { topic.recheck_after }
    }
}
