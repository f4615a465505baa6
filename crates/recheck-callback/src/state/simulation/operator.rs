//! An operator's commands, and the scheduled replay of parked messages.

use rand::RngExt;

use super::world::World;
use crate::state::{EntryState, LedgerEntry, PairChangeSet};

const BACKFILL_PAGE_SIZE: usize = 3;

impl World {
    pub(super) fn toggle_pause(&mut self) {
        let is_paused = !self.ledger.pair_state.is_paused;
        self.ledger.update_pair(self.now, [], |changes| changes.set_paused(is_paused));
    }

    /// Rewinds the confirmations of the last seconds, although the inbox has lost nothing.
    pub(super) fn rewind_recent_confirmations(&mut self) {
        let since = self.now - self.settings.topic.recheck_after * self.rng.random_range(1..9);
        self.replay_entries(|entry| {
            entry.state == EntryState::Confirmed && entry.state_time >= since
        });
    }

    /// Restores the consumer's database to a random earlier commit, and rewinds to that time. The
    /// system must be idle.
    pub(super) fn restore_inbox_and_rewind(&mut self) {
        let retained_count = self.rng.random_range(0..=self.inbox.commit_log.len());
        let lost_commits = self.inbox.commit_log.split_off(retained_count);
        let Some(since) = lost_commits.first().map(|commit| commit.committed_at) else { return };
        for commit in &lost_commits {
            self.inbox.rows.remove(&commit.id);
        }
        let is_ordered = self.settings.topic.ordered;
        let is_rewindable =
            |state| state == EntryState::Confirmed || (is_ordered && state == EntryState::Closed);
        self.replay_entries(|entry| is_rewindable(entry.state) && entry.state_time >= since);
    }

    /// Backfills one page. The cursor may be stale, as with two concurrent operators.
    pub(super) fn backfill_page(&mut self) {
        let stored_index: usize = self.ledger.pair_state.backfill_cursor.parse().unwrap_or(0);
        let stale_offset = if self.roll_fault(0.2) { BACKFILL_PAGE_SIZE } else { 0 };
        let start_index = stored_index.saturating_sub(stale_offset);
        let all_ids = &self.producer.backfill_ids;
        let end_index = all_ids.len().min(start_index + BACKFILL_PAGE_SIZE);
        let ids = &all_ids[start_index..end_index];
        let from_cursor = if start_index == 0 { String::new() } else { start_index.to_string() };
        let next_cursor = (end_index < all_ids.len()).then(|| end_index.to_string());
        self.ledger.update_pair(self.now, ids, |changes| {
            changes.apply_backfill_page(ids, &from_cursor, next_cursor.as_deref())
        });
    }

    pub(super) fn run_scheduled_replay(&mut self) {
        if let Some(replay_after) = self.settings.replay_after {
            let cutoff = self.now - replay_after;
            self.replay_entries(|entry| {
                entry.state == EntryState::Parked && entry.state_time <= cutoff
            });
        }
    }

    /// Runs the commands without which the run cannot settle after the faults have stopped.
    pub(super) fn resolve_remaining(&mut self) {
        if self.ledger.pair_state.is_paused {
            self.toggle_pause();
        }
        if self.producer.backfill_ids.iter().any(|id| !self.ledger.entries.contains_key(id)) {
            self.backfill_page();
        }
        if self.settings.topic.ordered && self.settings.replay_after.is_none() {
            let parked_ids = self.ledger.list_ids(|entry| entry.state == EntryState::Parked);
            self.ledger.update_pair(self.now, &parked_ids, |changes| changes.discard_entries(true));
        }
    }

    fn replay_entries(&mut self, predicate: impl Fn(&LedgerEntry) -> bool) {
        let ids = self.ledger.list_ids(predicate);
        self.ledger.update_pair_allowing_rewind(self.now, &ids, PairChangeSet::replay_entries);
    }
}
