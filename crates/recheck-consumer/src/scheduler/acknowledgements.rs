//! Tracks which deliveries have all of their messages settled.

use std::collections::BTreeMap;

use recheck_transport::DeliveryId;

#[derive(Default)]
pub(super) struct AcknowledgementTracker {
    /// The number of unsettled messages of each delivery that has at least two. A delivery with
    /// one has no entry, so single-message deliveries never touch the map.
    unsettled_counts: BTreeMap<DeliveryId, usize>,
    /// Fully settled deliveries whose acknowledgements have not been sent.
    pending_ids: Vec<DeliveryId>,
}

impl AcknowledgementTracker {
    pub(super) fn register_delivery(&mut self, delivery_id: DeliveryId, message_count: usize) {
        match message_count {
            0 => self.pending_ids.push(delivery_id),
            1 => {}
            _ => _ = self.unsettled_counts.insert(delivery_id, message_count),
        }
    }

    pub(super) fn settle_message(&mut self, delivery_id: DeliveryId) {
        match self.unsettled_counts.get_mut(&delivery_id) {
            None => self.pending_ids.push(delivery_id),
            Some(2) => _ = self.unsettled_counts.remove(&delivery_id),
            Some(unsettled_count) => *unsettled_count -= 1,
        }
    }

    pub(super) fn count_pending(&self) -> usize {
        self.pending_ids.len()
    }

    pub(super) fn take_pending(&mut self) -> Vec<DeliveryId> {
        std::mem::take(&mut self.pending_ids)
    }
}
