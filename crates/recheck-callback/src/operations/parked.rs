//! Lists, replays and discards parked messages.

use std::collections::BTreeMap;

use recheck_core::Pair;

use super::{OperationError, OperationResult, Operations, Operator};
use crate::{
    ledger::EntrySelection,
    model::{ActionKind, MessageFilter, ParkedListing},
    state::{EntryState, PairChangeSet, PairSummary},
};

impl Operations {
    /// Returns the causes of the parked messages that match `filter`, and one page of them.
    pub(crate) async fn list_parked_messages(
        &self,
        filter: &MessageFilter,
    ) -> OperationResult<ParkedListing> {
        self.load_matching_pairs(filter).await?;
        let mut listing = self.ledger.list_parked_messages(filter).await?;
        // A dead letter has no id, reason or cause, so it cannot match those criteria.
        if filter.id.is_none() && filter.reason.is_none() && filter.cause.is_none() {
            listing.dead_letters = self.list_dead_letters(filter).await?;
        }
        Ok(listing)
    }

    /// Schedules one page of parked messages for redelivery with their attempts reset, and returns
    /// their number.
    pub(crate) async fn replay_parked_messages(
        &self,
        operator: &Operator,
        filter: &MessageFilter,
    ) -> OperationResult<u64> {
        let replay = |_: &Pair, changes: &mut PairChangeSet| changes.replay_entries();
        self.update_parked_page(operator, ActionKind::Replay, filter, replay).await
    }

    /// Closes one page of parked messages without processing them, and returns their number.
    pub(crate) async fn discard_parked_messages(
        &self,
        operator: &Operator,
        filter: &MessageFilter,
    ) -> OperationResult<u64> {
        let discard = |pair: &Pair, changes: &mut PairChangeSet| {
            let settings = self.settings.pairs.get(pair);
            changes.discard_entries(settings.is_some_and(|settings| settings.topic.ordered))
        };
        self.update_parked_page(operator, ActionKind::Discard, filter, discard).await
    }

    /// Applies `update` to the matching entries of each pair until one page has changed in total.
    async fn update_parked_page(
        &self,
        operator: &Operator,
        kind: ActionKind,
        filter: &MessageFilter,
        update: impl Fn(&Pair, &mut PairChangeSet) -> usize + Sync,
    ) -> OperationResult<u64> {
        let summaries = self.load_matching_pairs(filter).await?;
        let action = async {
            let page_size = filter.get_page_size();
            let mut pair_filter = filter.clone();
            let mut changed_count = 0;
            for (pair, summary) in &summaries {
                if summary.pair_state.counts.parked > 0 && changed_count < page_size {
                    pair_filter.limit = Some((page_size - changed_count) as u32);
                    let selection = EntrySelection::InState(EntryState::Parked, &pair_filter);
                    changed_count += self
                        .ledger
                        .update_pair(pair, selection, |changes| update(pair, changes))
                        .await?;
                }
            }
            Ok(changed_count)
        };
        self.run_logged_action(operator, kind, &filter.to_string(), action).await
    }

    /// Fails if `filter` names a topic or consumer that matches no pair, because a misspelt name
    /// would otherwise be indistinguishable from an empty result.
    async fn load_matching_pairs(
        &self,
        filter: &MessageFilter,
    ) -> OperationResult<BTreeMap<Pair, PairSummary>> {
        let mut summaries = self.ledger.list_pair_summaries().await?;
        if filter.has_pair_criteria() && !summaries.keys().any(|pair| filter.matches_pair(pair)) {
            return Err(OperationError::NoMatchingPair {
                filter: Box::new(filter.clone()),
                known_pairs: summaries.into_keys().collect(),
            });
        }
        summaries.retain(|pair, _| filter.matches_pair(pair));
        Ok(summaries)
    }
}
