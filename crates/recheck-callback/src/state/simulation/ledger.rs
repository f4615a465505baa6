//! A synchronous ledger for one pair. It selects entries as the SQL does, and asserts invariants on
//! every transaction.

use std::collections::BTreeMap;

use recheck_core::MessageId;

use crate::state::{
    EntryState, LedgerEntry, PairChangeSet, PairState, PairSummary, Settlement, Timestamp,
};

/// Small, so that most runs need several batches.
const BATCH_SIZE: usize = 4;

#[derive(Default)]
pub(super) struct SimulatedLedger {
    pub(super) pair_state: PairState,
    pub(super) entries: BTreeMap<MessageId, LedgerEntry>,
}

impl SimulatedLedger {
    /// Runs a transaction on the entries of `ids`, and asserts that it reverts no confirmation.
    pub(super) fn update_pair<'a, T>(
        &mut self,
        now: Timestamp,
        ids: impl IntoIterator<Item = &'a MessageId>,
        modify: impl FnOnce(&mut PairChangeSet) -> T,
    ) -> T {
        let is_confirmed = |changes: &PairChangeSet, id: &MessageId| {
            changes.get_state(id) == Some(EntryState::Confirmed)
        };
        self.update_pair_allowing_rewind(now, ids, |changes| {
            let mut confirmed_ids = changes.list_ids();
            confirmed_ids.retain(|id| is_confirmed(changes, id));
            let output = modify(changes);
            assert!(
                confirmed_ids.iter().all(|id| is_confirmed(changes, id)),
                "a confirmation was reverted: {changes:?}"
            );
            output
        })
    }

    /// Runs a transaction that may revert confirmations, which only a rewind does.
    pub(super) fn update_pair_allowing_rewind<'a, T>(
        &mut self,
        now: Timestamp,
        ids: impl IntoIterator<Item = &'a MessageId>,
        modify: impl FnOnce(&mut PairChangeSet) -> T,
    ) -> T {
        let entries =
            ids.into_iter().filter_map(|id| Some((id.clone(), self.entries.get(id)?.clone())));
        let pair_state = std::mem::take(&mut self.pair_state);
        let mut changes = PairChangeSet::new(pair_state, now, entries.collect());
        let output = modify(&mut changes);
        for (id, entry) in changes.iter_changed_entries() {
            let previous = self.entries.insert(id.clone(), entry.clone());
            let previous_count = previous.map_or(0, |previous| previous.history.attempt_count);
            assert!(
                previous_count <= entry.history.attempt_count,
                "attempt_count of {id} decreased from {previous_count}: {entry:?}"
            );
        }
        self.pair_state = changes.pair_state;
        output
    }

    pub(super) fn list_ids(&self, predicate: impl Fn(&LedgerEntry) -> bool) -> Vec<MessageId> {
        let matches = self.entries.iter().filter(|(_, entry)| predicate(entry));
        matches.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn list_redeliverable_ids(&self, now: Timestamp) -> Vec<MessageId> {
        let batches = self.pair_state.get_redelivery_cutoffs(now).flat_map(|cutoff| {
            let mut ids = self.list_ids(|entry| {
                entry.state == cutoff.state && entry.state_time <= cutoff.latest_due_time
            });
            ids.sort_by_key(|id| self.entries[id].state_time);
            ids.into_iter().take(BATCH_SIZE)
        });
        batches.collect()
    }

    pub(super) fn load_summary(&self, now: Timestamp) -> PairSummary {
        let mut earliest_due_times = BTreeMap::new();
        for entry in self.entries.values().filter(|entry| entry.state.is_pending()) {
            let due_time = earliest_due_times.entry(entry.state).or_insert(entry.state_time);
            *due_time = entry.state_time.min(*due_time);
        }
        PairSummary { pair_state: self.pair_state.clone(), now, earliest_due_times }
    }

    pub(super) fn load_settlement(&self) -> Option<Settlement> {
        let cursor =
            self.pair_state.sweep.cursor.clone().filter(|_| self.pair_state.can_settle())?;
        let ids =
            self.list_ids(|entry| entry.state.is_pending() || entry.state == EntryState::Parked);
        Some(Settlement { cursor, exception_ids: ids.iter().map(ToString::to_string).collect() })
    }
}
