//! Key order for ordered topics.
//!
//! Each message names its predecessor, and may run once that id is in the inbox. An out-of-order
//! message is stored in `recheck_held` and acknowledged, so that it occupies no prefetch slot. The
//! replica that processes the predecessor then loads it. The table is only an optimization: the
//! callback service redelivers any message that remains in it.

#[cfg(test)]
mod golden_tests;

use std::{collections::HashSet, sync::Arc};

use recheck_core::{Envelope, MessageId};
use recheck_transport::ReceivedMessage;

use super::{
    Inbox,
    error::{InboxError, StoreResult, run_inbox_operation},
    store::{HeldRow, ReleasedRow, ReorderBuffer},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MessageOrder {
    /// The message has no unprocessed predecessor, or is itself already in the inbox.
    InOrder,
    OutOfOrder,
}

impl Inbox {
    /// Stores the out-of-order messages of `batch`, and returns the order of each message.
    pub(crate) async fn hold_out_of_order(
        &self,
        batch: &[Arc<ReceivedMessage>],
    ) -> Result<Vec<MessageOrder>, InboxError> {
        let Some(buffer) = self.store.get_reorder_buffer() else {
            return Ok(vec![MessageOrder::InOrder; batch.len()]);
        };
        let orders = classify_order(buffer, batch).await?;
        if !orders.contains(&MessageOrder::OutOfOrder) {
            return Ok(orders);
        }
        let mut seen_ids = HashSet::new();
        let mut rows: Vec<_> = batch
            .iter()
            .zip(orders)
            .filter(|(message, order)| {
                *order == MessageOrder::OutOfOrder && seen_ids.insert(&message.envelope.id)
            })
            .filter_map(|(message, _)| encode_held_row(message))
            .collect();
        // Inserting in primary key order prevents a deadlock between overlapping batches.
        rows.sort_by_key(|row| (row.predecessor_id, row.id));
        let describe = || format!("insert {} out-of-order messages into recheck_held", rows.len());
        run_inbox_operation(describe, buffer.insert_held(&rows)).await?;
        // A predecessor that committed meanwhile may have looked for successors before the insert.
        classify_order(buffer, batch).await
    }

    pub(crate) async fn delete_held(&self, predecessor_ids: &[&str]) -> Result<(), InboxError> {
        let Some(buffer) = self.store.get_reorder_buffer() else { return Ok(()) };
        let describe = || format!("delete {} messages from recheck_held", predecessor_ids.len());
        run_inbox_operation(describe, buffer.delete_held(predecessor_ids)).await
    }

    /// Loads the held successors of `predecessor_ids`, to `max_depth`, each after its predecessor.
    pub(crate) async fn load_successors(
        &self,
        predecessor_ids: &[MessageId],
        max_depth: u16,
    ) -> Result<Vec<ReceivedMessage>, InboxError> {
        let Some(buffer) = self.store.get_reorder_buffer() else { return Ok(Vec::new()) };
        let ids: Vec<_> = predecessor_ids.iter().map(MessageId::as_str).collect();
        let describe =
            || format!("load the successors of {} messages from recheck_held", ids.len());
        run_inbox_operation(describe, async {
            let rows = buffer.load_successors(&ids, max_depth).await?;
            rows.into_iter().map(decode_released_row).collect()
        })
        .await
    }

    /// Returns processed ids whose successors are still held, because a replica stopped first.
    pub(crate) async fn list_processed_predecessors(&self) -> Result<Vec<MessageId>, InboxError> {
        let Some(buffer) = self.store.get_reorder_buffer() else { return Ok(Vec::new()) };
        let describe = || "list the processed predecessors in recheck_held".to_owned();
        let ids = run_inbox_operation(describe, buffer.list_processed_predecessors()).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }
}

/// A message is also in order if its predecessor is in order and precedes it in `batch`.
async fn classify_order(
    buffer: &dyn ReorderBuffer,
    batch: &[Arc<ReceivedMessage>],
) -> Result<Vec<MessageOrder>, InboxError> {
    let linked_ids: Vec<_> = batch
        .iter()
        .filter_map(|message| {
            Some([message.envelope.predecessor_id.as_ref()?, &message.envelope.id])
        })
        .flatten()
        .map(MessageId::as_str)
        .collect();
    if linked_ids.is_empty() {
        return Ok(vec![MessageOrder::InOrder; batch.len()]);
    }
    let describe = || format!("look up {} message ids in the inbox", linked_ids.len());
    let processed_ids =
        run_inbox_operation(describe, buffer.filter_processed_ids(&linked_ids)).await?;
    let mut satisfied_ids: HashSet<_> = processed_ids.iter().map(String::as_str).collect();
    let mut orders = Vec::with_capacity(batch.len());
    for Envelope { id, predecessor_id, .. } in batch.iter().map(|message| &message.envelope) {
        if predecessor_id.as_ref().is_none_or(|id| satisfied_ids.contains(id.as_str())) {
            satisfied_ids.insert(id.as_str());
        }
        let is_in_order = satisfied_ids.contains(id.as_str());
        orders.push(if is_in_order { MessageOrder::InOrder } else { MessageOrder::OutOfOrder });
    }
    Ok(orders)
}

fn encode_held_row(message: &ReceivedMessage) -> Option<HeldRow<'_>> {
    let envelope = &message.envelope;
    Some(HeldRow {
        id: envelope.id.as_str(),
        predecessor_id: envelope.predecessor_id.as_ref()?.as_str(),
        attempt: message.attempt.into(),
        envelope_json: serde_json::json!(envelope).to_string(),
        body: &envelope.body,
    })
}

fn decode_released_row(row: ReleasedRow) -> StoreResult<ReceivedMessage> {
    let mut envelope: Envelope = serde_json::from_str(&row.envelope_json)?;
    envelope.body = row.body.into();
    Ok(ReceivedMessage { envelope, attempt: row.attempt.try_into().unwrap_or(1) })
}
