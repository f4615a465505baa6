//! Reopens confirmed messages, after a consumer's database was restored from a backup.

use recheck_core::Pair;

use super::{OperationError, OperationResult, Operations, Operator};
use crate::{
    ledger::EntrySelection,
    model::{ActionKind, MessageFilter, RewindRequest, RewindResponse},
    state::{EntryState, PairChangeSet, Timestamp},
};

/// The ledger entries that a rewind reopens.
struct RewindRange {
    states: &'static [EntryState],
    since: Timestamp,
    until: Timestamp,
}

impl RewindRange {
    fn to_filter(&self, limit: Option<u32>) -> MessageFilter {
        MessageFilter {
            since: Some(self.since),
            until: Some(self.until),
            limit,
            ..MessageFilter::default()
        }
    }
}

impl Operations {
    /// Reopens one page of the entries of `pair` in the time range of `request`.
    pub(crate) async fn rewind_pair(
        &self,
        operator: &Operator,
        pair: &Pair,
        request: &RewindRequest,
    ) -> OperationResult<RewindResponse> {
        let range = self.resolve_rewind_range(pair, request.since, request.until).await?;
        let filter = range.to_filter(request.limit);
        let action = async {
            for &state in range.states {
                let selection = EntrySelection::InState(state, &filter);
                let reopened_count =
                    self.ledger.update_pair(pair, selection, PairChangeSet::replay_entries).await?;
                if reopened_count > 0 {
                    return Ok(reopened_count);
                }
            }
            Ok(0)
        };
        let target = format!("{pair}, since {}", request.since.format("%FT%TZ"));
        let changed = self.run_logged_action(operator, ActionKind::Rewind, &target, action).await?;
        Ok(RewindResponse { changed, since: range.since, until: range.until })
    }

    pub(super) async fn count_rewindable_entries(
        &self,
        pair: &Pair,
        since: Timestamp,
    ) -> OperationResult<u64> {
        let range = self.resolve_rewind_range(pair, since, None).await?;
        let filter = range.to_filter(None);
        let mut entry_count = 0;
        for &state in range.states {
            entry_count += self.ledger.count_entries(pair, state, &filter).await?;
        }
        Ok(entry_count)
    }

    /// Clamps `until` to the ledger's current time, and `since` to the topic's `history` before it.
    async fn resolve_rewind_range(
        &self,
        pair: &Pair,
        since: Timestamp,
        until: Option<Timestamp>,
    ) -> OperationResult<RewindRange> {
        let topic = &self.get_pair_settings(pair)?.topic;
        let now = self.load_pair_summary(pair).await?.now;
        if since > now {
            let seconds_ahead = (since - now).as_seconds_f64();
            return Err(OperationError::RewindTimeInFuture { seconds_ahead });
        }
        let until = until.unwrap_or(now).clamp(Timestamp::UNIX_EPOCH, now);
        // In an ordered topic, closed entries are reopened too. The restored consumer has lost its
        // record of them, and would hold their successors indefinitely.
        let states: &[_] = if topic.ordered {
            &[EntryState::Confirmed, EntryState::Closed]
        } else {
            &[EntryState::Confirmed]
        };
        Ok(RewindRange { states, since: since.max(until - topic.history), until })
    }
}
