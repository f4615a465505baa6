//! An in-memory ledger for tests. It performs no I/O, so it works under tokio's paused clock.

mod stored_pair;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use chrono::SubsecRound;
use recheck_core::{MessageId, Pair, limits::VERSIONS, sanitize_error_text};
use recheck_runtime::{Clock, StartError};
use recheck_sql::DbError;

use self::stored_pair::StoredPair;
use super::{
    AlertSnapshot, EntrySelection, Ledger, LedgerError, LedgerResult,
    selection::{
        BULK_ACTION_SEARCH_DEPTH, BULK_ACTION_WINDOW_MS, EntryMap, EntryQuery,
        get_action_page_size, is_bulk_action, is_version_of_key, list_chain_roots,
        needs_order_check,
    },
};
use crate::{
    model::{ActionKind, ActionLogEntry, ActionLogQuery, DeadLetter, MessageFilter, ParkedListing},
    state::{
        AlertState, EntryState, HeldEntrySnapshot, LedgerSnapshot, PairChangeSet, PairSummary,
        Settlement, Timestamp,
    },
};

pub(crate) struct MemoryLedger {
    clock: Clock,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    is_unavailable: bool,
    pairs: BTreeMap<Pair, StoredPair>,
    alert_state: AlertState,
    actions: Vec<StoredAction>,
    dead_letters: BTreeMap<i64, StoredDeadLetter>,
    last_dead_letter_number: i64,
}

struct StoredAction {
    entry: ActionLogEntry,
    updated_at: Timestamp,
}

struct StoredDeadLetter {
    metadata: DeadLetter,
    body: Vec<u8>,
}

impl MemoryLedger {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, tables: Mutex::default() }
    }

    /// While `is_unavailable` is true, every operation fails as if the database were unreachable.
    pub(crate) fn set_unavailable(&self, is_unavailable: bool) {
        self.tables.lock().unwrap().is_unavailable = is_unavailable;
    }

    fn lock_tables(&self) -> LedgerResult<MutexGuard<'_, Tables>> {
        let tables = self.tables.lock().unwrap();
        if tables.is_unavailable {
            let error = DbError::new("access the in-memory ledger", sqlx::Error::PoolTimedOut);
            return Err(error.into());
        }
        Ok(tables)
    }

    fn get_time(&self) -> Timestamp {
        self.clock.now().trunc_subsecs(3)
    }

    /// Returns `None` if `pair` does not exist.
    fn read_pair<T>(
        &self,
        pair: &Pair,
        read: impl FnOnce(&StoredPair) -> T,
    ) -> LedgerResult<Option<T>> {
        Ok(self.lock_tables()?.pairs.get(pair).map(read))
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    fn get_replica_id(&self) -> &str {
        "only"
    }

    async fn migrate_schema(&self) -> Result<(), StartError> {
        self.lock_tables().map(drop).map_err(LedgerError::into_start_error)
    }

    async fn update_pairs(
        &self,
        selections: BTreeMap<&Pair, EntrySelection<'_>>,
        apply_changes: &mut (dyn for<'a> FnMut(&'a Pair, &'a mut PairChangeSet) + Send),
    ) -> LedgerResult<()> {
        let mut tables = self.lock_tables()?;
        let mut new_pairs = BTreeMap::new();
        let mut has_changes = false;
        for (pair, selection) in selections {
            let stored_pair = match tables.pairs.get_mut(pair) {
                Some(stored_pair) => stored_pair,
                None => new_pairs.entry(pair.clone()).or_insert_with(|| StoredPair::new(pair)),
            };
            let mut change_set = stored_pair.load_change_set(&selection, self.get_time());
            apply_changes(pair, &mut change_set);
            has_changes |= stored_pair.save_change_set(change_set);
        }
        if has_changes {
            tables.pairs.extend(new_pairs);
        }
        Ok(())
    }

    async fn prune_entries(&self, pair: &Pair, history: Duration) -> LedgerResult<usize> {
        let mut tables = self.lock_tables()?;
        let stored_pair = tables.pairs.get_mut(pair);
        Ok(stored_pair.map_or(0, |stored| stored.prune_entries(history, self.get_time())))
    }

    async fn list_active_pairs(&self) -> LedgerResult<BTreeSet<Pair>> {
        let tables = self.lock_tables()?;
        let active_pairs = tables.pairs.iter().filter(|(_, stored)| stored.state.is_active());
        Ok(active_pairs.map(|(pair, _)| pair.clone()).collect())
    }

    async fn load_pair_summary(&self, pair: &Pair) -> LedgerResult<Option<PairSummary>> {
        self.read_pair(pair, |stored| stored.to_summary(self.get_time()))
    }

    async fn list_pair_summaries(&self) -> LedgerResult<BTreeMap<Pair, PairSummary>> {
        let tables = self.lock_tables()?;
        let now = self.get_time();
        Ok(tables
            .pairs
            .iter()
            .map(|(pair, stored)| (pair.clone(), stored.to_summary(now)))
            .collect())
    }

    async fn load_settlement(&self, pair: &Pair) -> LedgerResult<Option<Settlement>> {
        Ok(self.read_pair(pair, StoredPair::to_settlement)?.flatten())
    }

    async fn load_oldest_pending_time(&self, pair: &Pair) -> LedgerResult<Option<Timestamp>> {
        let oldest_time = self.read_pair(pair, |stored| {
            stored.entries.values().filter_map(|entry| entry.pending_since).min()
        })?;
        Ok(oldest_time.flatten())
    }

    async fn load_held_chains(&self, pair: &Pair) -> LedgerResult<Option<HeldEntrySnapshot>> {
        let tables = self.lock_tables()?;
        let stored_pair = tables.pairs.get(pair).filter(|stored| needs_order_check(&stored.state));
        Ok(stored_pair.map(|stored| {
            let query = EntryQuery::new(EntryState::Held, MessageFilter::default());
            let mut entries = EntryMap::from_iter(stored.query_entries(&query));
            entries.extend(stored.load_entries(&list_chain_roots(&entries)));
            let swept_to = stored.state.sweep.complete_to;
            HeldEntrySnapshot { entries, swept_to, now: self.get_time() }
        }))
    }

    async fn load_snapshot(&self, pair: &Pair, ids: &[&MessageId]) -> LedgerResult<LedgerSnapshot> {
        let snapshot = self.read_pair(pair, |stored| LedgerSnapshot {
            pair_state: stored.state.clone(),
            now: self.get_time(),
            entries: stored.load_entries(ids),
        })?;
        snapshot.ok_or_else(|| LedgerError::UnknownPair(pair.clone()))
    }

    async fn list_version_ids(&self, pair: &Pair, key: &str) -> LedgerResult<Vec<MessageId>> {
        let ids = self.read_pair(pair, |stored| {
            let ids = stored.entries.keys().rev().filter(|id| is_version_of_key(id.as_str(), key));
            ids.take(VERSIONS).cloned().collect()
        })?;
        Ok(ids.unwrap_or_default())
    }

    async fn count_entries(
        &self,
        pair: &Pair,
        state: EntryState,
        filter: &MessageFilter,
    ) -> LedgerResult<u64> {
        let query = EntryQuery::new(state, filter.clone());
        Ok(self.read_pair(pair, |stored| stored.query_entries(&query).len() as u64)?.unwrap_or(0))
    }

    async fn list_parked_messages(&self, filter: &MessageFilter) -> LedgerResult<ParkedListing> {
        let mut listing = ParkedListing::default();
        for (pair, stored_pair) in &self.lock_tables()?.pairs {
            listing.as_of = self.get_time();
            if filter.matches_pair(pair) {
                listing.messages.extend(stored_pair.list_parked_messages(filter));
                listing.causes.extend(stored_pair.list_cause_groups(filter));
            }
        }
        listing.total = listing.messages.len() as u64;
        listing.messages.drain(..filter.skip.unwrap_or(0).min(listing.total) as usize);
        listing.messages.truncate(filter.get_page_size());
        Ok(listing)
    }

    async fn load_alert_state(&self) -> LedgerResult<AlertSnapshot> {
        Ok(AlertSnapshot { state: self.lock_tables()?.alert_state.clone(), now: self.get_time() })
    }

    async fn modify_alert_state(
        &self,
        apply_changes: &mut (dyn for<'a> FnMut(&'a mut AlertState, Timestamp) + Send),
    ) -> LedgerResult<()> {
        apply_changes(&mut self.lock_tables()?.alert_state, self.get_time());
        Ok(())
    }

    async fn begin_action(
        &self,
        caller: &str,
        kind: ActionKind,
        target: &str,
    ) -> LedgerResult<i64> {
        let actions = &mut self.lock_tables()?.actions;
        let now = self.get_time();
        let is_same_action = |StoredAction { entry, updated_at }: &&StoredAction| {
            entry.by == caller
                && entry.action == kind
                && entry.target == target
                && (now - updated_at).num_milliseconds() < BULK_ACTION_WINDOW_MS
        };
        let mut recent_actions = actions.iter().rev().take(BULK_ACTION_SEARCH_DEPTH);
        if is_bulk_action(kind)
            && let Some(action) = recent_actions.find(is_same_action)
        {
            return Ok(action.entry.number);
        }
        let number = actions.len() as i64 + 1;
        let entry = ActionLogEntry {
            number,
            at: now,
            by: caller.to_owned(),
            action: kind,
            target: target.to_owned(),
            changed: 0,
        };
        actions.push(StoredAction { entry, updated_at: now });
        Ok(number)
    }

    async fn record_action_changes(
        &self,
        action_number: i64,
        changed_count: u64,
    ) -> LedgerResult<()> {
        let actions = &mut self.lock_tables()?.actions;
        if let Some(action) = actions.iter_mut().find(|action| action.entry.number == action_number)
        {
            action.entry.changed += changed_count;
            action.updated_at = self.get_time();
        }
        Ok(())
    }

    async fn list_actions(&self, query: ActionLogQuery) -> LedgerResult<Vec<ActionLogEntry>> {
        let tables = self.lock_tables()?;
        let mut entries: Vec<_> =
            tables.actions.iter().map(|action| action.entry.clone()).collect();
        entries.retain(|entry| query.before.is_none_or(|before| entry.number < before));
        entries.sort_by_key(|entry| Reverse(entry.number));
        entries.truncate(get_action_page_size(query) as usize);
        Ok(entries)
    }

    async fn insert_dead_letter(&self, queue: &str, error: &str, body: &[u8]) -> LedgerResult<()> {
        let mut tables = self.lock_tables()?;
        tables.last_dead_letter_number += 1;
        let number = tables.last_dead_letter_number;
        let metadata = DeadLetter {
            number,
            at: self.get_time(),
            queue: sanitize_error_text(queue),
            error: sanitize_error_text(error),
            bytes: body.len() as u64,
        };
        tables.dead_letters.insert(number, StoredDeadLetter { metadata, body: body.to_vec() });
        Ok(())
    }

    async fn count_dead_letters(&self) -> LedgerResult<u64> {
        Ok(self.lock_tables()?.dead_letters.len() as u64)
    }

    async fn list_dead_letters(&self, limit: usize) -> LedgerResult<Vec<DeadLetter>> {
        let tables = self.lock_tables()?;
        let newest_letters = tables.dead_letters.values().rev().take(limit);
        Ok(newest_letters.map(|letter| letter.metadata.clone()).collect())
    }

    async fn load_dead_letter_body(&self, number: i64) -> LedgerResult<Option<Vec<u8>>> {
        Ok(self.lock_tables()?.dead_letters.get(&number).map(|letter| letter.body.clone()))
    }

    async fn delete_dead_letter(&self, number: i64) -> LedgerResult<bool> {
        Ok(self.lock_tables()?.dead_letters.remove(&number).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::fixtures::create_timestamp;

    #[tokio::test(start_paused = true)]
    async fn time_follows_the_paused_clock() {
        let ledger = MemoryLedger::new(Clock::simulated(create_timestamp(0)));
        tokio::time::sleep(Duration::from_hours(1)).await;
        assert_eq!(ledger.load_alert_state().await.unwrap().now, create_timestamp(3600));
    }

    #[tokio::test]
    async fn operations_fail_only_while_unavailable() {
        let ledger = MemoryLedger::new(Clock::system());
        ledger.set_unavailable(true);
        assert!(ledger.count_dead_letters().await.unwrap_err().is_unavailable());
        ledger.set_unavailable(false);
        assert_eq!(ledger.count_dead_letters().await.unwrap(), 0);
    }
}
