//! Persistent, mandatory publishing on one channel, with pipelined confirms.

use std::{collections::HashSet, slice, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use lapin::{
    BasicProperties, Channel, Confirmation,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use recheck_proto::WireMessage;
use recheck_transport::PublishOutcome;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    RabbitMqTransport,
    connection::ChannelHandle,
    error::{RabbitMqError, run_amqp_operation},
    properties::create_persistent_properties,
    topology::{QueueSpec, Route},
};

/// The interval at which the channel is replaced and the queues are declared again. No confirm
/// reveals a missing binding while another binding of the topic still matches.
const REDECLARE_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(crate) struct AmqpMessage {
    pub(crate) properties: BasicProperties,
    pub(crate) body: Bytes,
}

struct ConfirmChannel {
    handle: ChannelHandle,
    opened_at: Instant,
}

/// Publishes one batch at a time.
pub(crate) struct ChannelPublisher {
    transport: RabbitMqTransport,
    /// Declared each time that a channel is opened.
    required_queues: Vec<QueueSpec>,
    /// `None` while a batch is in flight, so that an error or a cancellation discards the channel
    /// together with its outstanding confirms.
    idle_channel: Mutex<Option<ConfirmChannel>>,
}

impl ChannelPublisher {
    pub(crate) fn new(transport: &RabbitMqTransport, required_queues: Vec<QueueSpec>) -> Self {
        Self { transport: transport.clone(), required_queues, idle_channel: Mutex::default() }
    }

    /// Publishes messages with distinct ids, and returns their outcomes in the same order.
    pub(crate) async fn publish_batch(
        &self,
        route: &Route,
        batch: &[AmqpMessage],
    ) -> Result<Vec<PublishOutcome>, RabbitMqError> {
        match self.try_publish_batch(route, batch).await {
            Err(error) if error.get_precondition_failure().is_some() => {
                self.publish_individually(route, batch).await
            }
            result => result,
        }
    }

    /// Finds the invalid messages of a batch. The broker closes the channel without naming them.
    async fn publish_individually(
        &self,
        route: &Route,
        batch: &[AmqpMessage],
    ) -> Result<Vec<PublishOutcome>, RabbitMqError> {
        let mut outcomes = Vec::with_capacity(batch.len());
        for message in batch {
            match self.try_publish_batch(route, slice::from_ref(message)).await {
                Ok(outcome) => outcomes.extend(outcome),
                Err(error) => {
                    let reason = error.get_precondition_failure().ok_or(error)?;
                    outcomes.push(PublishOutcome::Rejected(reason));
                }
            }
        }
        Ok(outcomes)
    }

    async fn try_publish_batch(
        &self,
        route: &Route,
        batch: &[AmqpMessage],
    ) -> Result<Vec<PublishOutcome>, RabbitMqError> {
        let mut idle_channel = self.idle_channel.lock().await;
        let channel = match idle_channel.take() {
            Some(idle)
                if idle.handle.is_usable() && idle.opened_at.elapsed() < REDECLARE_INTERVAL =>
            {
                idle
            }
            _ => self.open_confirm_channel().await?,
        };
        let publish = publish_pipelined(&channel.handle.channel, route, batch);
        let outcomes =
            run_amqp_operation("publish with routing key", &route.routing_key, publish).await?;
        // An unroutable message discards the channel, so the next batch declares the queues again.
        if !outcomes.contains(&PublishOutcome::Unroutable) {
            *idle_channel = Some(channel);
        }
        Ok(outcomes)
    }

    async fn open_confirm_channel(&self) -> Result<ConfirmChannel, RabbitMqError> {
        let handle = self.transport.publish_connection.open_channel().await?;
        self.transport.declare_queues(&self.required_queues).await?;
        let select = handle.channel.confirm_select(ConfirmSelectOptions::default());
        run_amqp_operation("enable", "publisher confirms", select).await?;
        Ok(ConfirmChannel { handle, opened_at: Instant::now() })
    }
}

async fn publish_pipelined(
    channel: &Channel,
    route: &Route,
    batch: &[AmqpMessage],
) -> Result<Vec<PublishOutcome>, lapin::Error> {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let publishes = batch.iter().map(|message| {
        let exchange = route.exchange.as_str().into();
        let routing_key = route.routing_key.as_str().into();
        let properties = message.properties.clone();
        channel.basic_publish(exchange, routing_key, options, &message.body, properties)
    });
    let confirms = try_join_all(try_join_all(publishes).await?).await?;

    // lapin can attach a returned message to another message's confirm, so match returns by id.
    let ack_flags: Vec<bool> = confirms.iter().map(Confirmation::is_ack).collect();
    let returned_ids: HashSet<_> = confirms
        .into_iter()
        .filter_map(Confirmation::take_message)
        .map(|returned| returned.delivery.properties.message_id().clone())
        .collect();
    let outcomes = batch.iter().zip(ack_flags).map(|(message, is_ack)| match is_ack {
        _ if returned_ids.contains(message.properties.message_id()) => PublishOutcome::Unroutable,
        true => PublishOutcome::Confirmed,
        false => PublishOutcome::Refused,
    });
    Ok(outcomes.collect())
}

/// Sends single messages to one of Recheck's internal queues.
pub(crate) struct QueuePublisher {
    route: Route,
    publisher: ChannelPublisher,
}

impl QueuePublisher {
    pub(crate) fn new(transport: &RabbitMqTransport, queue: QueueSpec) -> Self {
        let route = Route::from_queue_name(queue.name.clone());
        Self { route, publisher: ChannelPublisher::new(transport, vec![queue]) }
    }

    pub(crate) async fn send_wire_message<T: WireMessage>(
        &self,
        message: &T,
    ) -> Result<(), RabbitMqError> {
        let properties = create_persistent_properties().with_content_type(T::CONTENT_TYPE.into());
        self.send_message(AmqpMessage { properties, body: message.to_bytes().into() }).await
    }

    pub(crate) async fn send_message(&self, message: AmqpMessage) -> Result<(), RabbitMqError> {
        match self.publisher.try_publish_batch(&self.route, &[message]).await?.as_slice() {
            [PublishOutcome::Confirmed] => Ok(()),
            _ => Err(RabbitMqError::Refused { queue_name: self.route.routing_key.clone() }),
        }
    }
}
