//! Publishing to a [`MemoryTransport`].

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{ConsumerName, Pair, Topic, settings::TopicSettings};
use recheck_proto::{Report, Ticket};
use tokio::time::Instant;

use super::{
    MemoryTransport,
    broker::{Broker, BrokerState, DelayedTicket, Payload, QueueId},
};
use crate::{
    CallbackContent, CallbackQueue, OutgoingMessage, PublishOutcome, PublisherFactory,
    ReceivedMessage, ReportPublisher, TopicPublisher, TransportError,
};

struct MemoryTopicPublisher {
    broker: Arc<Broker>,
    topic: Topic,
    consumers: Vec<ConsumerName>,
    ticket_delay: Duration,
}

impl PublisherFactory for MemoryTransport {
    fn create_topic_publisher(&self, topic: &TopicSettings) -> Box<dyn TopicPublisher> {
        Box::new(MemoryTopicPublisher {
            broker: self.broker.clone(),
            topic: topic.name.clone(),
            consumers: topic.consumers.clone(),
            ticket_delay: topic.recheck_after,
        })
    }

    fn create_report_publisher(&self) -> Box<dyn ReportPublisher> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl ReportPublisher for MemoryTransport {
    async fn send_report(&self, report: &Report) -> Result<(), TransportError> {
        let content = CallbackContent::Report(report.clone());
        self.broker
            .run_operation(|state| state.push_callback_content(CallbackQueue::Reports, content))
    }
}

impl MemoryTopicPublisher {
    fn build_pair(&self, consumer: &ConsumerName) -> Pair {
        Pair { topic: self.topic.clone(), consumer: consumer.clone() }
    }
}

#[async_trait]
impl TopicPublisher for MemoryTopicPublisher {
    async fn ensure_connected(&self) -> Result<(), TransportError> {
        self.publish_batch(&[]).await.map(drop)
    }

    async fn publish_batch(
        &self,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError> {
        self.broker.run_operation(|state| {
            for consumer in &self.consumers {
                enqueue_batch(state, self.build_pair(consumer), batch);
            }
            build_outcomes(!self.consumers.is_empty(), batch.len())
        })
    }

    async fn redeliver_batch(
        &self,
        consumer: &ConsumerName,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError> {
        let pair = self.build_pair(consumer);
        self.broker.run_operation(|state| {
            let is_routable = state.queues.contains_key(&QueueId::Pair(pair.clone()));
            if is_routable {
                enqueue_batch(state, pair, batch);
            }
            build_outcomes(is_routable, batch.len())
        })
    }

    async fn send_delayed_ticket(&self, ticket: &Ticket) -> Result<(), TransportError> {
        let due_at = Instant::now() + self.ticket_delay;
        let delayed = DelayedTicket { due_at, ticket: ticket.clone() };
        self.broker.run_operation(|state| state.delayed_tickets.push(delayed))
    }

    async fn send_immediate_ticket(&self, ticket: &Ticket) -> Result<(), TransportError> {
        let content = CallbackContent::Ticket(ticket.clone());
        self.broker
            .run_operation(|state| state.push_callback_content(CallbackQueue::DueTickets, content))
    }
}

fn enqueue_batch(state: &mut BrokerState, pair: Pair, batch: &[OutgoingMessage]) {
    *state.published_counts.entry(pair.clone()).or_default() += batch.len();
    let chunk_size = state.max_messages_per_delivery.max(1);
    let queue = state.ensure_queue(&QueueId::Pair(pair));
    for chunk in batch.chunks(chunk_size) {
        let messages = chunk.iter().map(|message| ReceivedMessage {
            envelope: message.envelope().clone(),
            attempt: message.attempt(),
        });
        queue.push_payload(Payload::Messages(messages.collect()));
    }
}

fn build_outcomes(is_routable: bool, message_count: usize) -> Vec<PublishOutcome> {
    let outcome = if is_routable { PublishOutcome::Confirmed } else { PublishOutcome::Unroutable };
    vec![outcome; message_count]
}
