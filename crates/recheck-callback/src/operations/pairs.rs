//! Pauses, resumes and retires pairs, and counts the messages that a bulk change would affect.

use recheck_core::Pair;

use super::{OperationError, OperationResult, Operations, Operator};
use crate::{
    ledger::EntrySelection,
    model::{ActionKind, CountRequest, MessageFilter},
    state::{EntryState, PairChangeSet, PairState},
};

impl Operations {
    /// Pauses or resumes `pair`. Returns 1, or 0 if it was already in the requested state.
    ///
    /// The ledger is updated first. If setting the broker's flag then fails, the pair's repair
    /// worker sets it from the ledger's value.
    pub(crate) async fn set_pair_paused(
        &self,
        operator: &Operator,
        pair: &Pair,
        is_paused: bool,
    ) -> OperationResult<u64> {
        self.get_pair_settings(pair)?;
        let kind = if is_paused { ActionKind::Pause } else { ActionKind::Resume };
        let update = |changes: &mut PairChangeSet| changes.set_paused(is_paused);
        let action =
            async { Ok(self.ledger.update_pair(pair, EntrySelection::None, update).await?) };
        let changed_count =
            self.run_logged_action(operator, kind, &pair.to_string(), action).await?;
        self.pause_flags.set_paused(pair, is_paused).await?;
        Ok(changed_count)
    }

    /// Returns the number of messages that the change in `request` would affect, without making it.
    pub(crate) async fn count_affected_messages(
        &self,
        pair: &Pair,
        request: CountRequest,
    ) -> OperationResult<u64> {
        match request {
            CountRequest::Rewind { since } => self.count_rewindable_entries(pair, since).await,
            CountRequest::Backfill => self.count_backfill_rows(pair).await,
            CountRequest::Retire => {
                let counts = self.load_retirable_state(pair).await?.counts;
                Ok(counts.pending + counts.parked)
            }
        }
    }

    /// Removes `pair` from its producer and the broker, closes one page of its entries in each
    /// unresolved state, and returns the number of closed entries.
    pub(crate) async fn retire_pair(
        &self,
        operator: &Operator,
        pair: &Pair,
    ) -> OperationResult<u64> {
        self.load_retirable_state(pair).await?;
        let action = async {
            // The topic may have been removed from the configuration along with the pair.
            if let Some(producer) = self.producers.get(&pair.topic) {
                producer.retire_pair(pair).await?;
            }
            self.topology.delete_pair_queue(pair).await?;
            let filter = MessageFilter::default();
            let mut closed_count = 0;
            for state in EntryState::ALL {
                if state.is_pending() || state == EntryState::Parked {
                    let selection = EntrySelection::InState(state, &filter);
                    closed_count += self
                        .ledger
                        .update_pair(pair, selection, PairChangeSet::retire_pair)
                        .await?;
                }
            }
            Ok(closed_count)
        };
        self.run_logged_action(operator, ActionKind::Retire, &pair.to_string(), action).await
    }

    /// Fails unless `pair` is in the ledger and no longer in the configuration.
    async fn load_retirable_state(&self, pair: &Pair) -> OperationResult<PairState> {
        if self.settings.pairs.contains_key(pair) {
            return Err(OperationError::RetireOfConfiguredPair { pair: pair.clone() });
        }
        Ok(self.load_pair_summary(pair).await?.pair_state)
    }
}
