//! Publishing messages, tickets and reports.

use async_trait::async_trait;
use recheck_core::{ConsumerName, Envelope, MessageValidationError, settings::TopicSettings};
use recheck_proto::{Report, Ticket};

use crate::TransportError;

/// One copy of a message, validated against the size and header limits.
#[derive(Debug, Clone)]
pub struct OutgoingMessage {
    envelope: Envelope,
    attempt: u32,
}

impl OutgoingMessage {
    /// Validates `envelope`. `attempt` is 1 for the first delivery.
    pub fn new(envelope: Envelope, attempt: u32) -> Result<Self, MessageValidationError> {
        envelope.validate()?;
        Ok(Self { envelope, attempt })
    }

    /// Returns the message.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Returns the attempt number, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// The broker's response for one published message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PublishOutcome {
    /// Every queue that the message was routed to stored it.
    Confirmed,
    /// At least one of those queues is full or failing. The other queues stored the message.
    Refused,
    /// The message matched no queue.
    Unroutable,
    /// The broker can never accept the message, for the given reason.
    Rejected(String),
}

/// Creates publishers. Each connects on first use, and a stalled one delays no other.
pub trait PublisherFactory: Send + Sync {
    /// Creates the publisher of one topic's messages and tickets.
    fn create_topic_publisher(&self, topic: &TopicSettings) -> Box<dyn TopicPublisher>;

    /// Creates a publisher of consumer reports and drain markers.
    fn create_report_publisher(&self) -> Box<dyn ReportPublisher>;
}

/// Publishes one topic's messages and tickets durably.
///
/// The ids within a batch must be distinct. A batch has one outcome for each message, in the
/// batch's order, however the transport groups the messages on the broker.
#[async_trait]
pub trait TopicPublisher: Send + Sync {
    /// Succeeds if the broker accepts publishes. It publishes no message.
    async fn ensure_connected(&self) -> Result<(), TransportError>;

    /// Publishes `batch` to every consumer of the topic.
    async fn publish_batch(
        &self,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError>;

    /// Publishes `batch` to `consumer` alone. A missing queue is not created.
    async fn redeliver_batch(
        &self,
        consumer: &ConsumerName,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError>;

    /// Sends a ticket that reaches the callback service after the topic's `recheck_after`.
    async fn send_delayed_ticket(&self, ticket: &Ticket) -> Result<(), TransportError>;

    /// Sends a ticket that reaches the callback service without delay, as a half message needs.
    async fn send_immediate_ticket(&self, ticket: &Ticket) -> Result<(), TransportError>;
}

/// Publishes reports to the callback service.
#[async_trait]
pub trait ReportPublisher: Send + Sync {
    /// Sends `report`, and returns once the broker has stored it.
    ///
    /// A pair's reports are delivered in the order in which they were stored, whichever publisher
    /// sent them. Drain detection depends on a marker never overtaking an earlier report.
    async fn send_report(&self, report: &Report) -> Result<(), TransportError>;
}
