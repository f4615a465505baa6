//! Batch publishing for the baselines.

use anyhow::{Result, bail};
use chrono::Utc;
use recheck_core::{Envelope, settings::TopicSettings};
use recheck_transport::{OutgoingMessage, PublishOutcome, PublisherFactory, TopicPublisher};

/// Publishes on its own channel, and requires a confirm for every message.
pub(super) struct BatchPublisher {
    publisher: Box<dyn TopicPublisher>,
}

impl BatchPublisher {
    /// The messages have no content type, whichever `topic` configures.
    pub(super) async fn connect(
        transport: &impl PublisherFactory,
        topic: &TopicSettings,
    ) -> Result<Self> {
        let topic = TopicSettings { content_type: None, ..topic.clone() };
        let publisher = transport.create_topic_publisher(&topic);
        publisher.ensure_connected().await?;
        Ok(Self { publisher })
    }

    pub(super) async fn publish_batch(&self, batch: &[OutgoingMessage]) -> Result<()> {
        let outcomes = self.publisher.publish_batch(batch).await?;
        match outcomes.iter().find(|outcome| **outcome != PublishOutcome::Confirmed) {
            Some(outcome) => {
                bail!("failed to publish a batch of {} messages: {outcome:?}", batch.len())
            }
            None => Ok(()),
        }
    }

    /// Publishes one message with an empty body for each of `order_ids`.
    pub(super) async fn publish_ids(&self, order_ids: &[i64]) -> Result<()> {
        let batch = order_ids.iter().map(|&order_id| build_message(order_id, Vec::new()));
        self.publish_batch(&batch.collect::<Result<Vec<_>>>()?).await
    }
}

pub(super) fn build_message(order_id: i64, body: Vec<u8>) -> Result<OutgoingMessage> {
    let envelope = Envelope::new(order_id.to_string().parse()?, body, Utc::now());
    Ok(OutgoingMessage::new(envelope, 1)?)
}

pub(super) fn parse_order_ids<'a>(envelopes: impl Iterator<Item = &'a Envelope>) -> Vec<i64> {
    envelopes.filter_map(|envelope| envelope.id.as_str().parse().ok()).collect()
}
