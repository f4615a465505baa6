//! Direct access to RabbitMQ, to simulate a third-party client or an operator's mistake.
//!
//! Every `suffix` is a queue name without the namespace, such as `work.orders.billing`.

use lapin::{BasicProperties, Channel, Connection, options::QueueDeclareOptions};
use tokio::sync::Mutex;

use crate::{TestSystem, wait_until};

/// The result of a passive queue declaration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueStats {
    /// Ready messages only. Unacknowledged deliveries are not counted.
    pub message_count: u32,
    pub consumer_count: u32,
}

impl QueueStats {
    /// A queue with no messages and no consumers.
    pub const IDLE: Self = Self { message_count: 0, consumer_count: 0 };
}

/// Reuses one connection for polling, because an AMQP handshake for each poll would use more CPU
/// than the system under test. It never publishes, so a memory alarm cannot block it.
#[derive(Default)]
pub(crate) struct CachedConnection {
    entry: Mutex<Option<CacheEntry>>,
}

struct CacheEntry {
    url: String,
    connection: Connection,
}

impl CachedConnection {
    /// Opens a channel, reconnecting if `url` has changed or the connection has failed.
    async fn open_channel(&self, url: &str) -> lapin::Result<Channel> {
        let mut entry = self.entry.lock().await;
        if let Some(cached) = &*entry
            && cached.url == url
            && let Ok(channel) = cached.connection.create_channel().await
        {
            return Ok(channel);
        }
        let connection = Connection::connect(url, Default::default()).await?;
        entry
            .insert(CacheEntry { url: url.to_owned(), connection })
            .connection
            .create_channel()
            .await
    }
}

impl TestSystem {
    /// Prefixes `suffix` with this system's namespace.
    pub fn get_queue_name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.namespace)
    }

    /// Opens a channel on a new connection.
    pub async fn open_channel(&self) -> Channel {
        self.try_open_channel().await.unwrap()
    }

    /// Returns `None` if the queue does not exist.
    pub async fn get_queue_stats(&self, suffix: &str) -> Option<QueueStats> {
        let channel = self.polling_connection.open_channel(&self.env["AMQP_URL"]).await.unwrap();
        let options = QueueDeclareOptions::default().passive();
        let queue_name = self.get_queue_name(suffix).into();
        let queue = channel.queue_declare(queue_name, options, Default::default()).await.ok()?;
        Some(QueueStats {
            message_count: queue.message_count(),
            consumer_count: queue.consumer_count(),
        })
    }

    pub async fn wait_for_queue_stats(&self, suffix: &str, expected: QueueStats) {
        wait_until(&format!("queue {suffix} to have {expected:?}"), async || {
            self.get_queue_stats(suffix).await == Some(expected)
        })
        .await;
    }

    /// Simulates message loss: waits until the queue has `message_count` messages and no consumer,
    /// and then purges it.
    pub async fn wait_and_purge_queue(&self, suffix: &str, message_count: u32) {
        self.wait_for_queue_stats(suffix, QueueStats { message_count, consumer_count: 0 }).await;
        assert_eq!(self.purge_queue(suffix).await, message_count, "messages purged from {suffix}");
    }

    /// Returns the number of purged messages.
    pub async fn try_purge_queue(&self, suffix: &str) -> lapin::Result<u32> {
        let channel = self.try_open_channel().await?;
        channel.queue_purge(self.get_queue_name(suffix).into(), Default::default()).await
    }

    /// Like [`Self::try_purge_queue`], but panics on an error.
    pub async fn purge_queue(&self, suffix: &str) -> u32 {
        self.try_purge_queue(suffix).await.unwrap()
    }

    /// Deletes a queue, including its messages.
    pub async fn try_delete_queue(&self, suffix: &str) -> lapin::Result<()> {
        let channel = self.try_open_channel().await?;
        channel.queue_delete(self.get_queue_name(suffix).into(), Default::default()).await.map(drop)
    }

    /// Like [`Self::try_delete_queue`], but panics on an error.
    pub async fn delete_queue(&self, suffix: &str) {
        self.try_delete_queue(suffix).await.unwrap();
    }

    /// Deletes the namespace's exchange.
    pub async fn delete_exchange(&self) {
        let channel = self.open_channel().await;
        channel.exchange_delete(self.namespace.as_str().into(), Default::default()).await.unwrap();
    }

    /// Publishes to a queue through the default exchange, and waits for the publisher confirm.
    pub async fn publish_raw(&self, suffix: &str, properties: BasicProperties, body: &[u8]) {
        let channel = self.open_channel().await;
        channel.confirm_select(Default::default()).await.unwrap();
        let routing_key = self.get_queue_name(suffix).into();
        let confirmation = channel
            .basic_publish("".into(), routing_key, Default::default(), body, properties)
            .await
            .unwrap();
        assert!(confirmation.await.unwrap().is_ack(), "RabbitMQ nacked a message for {suffix}");
    }

    /// Publishes a ticket or a report in its JSON encoding.
    pub async fn publish_json(&self, suffix: &str, body: serde_json::Value) {
        let properties = BasicProperties::default().with_content_type("application/json".into());
        self.publish_raw(suffix, properties, body.to_string().as_bytes()).await;
    }

    async fn try_open_channel(&self) -> lapin::Result<Channel> {
        let connection = Connection::connect(&self.env["AMQP_URL"], Default::default()).await?;
        connection.create_channel().await
    }
}
