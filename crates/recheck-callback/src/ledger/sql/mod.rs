//! The ledger on PostgreSQL or SQLite.
//!
//! The queries are written once, as methods of [`LedgerTransaction`]. `postgres/` and `sqlite/`
//! hold connection setup and the SQL fragments that differ, and no logic. This file starts each
//! transaction, and adds the timeout and the error context.

mod actions;
mod alerts;
mod dead_letters;
mod dialect;
mod encoding;
mod entries;
mod error;
#[cfg(test)]
mod golden_tests;
mod pairs;
mod parked;
mod postgres;
mod sqlite;
mod transaction;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use async_trait::async_trait;
use recheck_core::{ConfigError, MessageId, Pair, sanitize_error_text};
use recheck_runtime::StartError;
use sqlx::PgPool;
use uuid::Uuid;

pub(super) use self::postgres::SCHEMA as POSTGRES_SCHEMA;
use self::{
    error::{QueryResult, run_ledger_operation},
    sqlite::SqliteDatabase,
    transaction::{Database, LedgerTransaction},
};
use super::{
    AlertSnapshot, EntrySelection, Ledger, LedgerResult,
    selection::{EntryQuery, is_bulk_action},
};
use crate::{
    model::{ActionKind, ActionLogEntry, ActionLogQuery, DeadLetter, MessageFilter, ParkedListing},
    state::{
        AlertState, EntryState, HeldEntrySnapshot, LedgerSnapshot, PairChangeSet, PairSummary,
        Settlement, Timestamp,
    },
};

pub(super) struct SqlLedger {
    database: Database,
    replica_id: String,
    /// Only these pairs have metrics. Any broker client can report on another pair, which would
    /// otherwise make the label cardinality unbounded.
    configured_pairs: BTreeSet<Pair>,
}

impl SqlLedger {
    pub(super) fn from_postgres_pool(pool: PgPool, configured_pairs: BTreeSet<Pair>) -> Self {
        let replica_id = Uuid::new_v4().to_string();
        Self { database: Database::Postgres(pool), replica_id, configured_pairs }
    }

    pub(super) fn open_sqlite_file(
        path: &Path,
        configured_pairs: BTreeSet<Pair>,
    ) -> Result<Self, ConfigError> {
        let database = Database::Sqlite(SqliteDatabase::open(path)?);
        Ok(Self { database, replica_id: sqlite::REPLICA_ID.to_owned(), configured_pairs })
    }

    async fn begin_read(&self) -> QueryResult<LedgerTransaction> {
        self.database.begin_read().await
    }

    async fn begin_write(&self) -> QueryResult<LedgerTransaction> {
        self.database.begin_write().await
    }
}

#[async_trait]
impl Ledger for SqlLedger {
    fn get_replica_id(&self) -> &str {
        &self.replica_id
    }

    async fn migrate_schema(&self) -> Result<(), StartError> {
        self.database.migrate_schema().await
    }

    async fn update_pairs(
        &self,
        selections: BTreeMap<&Pair, EntrySelection<'_>>,
        apply_changes: &mut (dyn for<'a> FnMut(&'a Pair, &'a mut PairChangeSet) + Send),
    ) -> LedgerResult<()> {
        let operation = match selections.keys().next() {
            Some(pair) if selections.len() == 1 => format!("update pair {pair} in the ledger"),
            _ => format!("update {} pairs in the ledger", selections.len()),
        };
        run_ledger_operation(operation, async {
            let mut transaction = self.begin_write().await?;
            let mut updates = transaction.load_for_update(&selections).await?;
            for update in &mut updates {
                apply_changes(&update.row.pair, &mut update.change_set);
            }
            if transaction.save_updates(&updates).await? {
                transaction.commit().await?;
                updates
                    .iter()
                    .filter(|update| self.configured_pairs.contains(&update.row.pair))
                    .for_each(update::PairUpdate::record_metrics);
            }
            Ok(())
        })
        .await
    }

    async fn prune_entries(&self, pair: &Pair, history: Duration) -> LedgerResult<usize> {
        run_ledger_operation(format!("prune the ledger entries of pair {pair}"), async {
            self.begin_write().await?.prune_and_commit(pair, history).await
        })
        .await
    }

    async fn list_active_pairs(&self) -> LedgerResult<BTreeSet<Pair>> {
        let rows = run_ledger_operation("list the active pairs in the ledger", async {
            self.begin_read().await?.list_pair_rows().await
        })
        .await?;
        Ok(rows.into_iter().filter(|row| row.state.is_active()).map(|row| row.pair).collect())
    }

    async fn load_pair_summary(&self, pair: &Pair) -> LedgerResult<Option<PairSummary>> {
        run_ledger_operation(format!("load the state of pair {pair} from the ledger"), async {
            let mut transaction = self.begin_read().await?;
            let Some(row) = transaction.load_pair_row(pair).await? else { return Ok(None) };
            transaction.summarize_pair(row).await.map(Some)
        })
        .await
    }

    async fn list_pair_summaries(&self) -> LedgerResult<BTreeMap<Pair, PairSummary>> {
        run_ledger_operation("load the state of all pairs from the ledger", async {
            let mut transaction = self.begin_read().await?;
            let mut summaries = BTreeMap::new();
            for row in transaction.list_pair_rows().await? {
                summaries.insert(row.pair.clone(), transaction.summarize_pair(row).await?);
            }
            Ok(summaries)
        })
        .await
    }

    async fn load_settlement(&self, pair: &Pair) -> LedgerResult<Option<Settlement>> {
        let operation = format!("load the pending and parked ids of pair {pair} from the ledger");
        run_ledger_operation(operation, async {
            self.begin_read().await?.load_settlement(pair).await
        })
        .await
    }

    async fn load_oldest_pending_time(&self, pair: &Pair) -> LedgerResult<Option<Timestamp>> {
        let operation = format!("load the oldest pending ledger entry of pair {pair}");
        run_ledger_operation(operation, async {
            self.begin_read().await?.load_oldest_pending_time(pair).await
        })
        .await
    }

    async fn load_held_chains(&self, pair: &Pair) -> LedgerResult<Option<HeldEntrySnapshot>> {
        run_ledger_operation(format!("load the held ledger entries of pair {pair}"), async {
            self.begin_read().await?.load_held_chains(pair).await
        })
        .await
    }

    async fn load_snapshot(&self, pair: &Pair, ids: &[&MessageId]) -> LedgerResult<LedgerSnapshot> {
        run_ledger_operation(format!("load {} ledger entries of pair {pair}", ids.len()), async {
            self.begin_read().await?.load_snapshot(pair, ids).await
        })
        .await
    }

    async fn list_version_ids(&self, pair: &Pair, key: &str) -> LedgerResult<Vec<MessageId>> {
        let operation = format!("list the versions of key {key:?} of pair {pair} in the ledger");
        run_ledger_operation(operation, async {
            self.begin_read().await?.list_version_ids(pair, key).await
        })
        .await
    }

    async fn count_entries(
        &self,
        pair: &Pair,
        state: EntryState,
        filter: &MessageFilter,
    ) -> LedgerResult<u64> {
        run_ledger_operation(format!("count the ledger entries of pair {pair}"), async {
            let mut transaction = self.begin_read().await?;
            let Some(row) = transaction.load_pair_row(pair).await? else { return Ok(0) };
            transaction.count_entries(row.number, &EntryQuery::new(state, filter.clone())).await
        })
        .await
    }

    async fn list_parked_messages(&self, filter: &MessageFilter) -> LedgerResult<ParkedListing> {
        run_ledger_operation("list the parked messages in the ledger", async {
            self.begin_read().await?.list_parked_messages(filter).await
        })
        .await
    }

    async fn load_alert_state(&self) -> LedgerResult<AlertSnapshot> {
        run_ledger_operation("load the alert state from the ledger", async {
            self.begin_read().await?.load_alert_state().await
        })
        .await
    }

    async fn modify_alert_state(
        &self,
        apply_changes: &mut (dyn for<'a> FnMut(&'a mut AlertState, Timestamp) + Send),
    ) -> LedgerResult<()> {
        run_ledger_operation("update the alert state in the ledger", async {
            let mut transaction = self.begin_write().await?;
            let snapshot = transaction.lock_alert_state().await?;
            let mut alert_state = snapshot.state.clone();
            apply_changes(&mut alert_state, snapshot.now);
            if alert_state != snapshot.state {
                transaction.save_alert_state(&alert_state).await?;
                transaction.commit().await?;
            }
            Ok(())
        })
        .await
    }

    async fn begin_action(
        &self,
        caller: &str,
        kind: ActionKind,
        target: &str,
    ) -> LedgerResult<i64> {
        run_ledger_operation(format!("insert a {kind} action into the action log"), async {
            let mut transaction = self.begin_write().await?;
            if is_bulk_action(kind)
                && let Some(number) = transaction.find_recent_action(caller, kind, target).await?
            {
                return Ok(number);
            }
            let number = transaction.insert_action(caller, kind, target).await?;
            transaction.commit().await?;
            tracing::info!(by = ?caller, action = %kind, ?target, "operator action");
            Ok(number)
        })
        .await
    }

    async fn record_action_changes(
        &self,
        action_number: i64,
        changed_count: u64,
    ) -> LedgerResult<()> {
        run_ledger_operation(format!("update action {action_number} in the action log"), async {
            let mut transaction = self.begin_write().await?;
            transaction.record_action_changes(action_number, changed_count).await?;
            transaction.commit().await
        })
        .await
    }

    async fn list_actions(&self, query: ActionLogQuery) -> LedgerResult<Vec<ActionLogEntry>> {
        run_ledger_operation("load the action log from the ledger", async {
            self.begin_read().await?.list_actions(query).await
        })
        .await
    }

    async fn insert_dead_letter(&self, queue: &str, error: &str, body: &[u8]) -> LedgerResult<()> {
        let queue = sanitize_error_text(queue);
        let error = sanitize_error_text(error);
        let operation = format!("insert a dead letter from queue {queue:?} into the ledger");
        run_ledger_operation(operation, async {
            let mut transaction = self.begin_write().await?;
            transaction.insert_dead_letter(&queue, &error, body).await?;
            transaction.commit().await
        })
        .await?;
        tracing::warn!(?queue, ?error, "failed to parse a delivery; stored it as a dead letter");
        Ok(())
    }

    async fn count_dead_letters(&self) -> LedgerResult<u64> {
        run_ledger_operation("count the dead letters in the ledger", async {
            self.begin_read().await?.count_dead_letters().await
        })
        .await
    }

    async fn list_dead_letters(&self, limit: usize) -> LedgerResult<Vec<DeadLetter>> {
        run_ledger_operation("list the dead letters in the ledger", async {
            self.begin_read().await?.list_dead_letters(limit).await
        })
        .await
    }

    async fn load_dead_letter_body(&self, number: i64) -> LedgerResult<Option<Vec<u8>>> {
        run_ledger_operation(format!("load dead letter {number} from the ledger"), async {
            self.begin_read().await?.load_dead_letter_body(number).await
        })
        .await
    }

    async fn delete_dead_letter(&self, number: i64) -> LedgerResult<bool> {
        run_ledger_operation(format!("delete dead letter {number} from the ledger"), async {
            let mut transaction = self.begin_write().await?;
            let was_deleted = transaction.delete_dead_letter(number).await?;
            transaction.commit().await?;
            Ok(was_deleted)
        })
        .await
    }
}
