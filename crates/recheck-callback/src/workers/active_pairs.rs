//! Polls the ledger once for all pairs, so that the workers of an idle pair make no queries.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use recheck_core::{Pair, Settings};
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use tokio::sync::watch;

use crate::{
    ledger::{Ledger, LedgerError},
    state::compute_poll_interval,
};

/// The pairs that had repair or order work at the last scan. Clones share the set.
#[derive(Clone, Default)]
pub(super) struct ActivePairs {
    sender: watch::Sender<BTreeSet<Pair>>,
}

impl ActivePairs {
    pub(super) async fn wait_until_active(&self, pair: &Pair) {
        // This cannot fail, because `self` keeps the channel open.
        self.sender.subscribe().wait_for(|pairs| pairs.contains(pair)).await.ok();
    }

    fn replace_pairs(&self, pairs: BTreeSet<Pair>) {
        self.sender.send_if_modified(|current| std::mem::replace(current, pairs) != *current);
    }
}

pub(super) struct ActivePairScanner {
    ledger: Arc<dyn Ledger>,
    active_pairs: ActivePairs,
    configured_pairs: BTreeSet<Pair>,
    poll_interval: Duration,
}

impl ActivePairScanner {
    pub(super) fn new(
        settings: &Settings,
        ledger: Arc<dyn Ledger>,
        active_pairs: ActivePairs,
    ) -> Self {
        let poll_intervals = settings.pairs.values().map(|pair| compute_poll_interval(pair));
        Self {
            ledger,
            active_pairs,
            configured_pairs: settings.pairs.keys().cloned().collect(),
            poll_interval: poll_intervals.min().unwrap_or(Duration::MAX),
        }
    }

    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("scanning", "ledger")
            .run_periodically(shutdown, || self.scan_active_pairs())
            .await;
    }

    async fn scan_active_pairs(&self) -> Result<Duration, LedgerError> {
        match self.ledger.list_active_pairs().await {
            Ok(pairs) => {
                self.active_pairs.replace_pairs(pairs);
                Ok(self.poll_interval)
            }
            Err(error) => {
                // One undecodable pair state fails the scan. Have each pair poll for itself, so
                // that the other pairs are still repaired.
                self.active_pairs.replace_pairs(self.configured_pairs.clone());
                Err(error)
            }
        }
    }
}
