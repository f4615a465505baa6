//! Receiving deliveries, and settling them.

use async_trait::async_trait;
use bytes::Bytes;
use recheck_core::{Envelope, MessageId, Pair, settings::PairSettings};
use recheck_proto::{Report, Ticket};

use crate::TransportError;

/// Identifies a delivery within its subscription. Later deliveries have greater ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId(pub u64);

/// A message as a consumer receives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReceivedMessage {
    /// The message.
    pub envelope: Envelope,
    /// The attempt number, counted from 1, or 0 if a foreign producer did not state one.
    pub attempt: u32,
}

/// One broker message from a pair's queue. It is the unit of acknowledgement and of prefetch.
#[derive(Debug)]
pub struct MessageDelivery {
    /// The id with which to acknowledge or reject the delivery.
    pub id: DeliveryId,
    /// Whether a consumer may have received this delivery before without acknowledging it.
    pub is_redelivered: bool,
    /// The one or more messages in the delivery, or the reason why it cannot be decoded.
    pub messages: Result<Vec<ReceivedMessage>, String>,
}

/// A queue that the callback service consumes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallbackQueue {
    /// Consumers' reports, and drain markers.
    Reports,
    /// Tickets whose delay has elapsed.
    DueTickets,
    /// Deliveries that a consumer rejected or that the broker dead-lettered.
    DeadLetters,
}

impl CallbackQueue {
    /// Every variant.
    pub const ALL: [Self; 3] = [Self::Reports, Self::DueTickets, Self::DeadLetters];
}

/// One broker message from a [`CallbackQueue`].
#[derive(Debug)]
pub struct CallbackDelivery {
    /// The id with which to acknowledge the delivery.
    pub id: DeliveryId,
    /// The name of the queue that dead-lettered the delivery, or else of the consumed queue.
    pub source_queue: String,
    /// The raw bytes, which the ledger stores if the content is invalid.
    pub body: Bytes,
    /// The decoded content, or the reason why it cannot be decoded or attributed to a pair.
    pub content: Result<CallbackContent, String>,
}

/// The decoded content of a [`CallbackDelivery`].
#[derive(Debug, Clone, PartialEq)]
pub enum CallbackContent {
    /// From [`CallbackQueue::Reports`].
    Report(Report),
    /// From [`CallbackQueue::DueTickets`].
    Ticket(Ticket),
    /// From [`CallbackQueue::DeadLetters`].
    DeadLettered(DeadLetteredMessage),
}

/// A dead-lettered message that a Recheck producer published, so its source still has the body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetteredMessage {
    /// The pair whose queue held the message.
    pub pair: Pair,
    /// The message's id.
    pub id: MessageId,
    /// The attempt number of the dead-lettered copy.
    pub attempt: u32,
    /// The error text to park the message with.
    pub error: String,
}

/// Opens subscriptions.
#[async_trait]
pub trait Subscriber: Send + Sync {
    /// Subscribes to a pair's queue, with at most `pair.prefetch` unacknowledged deliveries.
    /// Several subscriptions to one pair share its deliveries.
    async fn subscribe_to_pair(
        &self,
        pair: &PairSettings,
    ) -> Result<Box<dyn Subscription<MessageDelivery>>, TransportError>;

    /// Subscribes to `queue`, with at most `prefetch` unacknowledged deliveries.
    async fn subscribe_to_callback_queue(
        &self,
        queue: CallbackQueue,
        prefetch: u16,
    ) -> Result<Box<dyn Subscription<CallbackDelivery>>, TransportError>;

    /// Returns the broker's name of `queue`, for logs, readiness and metric labels.
    fn get_callback_queue_name(&self, queue: CallbackQueue) -> String;
}

/// A stream of deliveries of type `D`, which may be settled in any order.
///
/// Dropping a subscription requeues its unacknowledged deliveries. After any error it must be
/// dropped.
#[async_trait]
pub trait Subscription<D>: Send {
    /// Waits until a delivery is available. This method is cancel-safe.
    async fn wait_for_deliveries(&mut self) -> Result<(), TransportError>;

    /// Returns the available deliveries in queue order, without waiting for more. This method is
    /// not cancel-safe, because it may adjust the prefetch on the broker.
    async fn take_deliveries(&mut self) -> Result<Vec<D>, TransportError>;

    /// Removes deliveries from the queue. Unknown and already settled ids are ignored.
    async fn acknowledge_deliveries(&mut self, ids: &[DeliveryId]) -> Result<(), TransportError>;

    /// Moves a delivery to [`CallbackQueue::DeadLetters`]. `reason` explains why it is invalid.
    async fn reject_delivery(&mut self, id: DeliveryId, reason: &str)
    -> Result<(), TransportError>;

    /// Ends the subscription, once the broker has processed every acknowledgement.
    async fn close(self: Box<Self>) -> Result<(), TransportError>;
}
