//! Consuming with manual acknowledgements.

use std::{
    collections::BTreeMap,
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::try_join_all};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions},
    types::FieldTable,
};
use recheck_core::settings::PairSettings;
use recheck_transport::{
    CallbackDelivery, CallbackQueue, DeliveryId, MessageDelivery, Subscriber, Subscription,
    TransportError,
};

use crate::{
    RabbitMqTransport,
    channel_publisher::{AmqpMessage, QueuePublisher},
    connection::ChannelHandle,
    decode::AmqpDelivery,
    error::{RabbitMqError, run_amqp_operation},
    prefetch::{Prefetch, PrefetchLoad},
    properties::{FirstDeath, encode_dead_letter_properties},
    topology::QueueSpec,
};

struct UnacknowledgedDelivery {
    body_size: usize,
    /// Retained only for a user-managed queue, whose rejected deliveries Recheck forwards itself.
    dead_letter_body: Option<Bytes>,
}

/// An AMQP consumer on its own channel. Closing the channel requeues what is unacknowledged.
struct RabbitMqSubscription<D> {
    queue_name: String,
    handle: ChannelHandle,
    consumer: Consumer,
    prefetch: Prefetch,
    /// Deliveries that `take_deliveries` has not returned yet.
    received: Vec<AmqpDelivery>,
    unacknowledged: BTreeMap<DeliveryId, UnacknowledgedDelivery>,
    /// The last delivery under the previous prefetch count.
    last_id_before_resize: DeliveryId,
    /// Set for a user-managed queue, which would dead-letter to another exchange or to none.
    dead_letter_publisher: Option<QueuePublisher>,
    decode: Box<dyn Fn(AmqpDelivery) -> D + Send + Sync>,
}

#[async_trait]
impl Subscriber for RabbitMqTransport {
    async fn subscribe_to_pair(
        &self,
        pair: &PairSettings,
    ) -> Result<Box<dyn Subscription<MessageDelivery>>, TransportError> {
        // A subscriber polls the pause flag, and each poll of a missing queue would cost a channel
        // and an error in the broker's log.
        let queues =
            [self.topology.build_work_queue(pair), self.topology.build_pause_queue(&pair.pair)];
        self.declare_queues(&queues).await?;
        self.open_subscription(&queues[0], pair.prefetch, AmqpDelivery::into_message_delivery).await
    }

    async fn subscribe_to_callback_queue(
        &self,
        queue: CallbackQueue,
        prefetch: u16,
    ) -> Result<Box<dyn Subscription<CallbackDelivery>>, TransportError> {
        let queues = [self.topology.build_callback_queue(queue)];
        self.declare_queues(&queues).await?;
        let topology = self.topology.clone();
        let decode =
            move |delivery: AmqpDelivery| delivery.into_callback_delivery(queue, &topology);
        self.open_subscription(&queues[0], prefetch, decode).await
    }

    fn get_callback_queue_name(&self, queue: CallbackQueue) -> String {
        self.topology.build_callback_queue(queue).name
    }
}

impl RabbitMqTransport {
    async fn open_subscription<D: Send + 'static>(
        &self,
        queue: &QueueSpec,
        max_prefetch: u16,
        decode: impl Fn(AmqpDelivery) -> D + Send + Sync + 'static,
    ) -> Result<Box<dyn Subscription<D>>, TransportError> {
        let handle = self.consume_connection.open_channel().await?;
        let prefetch = Prefetch::new(max_prefetch);
        let consumer = start_consumer(&handle.channel, &queue.name, prefetch).await?;
        let dead_letter_publisher = queue.is_user_managed.then(|| {
            QueuePublisher::new(
                self,
                self.topology.build_callback_queue(CallbackQueue::DeadLetters),
            )
        });
        Ok(Box::new(RabbitMqSubscription {
            queue_name: queue.name.clone(),
            handle,
            consumer,
            prefetch,
            received: Vec::new(),
            unacknowledged: BTreeMap::new(),
            last_id_before_resize: DeliveryId(0),
            dead_letter_publisher,
            decode: Box::new(decode),
        }))
    }
}

async fn start_consumer(
    channel: &Channel,
    queue_name: &str,
    prefetch: Prefetch,
) -> Result<Consumer, RabbitMqError> {
    let consume = async {
        channel.basic_qos(prefetch.current_count, BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions::default();
        channel.basic_consume(queue_name.into(), "".into(), options, FieldTable::default()).await
    };
    run_amqp_operation("consume from queue", queue_name, consume).await
}

#[async_trait]
impl<D: Send> Subscription<D> for RabbitMqSubscription<D> {
    async fn wait_for_deliveries(&mut self) -> Result<(), TransportError> {
        if self.received.is_empty() {
            let item = self.consumer.next().await;
            self.record_delivery(item)?;
        }
        Ok(())
    }

    async fn take_deliveries(&mut self) -> Result<Vec<D>, TransportError> {
        self.record_buffered_deliveries()?;
        if let Some(prefetch) = self.prefetch.compute_resize(self.measure_load()) {
            self.resize_prefetch(prefetch).await?;
        }
        Ok(self.received.drain(..).map(&self.decode).collect())
    }

    /// Sends one cumulative frame for the deliveries that no unacknowledged one precedes.
    async fn acknowledge_deliveries(&mut self, ids: &[DeliveryId]) -> Result<(), TransportError> {
        let mut ids = ids.to_vec();
        ids.retain(|id| self.unacknowledged.remove(id).is_some());
        ids.sort_unstable();
        let first_unacknowledged = self.unacknowledged.keys().next();
        let prefix_length =
            ids.partition_point(|id| first_unacknowledged.is_none_or(|first| id < first));
        let (prefix, remainder) = ids.split_at(prefix_length);
        let channel = &self.handle.channel;
        let send_ack =
            |id: &DeliveryId, multiple| channel.basic_ack(id.0, BasicAckOptions { multiple });
        let mut acks = Vec::from_iter(prefix.last().map(|id| send_ack(id, true)));
        acks.extend(remainder.iter().map(|id| send_ack(id, false)));
        run_amqp_operation("acknowledge deliveries from", &self.queue_name, try_join_all(acks))
            .await?;
        Ok(())
    }

    async fn reject_delivery(
        &mut self,
        id: DeliveryId,
        reason: &str,
    ) -> Result<(), TransportError> {
        let Some(delivery) = self.unacknowledged.get(&id) else { return Ok(()) };
        if let Some(publisher) = &self.dead_letter_publisher
            && let Some(body) = delivery.dead_letter_body.clone()
        {
            let death = FirstDeath { queue_name: self.queue_name.clone(), reason: reason.into() };
            let properties = encode_dead_letter_properties(death);
            publisher.send_message(AmqpMessage { properties, body }).await?;
            return self.acknowledge_deliveries(&[id]).await;
        }
        self.unacknowledged.remove(&id);
        let reject = self.handle.channel.basic_reject(id.0, BasicRejectOptions { requeue: false });
        Ok(run_amqp_operation("reject a delivery from", &self.queue_name, reject).await?)
    }

    async fn close(self: Box<Self>) -> Result<(), TransportError> {
        let close = self.handle.channel.close(200, "".into());
        Ok(run_amqp_operation("close the subscription to", &self.queue_name, close).await?)
    }
}

impl<D> RabbitMqSubscription<D> {
    fn measure_load(&self) -> PrefetchLoad {
        let since_resize = (Excluded(self.last_id_before_resize), Unbounded);
        let mut load = PrefetchLoad::default();
        for (id, delivery) in self.unacknowledged.range(since_resize) {
            load.unacknowledged_count += 1;
            load.unacknowledged_bytes += delivery.body_size;
            load.delivery_count = id.0 - self.last_id_before_resize.0;
        }
        load
    }

    /// Replaces the AMQP consumer, because its prefetch count is immutable.
    async fn resize_prefetch(&mut self, prefetch: Prefetch) -> Result<(), RabbitMqError> {
        // The new consumer starts first, so that drain detection never sees a queue without one.
        let new_consumer = start_consumer(&self.handle.channel, &self.queue_name, prefetch).await?;
        let mut old_consumer = mem::replace(&mut self.consumer, new_consumer);
        let cancel = self.handle.channel.basic_cancel(old_consumer.tag(), Default::default());
        run_amqp_operation("cancel a consumer of queue", &self.queue_name, cancel).await?;
        while let Some(Some(item)) = old_consumer.next().now_or_never() {
            self.record_delivery(Some(item))?;
        }
        self.prefetch = prefetch;
        if let Some(last) = self.received.last() {
            self.last_id_before_resize = last.id;
        }
        // The two consumers' delivery tags can interleave, and a cumulative acknowledgement must
        // not cover a delivery that is still in lapin's buffer.
        self.record_buffered_deliveries()?;
        self.received.sort_by_key(|delivery| delivery.id);
        Ok(())
    }

    fn record_buffered_deliveries(&mut self) -> Result<(), RabbitMqError> {
        while let Some(item) = self.consumer.next().now_or_never() {
            self.record_delivery(item)?;
        }
        Ok(())
    }

    /// `item` is the next value of the consumer's stream, where `None` means that it was cancelled.
    fn record_delivery(
        &mut self,
        item: Option<Result<lapin::message::Delivery, lapin::Error>>,
    ) -> Result<(), RabbitMqError> {
        let queue_name = &self.queue_name;
        let delivery = item
            .ok_or_else(|| RabbitMqError::SubscriptionCancelled { queue_name: queue_name.clone() })?
            .map_err(|source| RabbitMqError::Operation {
                operation: format!("consume from queue {queue_name}"),
                source,
            })?;
        let id = DeliveryId(delivery.delivery_tag);
        let body = Bytes::from(delivery.data);
        let dead_letter_body = self.dead_letter_publisher.is_some().then(|| body.clone());
        self.unacknowledged
            .insert(id, UnacknowledgedDelivery { body_size: body.len(), dead_letter_body });
        self.received.push(AmqpDelivery {
            id,
            is_redelivered: delivery.redelivered,
            body,
            properties: delivery.properties,
        });
        Ok(())
    }
}
