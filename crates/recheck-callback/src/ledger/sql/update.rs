//! The write path: lock pairs, load their entries, and save what changed.

use std::{collections::BTreeMap, time::Duration};

use recheck_core::Pair;
use recheck_runtime::prometheus;

use super::{
    encoding::{encode_history, encode_json, encode_state},
    error::QueryResult,
    pairs::PairRow,
    transaction::{
        LedgerTransaction,
        Parameter::{Integer, Text},
    },
};
use crate::{
    ledger::{
        EntrySelection,
        selection::{EntryMap, build_prune_queries, merge_pages},
    },
    state::{EntryState, PairChangeSet},
};

/// A locked pair.
pub(super) struct PairUpdate {
    /// The row as it was before the changes.
    pub(super) row: PairRow,
    pub(super) change_set: PairChangeSet,
}

impl PairUpdate {
    fn new(row: PairRow, entries: EntryMap) -> Self {
        Self { change_set: PairChangeSet::new(row.state.clone(), row.now, entries), row }
    }

    /// Increments the pair's counters. Call this only after the commit.
    pub(super) fn record_metrics(&self) {
        let before = &self.row.state.counts;
        let after = &self.change_set.pair_state.counts;
        let labels = prometheus::get_pair_labels(&self.row.pair);
        for (name, increment) in [
            ("recheck_confirmed_total", after.confirmed.saturating_sub(before.confirmed)),
            ("recheck_redelivered_total", after.redelivered.saturating_sub(before.redelivered)),
            // A difference of counts would miss entries when others leave the state in this commit.
            ("recheck_closed_total", self.count_transitions_to(EntryState::Closed)),
            ("recheck_parked_total", self.count_transitions_to(EntryState::Parked)),
        ] {
            metrics::counter!(name, &labels).increment(increment);
        }
    }

    fn count_transitions_to(&self, state: EntryState) -> u64 {
        self.change_set
            .iter_changed_entries()
            .filter(|(_, entry)| entry.state == state && entry.state_time == self.change_set.now)
            .count() as u64
    }
}

impl LedgerTransaction {
    /// Locks the pairs of `selections`, and loads the selected entries.
    pub(super) async fn load_for_update(
        &mut self,
        selections: &BTreeMap<&Pair, EntrySelection<'_>>,
    ) -> QueryResult<Vec<PairUpdate>> {
        let rows = self.lock_pair_rows(&selections.keys().copied().collect()).await?;
        let ids_by_pair =
            rows.iter().map(|row| (row.number, selections[&row.pair].get_ids())).collect();
        let mut entries_by_pair = self.load_entries_by_pair(ids_by_pair).await?;
        let mut updates = Vec::with_capacity(rows.len());
        for row in rows {
            let mut pages = Vec::new();
            for query in selections[&row.pair].build_queries(&row.state, row.now) {
                pages.push(self.query_entries(row.number, &query).await?);
            }
            let mut entries = merge_pages(pages);
            entries.append(entries_by_pair.entry(row.number).or_default());
            updates.push(PairUpdate::new(row, entries));
        }
        Ok(updates)
    }

    /// Writes the changes in at most two statements, and returns whether there were any.
    pub(super) async fn save_updates(&mut self, updates: &[PairUpdate]) -> QueryResult<bool> {
        let has_entry_changes = self.save_changed_entries(updates).await?;
        let has_state_changes = self.save_changed_pair_states(updates).await?;
        Ok(has_entry_changes || has_state_changes)
    }

    async fn save_changed_entries(&mut self, updates: &[PairUpdate]) -> QueryResult<bool> {
        // Most entries of a batch are equal, so each run of equal entries is encoded once. A group
        // serializes as the JSON array that `SqlDialect::expand_entry_groups` expects.
        let mut groups = Vec::new();
        for PairUpdate { row, change_set } in updates {
            let changed_entries: Vec<_> = change_set.iter_changed_entries().collect();
            for run in changed_entries.chunk_by(|(_, left), (_, right)| left == right) {
                let (_, entry) = run[0];
                groups.push((
                    row.number,
                    encode_state(entry.state),
                    entry.state_time.timestamp_millis(),
                    entry.pending_since.map(|time| time.timestamp_millis()),
                    entry.reason,
                    encode_history(&entry.history)?,
                    entry.compute_cause_id(&row.pair).map(u32::from),
                    run.iter().map(|(id, _)| *id).collect::<Vec<_>>(),
                ));
            }
        }
        if groups.is_empty() {
            return Ok(false);
        }
        let sql = format!(
            "INSERT INTO recheck_ledger (pair, state, at, since, reason, story, cause, id) {} \
             ON CONFLICT (pair, id) DO UPDATE SET \
             state = excluded.state, at = excluded.at, since = excluded.since, \
             reason = excluded.reason, story = excluded.story, cause = excluded.cause",
            self.get_dialect().expand_entry_groups
        );
        self.execute_sql(&sql, &[Text(&encode_json("the changed entries", &groups)?)]).await?;
        Ok(true)
    }

    async fn save_changed_pair_states(&mut self, updates: &[PairUpdate]) -> QueryResult<bool> {
        let mut states_by_pair = BTreeMap::new();
        for PairUpdate { row, change_set } in updates {
            if change_set.pair_state != row.state {
                let state_json = encode_json("a pair's state", &change_set.pair_state)?;
                states_by_pair.insert(row.number, state_json);
            }
        }
        if states_by_pair.is_empty() {
            return Ok(false);
        }
        let sql = format!(
            "UPDATE recheck_ledger_pairs SET record = r.value FROM {} AS r \
             WHERE pair = CAST(r.key AS bigint)",
            self.get_dialect().json_members_source
        );
        let states_json = encode_json("the changed pair states", &states_by_pair)?;
        self.execute_sql(&sql, &[Text(&states_json)]).await?;
        Ok(true)
    }

    /// Returns the number of deleted entries.
    pub(super) async fn prune_and_commit(
        mut self,
        pair: &Pair,
        history: Duration,
    ) -> QueryResult<usize> {
        let row = self.lock_pair_rows(&[pair].into()).await?.remove(0);
        let Some(cutoff) = row.state.get_prune_cutoff(history, row.now) else { return Ok(0) };
        let mut update = PairUpdate::new(row, EntryMap::new());
        let pair_number = update.row.number;
        let pair_state = &mut update.change_set.pair_state;
        let mut ids = Vec::new();
        for query in build_prune_queries(cutoff) {
            for (id, entry) in self.query_entries(pair_number, &query).await? {
                pair_state.pruned_to = pair_state.pruned_to.max(Some(entry.state_time));
                ids.push(id);
            }
        }
        let id_predicate = self.get_dialect().id_list_predicate;
        let sql = format!("DELETE FROM recheck_ledger WHERE pair = $1 AND {id_predicate}");
        let ids_json = encode_json("the message ids", &ids)?;
        self.execute_sql(&sql, &[Integer(pair_number), Text(&ids_json)]).await?;
        self.save_changed_pair_states(&[update]).await?;
        self.commit().await?;
        Ok(ids.len())
    }
}
