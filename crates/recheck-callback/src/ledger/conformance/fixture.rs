//! Creates an empty ledger, and applies reports to it.

use std::{ops::Range, sync::Arc};

use recheck_core::{Config, MessageId, Pair, Reason, Settings, settings::PairSettings};
use recheck_runtime::Clock;
use recheck_testkit::{Engine, TempDirectory, create_shared_database};

use crate::{
    ledger::{EntrySelection, Ledger, MemoryLedger, open_ledger},
    model::PairCounts,
    state::{
        DiscoveredMessage, FailureReport, PairChangeSet, PairSummary, ReportEvent, Timestamp,
        fixtures::{create_pair_settings, create_timestamp},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backend {
    Sqlite,
    Postgres,
    Memory,
}

pub(super) struct LedgerFixture {
    pub(super) backend: Backend,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) pair: Pair,
    pub(super) pair_settings: PairSettings,
    pub(super) settings: Settings,
    _directory: TempDirectory,
}

impl LedgerFixture {
    pub(super) async fn new(backend: Backend) -> Self {
        let directory = TempDirectory::new().unwrap();
        let mut config = Config::new("amqp://unused");
        config.base_directory = directory.get_path().to_owned();
        if backend == Backend::Postgres {
            config.callback.ledger = Some(create_shared_database(Engine::Postgres).await.into());
        }
        let settings = config.resolve().unwrap();
        let ledger = match backend {
            Backend::Memory => Arc::new(MemoryLedger::new(Clock::system())),
            Backend::Sqlite | Backend::Postgres => open_ledger(&settings).unwrap(),
        };
        ledger.migrate_schema().await.unwrap();
        let pair_settings = create_pair_settings();
        let pair = pair_settings.pair.clone();
        Self { backend, ledger, pair, pair_settings, settings, _directory: directory }
    }

    /// Simulates a restart of the service. The in-memory ledger is only migrated again.
    pub(super) async fn reopen_ledger(mut self) -> Self {
        if self.backend != Backend::Memory {
            drop(self.ledger);
            self.ledger = open_ledger(&self.settings).unwrap();
        }
        self.ledger.migrate_schema().await.unwrap();
        self
    }

    pub(super) async fn update_pair<T: Send>(
        &self,
        selection: EntrySelection<'_>,
        apply_changes: impl FnOnce(&mut PairChangeSet) -> T + Send,
    ) -> T {
        self.ledger.update_pair(&self.pair, selection, apply_changes).await.unwrap()
    }

    /// Applies `events` to `pair`, at `time` or else at the ledger's time.
    pub(super) async fn apply_events(
        &self,
        pair: &Pair,
        time: Option<Timestamp>,
        events: &[ReportEvent],
    ) {
        let ids = events.iter().filter_map(ReportEvent::get_message_id).collect();
        let update = self.ledger.update_pair(pair, EntrySelection::Ids(ids), |change_set| {
            change_set.now = time.unwrap_or(change_set.now);
            for event in events {
                change_set.apply_report_event(event, Some(&self.pair_settings));
            }
        });
        update.await.unwrap();
    }

    pub(super) async fn confirm_messages(&self, ids: &[MessageId]) {
        let events: Vec<_> = ids.iter().cloned().map(ReportEvent::Confirmed).collect();
        self.apply_events(&self.pair, None, &events).await;
    }

    /// Reports a failure of each id. Without a `reason`, the messages are retried.
    pub(super) async fn fail_messages(&self, ids: &[MessageId], reason: Option<Reason>) {
        self.apply_events(&self.pair, None, &create_failures(ids, reason, "\0'\"\\é")).await;
    }

    /// Reports that the message `id`, created at `created_seconds`, waits for `predecessor_id`.
    pub(super) async fn hold_message(&self, id: u32, predecessor_id: u32, created_seconds: u64) {
        let event = ReportEvent::Held {
            id: create_id(id),
            predecessor_id: create_id(predecessor_id),
            created_at: create_timestamp(created_seconds),
        };
        self.apply_events(&self.pair, None, &[event]).await;
    }

    pub(super) async fn discover_messages(&self, ids: &[MessageId]) {
        let messages: Vec<_> =
            ids.iter().map(|id| DiscoveredMessage::new(id.clone(), None)).collect();
        self.update_pair(EntrySelection::Ids(ids.iter().collect()), |change_set| {
            change_set.record_discovered_messages(&messages, &self.pair_settings);
        })
        .await;
    }

    pub(super) async fn load_summary(&self) -> PairSummary {
        self.ledger.load_pair_summary(&self.pair).await.unwrap().unwrap()
    }

    pub(super) async fn load_counts(&self) -> PairCounts {
        self.load_summary().await.pair_state.counts
    }
}

pub(super) fn create_id(id: impl ToString) -> MessageId {
    id.to_string().parse().unwrap()
}

pub(super) fn create_ids(numbers: Range<u32>) -> Vec<MessageId> {
    numbers.map(create_id).collect()
}

/// Returns a pair that sorts after the fixture's pair.
pub(super) fn create_second_pair() -> Pair {
    Pair::parse("t", "d").unwrap()
}

pub(super) fn create_failures(
    ids: &[MessageId],
    reason: Option<Reason>,
    error: &str,
) -> Vec<ReportEvent> {
    let failure = FailureReport { error: error.to_owned(), reason, ..FailureReport::default() };
    ids.iter().map(|id| ReportEvent::Failed(id.clone(), failure.clone())).collect()
}
