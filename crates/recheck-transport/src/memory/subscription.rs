//! Consuming from a [`MemoryTransport`].

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use recheck_core::settings::PairSettings;
use recheck_proto::WireMessage;
use tokio::time::{Instant, timeout_at};

use super::{
    MemoryTransport,
    broker::{Broker, BrokerState, Payload, Queue, QueueId, QueueItem},
};
use crate::{
    CallbackContent, CallbackDelivery, CallbackQueue, DeadLetteredMessage, DeliveryId,
    MessageDelivery, Subscriber, Subscription, TransportError, TransportErrorKind,
};

const MALFORMED_REASON: &str = "the delivery is malformed";

struct MemorySubscription<D> {
    broker: Arc<Broker>,
    queue_id: QueueId,
    subscription_id: u64,
    prefetch: usize,
    last_delivery_id: u64,
    decode: fn(&QueueId, DeliveryId, QueueItem) -> D,
}

#[async_trait]
impl Subscriber for MemoryTransport {
    async fn subscribe_to_pair(
        &self,
        pair: &PairSettings,
    ) -> Result<Box<dyn Subscription<MessageDelivery>>, TransportError> {
        self.open_subscription(QueueId::Pair(pair.pair.clone()), pair.prefetch, decode_messages)
    }

    async fn subscribe_to_callback_queue(
        &self,
        queue: CallbackQueue,
        prefetch: u16,
    ) -> Result<Box<dyn Subscription<CallbackDelivery>>, TransportError> {
        self.open_subscription(QueueId::Callback(queue), prefetch, decode_callback_content)
    }

    fn get_callback_queue_name(&self, queue: CallbackQueue) -> String {
        QueueId::Callback(queue).to_string()
    }
}

impl MemoryTransport {
    fn open_subscription<D: Send + 'static>(
        &self,
        queue_id: QueueId,
        prefetch: u16,
        decode: fn(&QueueId, DeliveryId, QueueItem) -> D,
    ) -> Result<Box<dyn Subscription<D>>, TransportError> {
        let subscription_id = self.broker.run_operation(|state| {
            state.next_subscription_id += 1;
            let subscription_id = state.next_subscription_id;
            state.ensure_queue(&queue_id).subscriptions.entry(subscription_id).or_default();
            subscription_id
        })?;
        Ok(Box::new(MemorySubscription {
            broker: self.broker.clone(),
            queue_id,
            subscription_id,
            prefetch: prefetch.into(),
            last_delivery_id: 0,
            decode,
        }))
    }
}

impl<D> MemorySubscription<D> {
    /// Returns how many ready items fit into the prefetch, or an error if the subscription ended.
    fn count_available(&self, state: &BrokerState) -> Result<usize, TransportError> {
        let count = state.queues.get(&self.queue_id).and_then(|queue| {
            let unacknowledged = queue.subscriptions.get(&self.subscription_id)?;
            Some(queue.ready.len().min(self.prefetch - unacknowledged.len()))
        });
        count.ok_or_else(|| {
            let message = format!("the broker ended the subscription to {}", self.queue_id);
            TransportError::new(TransportErrorKind::Unavailable, message)
        })
    }

    /// Runs `update` on the queue, with the result of [`Self::count_available`].
    fn update_queue<T>(
        &self,
        update: impl FnOnce(&mut Queue, usize) -> T,
    ) -> Result<T, TransportError> {
        self.broker.update_state(|state| {
            let available_count = self.count_available(state)?;
            Ok(update(state.ensure_queue(&self.queue_id), available_count))
        })
    }

    fn remove_unacknowledged(&self, id: DeliveryId) -> Result<Option<QueueItem>, TransportError> {
        self.update_queue(|queue, _| {
            queue.subscriptions.get_mut(&self.subscription_id)?.remove(&id)
        })
    }
}

#[async_trait]
impl<D: Send> Subscription<D> for MemorySubscription<D> {
    async fn wait_for_deliveries(&mut self) -> Result<(), TransportError> {
        loop {
            // Created before the state is read, so that no change in between is missed.
            let changed = self.broker.changed.notified();
            if self.broker.read_state(|state| self.count_available(state))? > 0 {
                return Ok(());
            }
            match self.broker.read_state(find_next_due_time) {
                Some(due_at) => _ = timeout_at(due_at, changed).await,
                None => changed.await,
            }
        }
    }

    async fn take_deliveries(&mut self) -> Result<Vec<D>, TransportError> {
        let deliveries = self.update_queue(|queue, available_count| {
            let unacknowledged = queue.subscriptions.entry(self.subscription_id).or_default();
            let ids = (self.last_delivery_id + 1..).map(DeliveryId);
            let deliveries = ids.zip(queue.ready.drain(..available_count)).map(|(id, item)| {
                unacknowledged.insert(id, item.clone());
                (self.decode)(&self.queue_id, id, item)
            });
            deliveries.collect::<Vec<_>>()
        })?;
        self.last_delivery_id += deliveries.len() as u64;
        Ok(deliveries)
    }

    async fn acknowledge_deliveries(&mut self, ids: &[DeliveryId]) -> Result<(), TransportError> {
        ids.iter().try_for_each(|&id| self.remove_unacknowledged(id).map(drop))
    }

    async fn reject_delivery(&mut self, id: DeliveryId, _: &str) -> Result<(), TransportError> {
        let Some(item) = self.remove_unacknowledged(id)? else { return Ok(()) };
        let dead_letters = build_dead_letters(&self.queue_id, item.payload);
        self.broker.run_operation(|state| {
            let queue = state.ensure_queue(&QueueId::Callback(CallbackQueue::DeadLetters));
            queue.ready.extend(dead_letters.into_iter().map(|payload| QueueItem {
                payload,
                is_redelivered: false,
                source_queue: Some(self.queue_id.clone()),
            }));
        })
    }

    async fn close(self: Box<Self>) -> Result<(), TransportError> {
        Ok(())
    }
}

impl<D> Drop for MemorySubscription<D> {
    fn drop(&mut self) {
        // An error means that the subscription has ended already.
        self.update_queue(|queue, _| queue.end_subscription(self.subscription_id)).ok();
    }
}

fn find_next_due_time(state: &BrokerState) -> Option<Instant> {
    state.delayed_tickets.iter().map(|delayed| delayed.due_at).min()
}

fn build_dead_letters(queue_id: &QueueId, payload: Payload) -> Vec<Payload> {
    let (QueueId::Pair(pair), Payload::Messages(messages)) = (queue_id, &payload) else {
        return vec![payload];
    };
    let dead_letters = messages.iter().map(|message| DeadLetteredMessage {
        pair: pair.clone(),
        id: message.envelope.id.clone(),
        attempt: message.attempt,
        error: "a consumer rejected the message".to_owned(),
    });
    dead_letters.map(CallbackContent::DeadLettered).map(Payload::Callback).collect()
}

fn decode_messages(_: &QueueId, id: DeliveryId, item: QueueItem) -> MessageDelivery {
    let messages = match item.payload {
        Payload::Messages(messages) => Ok(messages),
        Payload::Callback(_) | Payload::Malformed(_) => Err(MALFORMED_REASON.to_owned()),
    };
    MessageDelivery { id, is_redelivered: item.is_redelivered, messages }
}

fn decode_callback_content(
    queue_id: &QueueId,
    id: DeliveryId,
    item: QueueItem,
) -> CallbackDelivery {
    let body = match &item.payload {
        Payload::Callback(CallbackContent::Report(report)) => report.to_bytes().into(),
        Payload::Callback(CallbackContent::Ticket(ticket)) => ticket.to_bytes().into(),
        Payload::Callback(CallbackContent::DeadLettered(_)) | Payload::Messages(_) => Bytes::new(),
        Payload::Malformed(body) => body.clone(),
    };
    let content = match item.payload {
        Payload::Callback(content) => Ok(content),
        Payload::Messages(_) | Payload::Malformed(_) => Err(MALFORMED_REASON.to_owned()),
    };
    let source_queue = item.source_queue.as_ref().unwrap_or(queue_id).to_string();
    CallbackDelivery { id, source_queue, body, content }
}
