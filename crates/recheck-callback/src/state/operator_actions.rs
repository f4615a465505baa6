//! Applies an operator's commands to the ledger. Each method returns the number of changes.

use recheck_core::{MessageId, Reason};

use super::{EntryState, PairChangeSet};
use crate::model::TimelineStep;

/// A backfill waits while its pair has more pending entries than this, which limits it to the
/// consumer's throughput.
pub(crate) const MAX_PENDING_FOR_BACKFILL: u64 = 4000;

impl PairChangeSet {
    /// Sets the pair's pause state, and returns 1 if that changed it.
    pub(crate) fn set_paused(&mut self, is_paused: bool) -> usize {
        // Pausing consumers requeue their in-flight messages, which a drain round in progress would
        // classify as lost.
        self.pair_state.drain.cancel_round();
        usize::from(std::mem::replace(&mut self.pair_state.is_paused, is_paused) != is_paused)
    }

    /// Creates a due entry for each of `ids` that has none, and advances the backfill cursor.
    ///
    /// Does nothing if a concurrent backfill has moved the cursor away from `from_cursor`. If
    /// `next_cursor` is `None`, the next backfill starts from the beginning.
    pub(crate) fn apply_backfill_page(
        &mut self,
        ids: &[MessageId],
        from_cursor: &str,
        next_cursor: Option<&str>,
    ) -> usize {
        if self.pair_state.backfill_cursor != from_cursor {
            return 0;
        }
        next_cursor.unwrap_or_default().clone_into(&mut self.pair_state.backfill_cursor);
        let new_ids: Vec<_> = ids.iter().filter(|id| self.get_entry(id).is_none()).collect();
        let now = self.now;
        for id in &new_ids {
            let entry = self.set_state(id, EntryState::Retrying, now);
            entry.history.append_event(now, TimelineStep::Backfilled, 0, "");
        }
        new_ids.len()
    }

    /// Makes every loaded entry due, with `max_attempts` new attempts. For an entry that is not
    /// parked, this is a rewind.
    pub(crate) fn replay_entries(&mut self) -> usize {
        let ids = self.list_ids();
        let now = self.now;
        for id in &ids {
            let step = match self.get_entry(id) {
                Some(entry) if entry.state != EntryState::Parked => TimelineStep::Rewound,
                Some(entry) if entry.history.is_discarded => TimelineStep::Discarded,
                _ => TimelineStep::Replayed,
            };
            let history = &mut self.set_state(id, EntryState::Retrying, now).history;
            history.append_event(now, step, 0, "");
            history.attempts_before_replay = history.attempt_count;
            history.unanswered = None;
        }
        ids.len()
    }

    /// Discards every loaded entry.
    ///
    /// If `is_ordered`, each is redelivered with the discard flag instead of being closed here: the
    /// consumer must record it in the inbox, without running the handler, to unblock its key.
    pub(crate) fn discard_entries(&mut self, is_ordered: bool) -> usize {
        if !is_ordered {
            return self.close_entries(Reason::Discarded);
        }
        for id in self.list_ids() {
            if let Some(history) = self.get_history_mut(&id) {
                history.is_discarded = true;
            }
        }
        self.replay_entries()
    }

    /// Closes every loaded entry with `reason`.
    pub(crate) fn close_entries(&mut self, reason: Reason) -> usize {
        let ids = self.list_ids();
        for id in &ids {
            self.park_or_close(id, reason, "");
        }
        ids.len()
    }

    /// Marks the pair as retired, and closes every loaded entry.
    pub(crate) fn retire_pair(&mut self) -> usize {
        self.pair_state.is_retired = true;
        self.pair_state.is_paused = false;
        self.pair_state.findings.clear();
        self.close_entries(Reason::Retired)
    }
}
