//! The queues of a [`super::MemoryTransport`].

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    sync::{Mutex, PoisonError},
};

use bytes::Bytes;
use recheck_core::Pair;
use recheck_proto::Ticket;
use tokio::{sync::Notify, time::Instant};

use crate::{
    CallbackContent, CallbackQueue, DeliveryId, QueueStats, ReceivedMessage, TransportError,
    TransportErrorKind,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QueueId {
    Pair(Pair),
    Callback(CallbackQueue),
}

impl fmt::Display for QueueId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pair(pair) => pair.fmt(formatter),
            Self::Callback(queue) => write!(formatter, "{queue:?}"),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Payload {
    Messages(Vec<ReceivedMessage>),
    Callback(CallbackContent),
    Malformed(Bytes),
}

#[derive(Debug, Clone)]
pub(super) struct QueueItem {
    pub(super) payload: Payload,
    pub(super) is_redelivered: bool,
    /// For a dead letter, the queue that it was rejected from.
    pub(super) source_queue: Option<QueueId>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    pub(super) ready: VecDeque<QueueItem>,
    /// The unacknowledged items of each open subscription, by subscription id.
    pub(super) subscriptions: BTreeMap<u64, BTreeMap<DeliveryId, QueueItem>>,
}

impl Queue {
    pub(super) fn push_payload(&mut self, payload: Payload) {
        self.ready.push_back(QueueItem { payload, is_redelivered: false, source_queue: None });
    }

    pub(super) fn get_stats(&self) -> QueueStats {
        QueueStats {
            ready_count: self.ready.len() as u32,
            consumer_count: self.subscriptions.len() as u32,
        }
    }

    /// Requeues the subscription's unacknowledged items at the head, in their original order.
    pub(super) fn end_subscription(&mut self, subscription_id: u64) {
        let unacknowledged = self.subscriptions.remove(&subscription_id).unwrap_or_default();
        for item in unacknowledged.into_values().rev() {
            self.ready.push_front(QueueItem { is_redelivered: true, ..item });
        }
    }

    pub(super) fn end_all_subscriptions(&mut self) {
        while let Some(&subscription_id) = self.subscriptions.keys().next() {
            self.end_subscription(subscription_id);
        }
    }
}

#[derive(Debug)]
pub(super) struct DelayedTicket {
    pub(super) due_at: Instant,
    pub(super) ticket: Ticket,
}

#[derive(Debug, Default)]
pub(super) struct BrokerState {
    pub(super) is_unavailable: bool,
    pub(super) queues: BTreeMap<QueueId, Queue>,
    pub(super) delayed_tickets: Vec<DelayedTicket>,
    pub(super) paused_pairs: BTreeSet<Pair>,
    pub(super) published_counts: BTreeMap<Pair, usize>,
    pub(super) max_messages_per_delivery: usize,
    pub(super) next_subscription_id: u64,
}

impl BrokerState {
    pub(super) fn ensure_queue(&mut self, queue_id: &QueueId) -> &mut Queue {
        self.queues.entry(queue_id.clone()).or_default()
    }

    pub(super) fn push_callback_content(&mut self, queue: CallbackQueue, content: CallbackContent) {
        self.ensure_queue(&QueueId::Callback(queue)).push_payload(Payload::Callback(content));
    }

    /// The broker has no task of its own, so every access moves the tickets that have come due.
    fn release_due_tickets(&mut self) {
        let now = Instant::now();
        let due: Vec<_> =
            self.delayed_tickets.extract_if(.., |entry| entry.due_at <= now).collect();
        for DelayedTicket { ticket, .. } in due {
            self.push_callback_content(CallbackQueue::DueTickets, CallbackContent::Ticket(ticket));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Broker {
    state: Mutex<BrokerState>,
    pub(super) changed: Notify,
}

impl Broker {
    pub(super) fn read_state<T>(&self, read: impl FnOnce(&BrokerState) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.release_due_tickets();
        read(&state)
    }

    /// Changes the state, and wakes the waiting subscriptions.
    pub(super) fn update_state<T>(&self, update: impl FnOnce(&mut BrokerState) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.release_due_tickets();
        self.changed.notify_waiters();
        update(&mut state)
    }

    /// Like [`Broker::update_state`], but fails during an outage.
    pub(super) fn run_operation<T>(
        &self,
        operation: impl FnOnce(&mut BrokerState) -> T,
    ) -> Result<T, TransportError> {
        self.update_state(|state| (!state.is_unavailable).then(|| operation(state))).ok_or_else(
            || TransportError::new(TransportErrorKind::Unavailable, "the broker is unavailable"),
        )
    }
}
