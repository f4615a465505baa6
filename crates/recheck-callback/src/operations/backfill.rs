//! Sends a pair the source rows that predate it.

use recheck_core::{Pair, settings::TopicSettings};

use super::{OperationError, OperationResult, Operations, Operator};
use crate::{
    ledger::EntrySelection,
    model::{ActionKind, BackfillRequest, BackfillResponse, clamp_page_size},
    state::{MAX_PENDING_FOR_BACKFILL, PairChangeSet, PairSummary},
};

impl Operations {
    /// Adds the next page of the source's rows to the ledger as pending entries of `pair`. It adds
    /// none while the pair has more than [`MAX_PENDING_FOR_BACKFILL`] pending entries.
    pub(crate) async fn backfill_pair(
        &self,
        operator: &Operator,
        pair: &Pair,
        request: BackfillRequest,
    ) -> OperationResult<BackfillResponse> {
        let topic = self.get_backfillable_topic(pair)?;
        let producer = self.get_producer_client(&pair.topic)?;
        let PairSummary { pair_state, now, .. } = self.load_pair_summary(pair).await?;
        let is_past_dedup_window = pair_state
            .sweep
            .known_since
            .is_some_and(|since| topic.is_outside_dedup_window(since, now));
        if is_past_dedup_window && !request.force {
            return Err(OperationError::BackfillPastDedupWindow { pair: pair.clone() });
        }

        let mut response = BackfillResponse { listed: 0, changed: 0, more: true };
        let action = async {
            if pair_state.counts.pending > MAX_PENDING_FOR_BACKFILL {
                return Ok(0);
            }
            let cursor = &pair_state.backfill_cursor;
            let page_size = clamp_page_size(request.limit);
            let page = producer.list_backfill_page(&pair.topic, cursor, page_size).await?;
            response.listed = page.ids.len() as u64;
            response.more = page.next_cursor.is_some();
            // The entries and the cursor commit in one transaction, so the next call resumes
            // exactly after this page.
            let selection = EntrySelection::Ids(page.ids.iter().collect());
            let update = |changes: &mut PairChangeSet| {
                changes.apply_backfill_page(&page.ids, cursor, page.next_cursor.as_deref())
            };
            Ok(self.ledger.update_pair(pair, selection, update).await?)
        };
        let changed = self
            .run_logged_action(operator, ActionKind::Backfill, &pair.to_string(), action)
            .await?;
        Ok(BackfillResponse { changed, ..response })
    }

    pub(super) async fn count_backfill_rows(&self, pair: &Pair) -> OperationResult<u64> {
        self.get_backfillable_topic(pair)?;
        Ok(self.get_producer_client(&pair.topic)?.count_backfill_rows(&pair.topic).await?)
    }

    fn get_backfillable_topic(&self, pair: &Pair) -> OperationResult<&TopicSettings> {
        let topic = &self.get_pair_settings(pair)?.topic;
        if topic.ordered {
            return Err(OperationError::BackfillOfOrderedTopic { topic: pair.topic.clone() });
        }
        Ok(topic)
    }
}
