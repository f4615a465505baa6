//! The broker's queues. Each client's model holds that client's unacknowledged deliveries.

use std::collections::VecDeque;

use recheck_core::MessageId;

use crate::state::{ReportEvent, Timestamp};

#[derive(Default)]
pub(super) struct SimulatedBroker {
    pub(super) work_queue: VecDeque<Delivery>,
    pub(super) report_queue: VecDeque<ReportEvent>,
    pub(super) ticket_queue: VecDeque<DelayedTicket>,
}

#[derive(Debug, Clone)]
pub(super) struct Delivery {
    pub(super) id: MessageId,
    pub(super) attempt: u32,
    pub(super) predecessor_id: Option<MessageId>,
    pub(super) is_discarded: bool,
}

pub(super) struct DelayedTicket {
    pub(super) id: MessageId,
    /// When the ticket becomes visible to the callback service.
    pub(super) due_time: Timestamp,
}

/// Returns `unacknowledged` to the head of `queue`, in their original order.
pub(super) fn requeue_front<T>(
    queue: &mut VecDeque<T>,
    unacknowledged: impl DoubleEndedIterator<Item = T>,
) {
    unacknowledged.rev().for_each(|message| queue.push_front(message));
}
