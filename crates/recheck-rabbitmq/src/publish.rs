//! The publisher traits, with one channel for each kind of traffic.

use async_trait::async_trait;
use recheck_core::{ConsumerName, Pair, Topic, settings::TopicSettings};
use recheck_proto::{Report, Ticket};
use recheck_transport::{
    CallbackQueue, OutgoingMessage, PublishOutcome, PublisherFactory, ReportPublisher,
    TopicPublisher, TransportError,
};

use crate::{
    RabbitMqTransport,
    channel_publisher::{AmqpMessage, ChannelPublisher, QueuePublisher},
    properties::encode_properties,
    topology::Route,
};

struct RabbitMqTopicPublisher {
    transport: RabbitMqTransport,
    topic: Topic,
    topic_route: Route,
    content_type: Option<String>,
    initial_publisher: ChannelPublisher,
    redelivery_publisher: ChannelPublisher,
    delayed_ticket_publisher: QueuePublisher,
    immediate_ticket_publisher: QueuePublisher,
}

impl PublisherFactory for RabbitMqTransport {
    fn create_topic_publisher(&self, topic: &TopicSettings) -> Box<dyn TopicPublisher> {
        let work_queues = self.topology.list_internal_work_queues(topic);
        let delay_queue = self.topology.build_delay_queue(topic.recheck_after);
        let due_queue = self.topology.build_callback_queue(CallbackQueue::DueTickets);
        Box::new(RabbitMqTopicPublisher {
            transport: self.clone(),
            topic: topic.name.clone(),
            topic_route: self.topology.build_topic_route(topic),
            content_type: topic.content_type.clone(),
            initial_publisher: ChannelPublisher::new(self, work_queues),
            redelivery_publisher: ChannelPublisher::new(self, Vec::new()),
            delayed_ticket_publisher: QueuePublisher::new(self, delay_queue),
            immediate_ticket_publisher: QueuePublisher::new(self, due_queue),
        })
    }

    fn create_report_publisher(&self) -> Box<dyn ReportPublisher> {
        let queue = self.topology.build_callback_queue(CallbackQueue::Reports);
        Box::new(QueuePublisher::new(self, queue))
    }
}

#[async_trait]
impl ReportPublisher for QueuePublisher {
    async fn send_report(&self, report: &Report) -> Result<(), TransportError> {
        Ok(self.send_wire_message(report).await?)
    }
}

impl RabbitMqTopicPublisher {
    fn encode_batch(&self, batch: &[OutgoingMessage]) -> Vec<AmqpMessage> {
        let messages = batch.iter().map(|message| AmqpMessage {
            properties: encode_properties(
                message.envelope(),
                message.attempt(),
                self.content_type.as_deref(),
            ),
            body: message.envelope().body.clone(),
        });
        messages.collect()
    }
}

#[async_trait]
impl TopicPublisher for RabbitMqTopicPublisher {
    async fn ensure_connected(&self) -> Result<(), TransportError> {
        self.publish_batch(&[]).await.map(drop)
    }

    async fn publish_batch(
        &self,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError> {
        let batch = self.encode_batch(batch);
        Ok(self.initial_publisher.publish_batch(&self.topic_route, &batch).await?)
    }

    async fn redeliver_batch(
        &self,
        consumer: &ConsumerName,
        batch: &[OutgoingMessage],
    ) -> Result<Vec<PublishOutcome>, TransportError> {
        let pair = Pair { topic: self.topic.clone(), consumer: consumer.clone() };
        let route = Route::from_queue_name(self.transport.topology.build_work_queue_name(&pair));
        Ok(self.redelivery_publisher.publish_batch(&route, &self.encode_batch(batch)).await?)
    }

    async fn send_delayed_ticket(&self, ticket: &Ticket) -> Result<(), TransportError> {
        Ok(self.delayed_ticket_publisher.send_wire_message(ticket).await?)
    }

    async fn send_immediate_ticket(&self, ticket: &Ticket) -> Result<(), TransportError> {
        Ok(self.immediate_ticket_publisher.send_wire_message(ticket).await?)
    }
}
