//! The state and entries of one pair in the in-memory ledger.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use chrono::SubsecRound;
use recheck_core::{MessageId, Pair};

use crate::{
    ledger::{
        EntrySelection,
        selection::{
            EntryMap, EntryPage, EntryQuery, MAX_LISTED_CAUSES, STATES_WITH_DUE_TIME,
            build_prune_queries, merge_pages,
        },
    },
    model::{CauseGroup, MessageFilter, ParkedMessage},
    state::{
        EntryState, LedgerEntry, PairChangeSet, PairState, PairSummary, Settlement, Timestamp,
    },
};

pub(super) struct StoredPair {
    pair: Pair,
    pub(super) state: PairState,
    pub(super) entries: EntryMap,
}

/// Reduces `time` to the precision of a SQL ledger's columns.
fn truncate_to_millis(time: Timestamp) -> Timestamp {
    time.trunc_subsecs(3)
}

impl StoredPair {
    pub(super) fn new(pair: &Pair) -> Self {
        Self { pair: pair.clone(), state: PairState::default(), entries: EntryMap::new() }
    }

    pub(super) fn load_entries(&self, ids: &[&MessageId]) -> EntryMap {
        ids.iter().filter_map(|&id| Some((id.clone(), self.entries.get(id)?.clone()))).collect()
    }

    pub(super) fn query_entries(&self, query: &EntryQuery) -> EntryPage {
        let mut entries: Vec<_> = self
            .entries
            .iter()
            .filter(|(id, entry)| self.matches_query(query, id, entry))
            .collect();
        entries.sort_by_key(|(id, entry)| (entry.state_time, *id));
        let page = entries.into_iter().skip(query.offset as usize).take(query.limit);
        page.map(|(id, entry)| (id.clone(), entry.clone())).collect()
    }

    fn matches_query(&self, query: &EntryQuery, id: &MessageId, entry: &LedgerEntry) -> bool {
        let filter = &query.filter;
        entry.state == query.state
            && filter.id.as_ref().is_none_or(|expected_id| id == expected_id)
            && filter.reason.is_none_or(|reason| entry.reason == Some(reason))
            && filter.cause.is_none_or(|cause| entry.compute_cause_id(&self.pair) == Some(cause))
            && filter.since.is_none_or(|since| entry.state_time >= truncate_to_millis(since))
            && filter.until.is_none_or(|until| entry.state_time <= until)
    }

    pub(super) fn load_change_set(
        &self,
        selection: &EntrySelection<'_>,
        now: Timestamp,
    ) -> PairChangeSet {
        let queries = selection.build_queries(&self.state, now);
        let mut entries =
            merge_pages(queries.iter().map(|query| self.query_entries(query)).collect());
        entries.extend(self.load_entries(selection.get_ids()));
        PairChangeSet::new(self.state.clone(), now, entries)
    }

    /// Returns whether `change_set` had any changes.
    pub(super) fn save_change_set(&mut self, change_set: PairChangeSet) -> bool {
        let mut has_changes = change_set.pair_state != self.state;
        for (id, entry) in change_set.iter_changed_entries() {
            let entry = LedgerEntry {
                state_time: truncate_to_millis(entry.state_time),
                pending_since: entry.pending_since.map(truncate_to_millis),
                ..entry.clone()
            };
            self.entries.insert(id.clone(), entry);
            has_changes = true;
        }
        self.state = change_set.pair_state;
        has_changes
    }

    /// Returns the number of deleted entries.
    pub(super) fn prune_entries(&mut self, history: Duration, now: Timestamp) -> usize {
        let Some(cutoff) = self.state.get_prune_cutoff(history, now) else { return 0 };
        let pruned_entries =
            build_prune_queries(cutoff).map(|query| self.query_entries(&query)).concat();
        for (id, entry) in &pruned_entries {
            self.state.pruned_to = self.state.pruned_to.max(Some(entry.state_time));
            self.entries.remove(id);
        }
        pruned_entries.len()
    }

    pub(super) fn to_summary(&self, now: Timestamp) -> PairSummary {
        let earliest_due_times = STATES_WITH_DUE_TIME.into_iter().filter_map(|state| {
            let entries = self.entries.values().filter(|entry| entry.state == state);
            Some((state, entries.map(|entry| entry.state_time).min()?))
        });
        PairSummary {
            pair_state: self.state.clone(),
            now,
            earliest_due_times: earliest_due_times.collect(),
        }
    }

    pub(super) fn to_settlement(&self) -> Option<Settlement> {
        let cursor = self.state.sweep.cursor.clone().filter(|_| self.state.can_settle())?;
        let exception_ids = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.state.is_pending() || entry.state == EntryState::Parked)
            .map(|(id, _)| id.as_str().to_owned());
        Some(Settlement { cursor, exception_ids: exception_ids.collect() })
    }

    /// Lists all parked messages that match `filter`, ignoring its paging fields.
    pub(super) fn list_parked_messages(&self, filter: &MessageFilter) -> Vec<ParkedMessage> {
        self.query_entries(&EntryQuery::new(EntryState::Parked, filter.clone()))
            .into_iter()
            .map(|(id, entry)| ParkedMessage {
                pair: self.pair.clone(),
                id,
                reason: entry.reason.unwrap(),
                error: entry.history.last_error,
                attempts: entry.history.attempt_count,
                parked_at: entry.state_time,
            })
            .collect()
    }

    pub(super) fn list_cause_groups(&self, filter: &MessageFilter) -> Vec<CauseGroup> {
        let mut groups_by_cause = BTreeMap::new();
        for (_, entry) in self.query_entries(&EntryQuery::new(EntryState::Parked, filter.clone())) {
            let cause = entry.compute_cause_id(&self.pair).unwrap();
            let group = groups_by_cause.entry(u32::from(cause)).or_insert_with(|| CauseGroup {
                pair: self.pair.clone(),
                cause,
                reason: entry.reason.unwrap(),
                count: 0,
                example: entry.history.last_error,
            });
            group.count += 1;
        }
        let mut groups: Vec<_> = groups_by_cause.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups.truncate(MAX_LISTED_CAUSES);
        groups
    }
}
