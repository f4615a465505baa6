//! The unit of work of one ledger transaction on one pair.
//!
//! Every state transition goes through [`PairChangeSet::transition_entry`], so the pair's counts
//! always match its entries. The sibling modules add the operations built on it.

use std::collections::{BTreeMap, BTreeSet};

use recheck_core::{MessageId, Reason, sanitize_error_text};

use super::{DeliveryHistory, EntryState, LedgerEntry, PairState, Timestamp};

/// A pair's state and a selection of its entries, with tracking of the modified entries.
#[derive(Debug)]
pub(crate) struct PairChangeSet {
    pub(crate) pair_state: PairState,
    pub(crate) now: Timestamp,
    /// The selected entries. A selected id that is absent here has no entry in the ledger.
    entries: BTreeMap<MessageId, LedgerEntry>,
    changed_ids: BTreeSet<MessageId>,
}

impl PairChangeSet {
    pub(crate) fn new(
        pair_state: PairState,
        now: Timestamp,
        entries: BTreeMap<MessageId, LedgerEntry>,
    ) -> Self {
        Self { pair_state, now, entries, changed_ids: BTreeSet::new() }
    }

    pub(crate) fn get_entry(&self, id: &MessageId) -> Option<&LedgerEntry> {
        self.entries.get(id)
    }

    /// Iterates over the entries that the ledger must write.
    pub(crate) fn iter_changed_entries(&self) -> impl Iterator<Item = (&MessageId, &LedgerEntry)> {
        self.changed_ids.iter().filter_map(|id| self.entries.get_key_value(id))
    }

    pub(super) fn list_ids(&self) -> Vec<MessageId> {
        self.entries.keys().cloned().collect()
    }

    pub(super) fn get_state(&self, id: &MessageId) -> Option<EntryState> {
        self.get_entry(id).map(|entry| entry.state)
    }

    /// Returns the history of an existing entry, and marks the entry as changed.
    pub(super) fn get_history_mut(&mut self, id: &MessageId) -> Option<&mut DeliveryHistory> {
        let entry = self.entries.get_mut(id)?;
        self.changed_ids.insert(id.clone());
        Some(&mut entry.history)
    }

    /// Moves an entry to a pending or confirmed `state`, and creates it if it does not exist.
    pub(super) fn set_state(
        &mut self,
        id: &MessageId,
        state: EntryState,
        state_time: Timestamp,
    ) -> &mut LedgerEntry {
        self.transition_entry(id, state, state_time, None)
    }

    /// Parks or closes an entry, depending on `reason`. An empty `error` keeps the last error.
    pub(super) fn park_or_close(&mut self, id: &MessageId, reason: Reason, error: &str) {
        let state = if reason.is_closing() { EntryState::Closed } else { EntryState::Parked };
        let entry = self.transition_entry(id, state, self.now, Some(reason));
        if !error.is_empty() {
            entry.history.last_error = sanitize_error_text(error);
        }
    }

    fn transition_entry(
        &mut self,
        id: &MessageId,
        state: EntryState,
        state_time: Timestamp,
        reason: Option<Reason>,
    ) -> &mut LedgerEntry {
        if let Some(previous) = self.entries.get_mut(id) {
            self.pair_state.adjust_counts(previous, -1);
            // The timeline derives the final step from the state, which is about to be replaced.
            if let Some(step) = previous.get_final_step() {
                let detail = previous.format_reason();
                previous.history.append_event(previous.state_time, step, 0, &detail);
            }
        }
        self.changed_ids.insert(id.clone());
        let entry = self.entries.entry(id.clone()).or_insert_with(|| LedgerEntry {
            state,
            state_time,
            pending_since: None,
            reason,
            history: DeliveryHistory::default(),
        });
        entry.state = state;
        entry.state_time = state_time;
        entry.reason = reason;
        entry.pending_since = state.is_pending().then(|| entry.pending_since.unwrap_or(self.now));
        if state != EntryState::Held {
            entry.history.predecessor_id = None;
        }
        self.pair_state.adjust_counts(entry, 1);
        entry
    }
}
