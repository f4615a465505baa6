//! The tests that every [`Transport`] must pass.
//!
//! [`generate_conformance_tests!`](crate::generate_conformance_tests) declares one test for each
//! function of [`messages`] and [`queues`].
#![expect(clippy::unwrap_used, reason = "a failed operation fails the test")]

pub mod messages;
pub mod queues;

use std::{sync::Arc, time::Duration};

use chrono::DateTime;
use recheck_core::{
    Config, Envelope,
    settings::{PairSettings, Settings},
};
use tokio::time::{sleep, timeout};

use crate::{
    CallbackDelivery, CallbackQueue, MessageDelivery, OutgoingMessage, PublishOutcome, QueueStats,
    Subscription, TopicPublisher, Transport,
};

const WAIT_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The `prefetch` of both pairs.
const PREFETCH: usize = 8;
/// The topic's `recheck_after`.
const TICKET_DELAY: Duration = Duration::from_millis(400);

/// A transport whose topic `orders` has the consumers `billing` and `shipping`, with no queue yet.
pub struct TransportFixture {
    /// The transport under test.
    pub transport: Arc<dyn Transport>,
    /// The publisher of `orders`.
    pub publisher: Box<dyn TopicPublisher>,
    /// The pair `orders/billing`.
    pub billing: Arc<PairSettings>,
    /// The pair `orders/shipping`.
    pub shipping: Arc<PairSettings>,
}

impl TransportFixture {
    /// Returns the configuration that the suite expects. `namespace` must be unused on the broker.
    pub fn build_config(broker_url: &str, namespace: &str) -> Config {
        let delay_ms = TICKET_DELAY.as_millis();
        let text = format!(
            r#"
            broker = {{ url = "{broker_url}", namespace = "{namespace}" }}
            producers.shop = {{}}
            [topics.orders]
            producer = "shop"
            outbox = true
            recheck_after = "{delay_ms}ms"
            to.billing.prefetch = {PREFETCH}
            to.shipping.prefetch = {PREFETCH}
            "#
        );
        text.parse().unwrap()
    }

    /// `settings` is the resolved result of [`TransportFixture::build_config`].
    pub fn new(settings: &Settings, transport: Arc<dyn Transport>) -> Self {
        let pairs: Vec<_> = settings.pairs.values().cloned().collect();
        let [billing, shipping] = pairs.try_into().unwrap();
        let publisher = transport.create_topic_publisher(&billing.topic);
        Self { transport, publisher, billing, shipping }
    }

    /// Publishes the ids `0..count` to both pairs, and asserts that the broker confirms each.
    pub async fn publish_messages(&self, count: usize) {
        let outcomes = self.publisher.publish_batch(&build_batch(count)).await.unwrap();
        assert_eq!(outcomes, vec![PublishOutcome::Confirmed; count]);
    }

    /// Subscribes to `orders/billing`.
    pub async fn subscribe_to_billing(&self) -> Box<dyn Subscription<MessageDelivery>> {
        self.transport.subscribe_to_pair(&self.billing).await.unwrap()
    }

    /// Waits for `count` deliveries from `queue`, and does not acknowledge them.
    pub async fn receive_callback_deliveries(
        &self,
        queue: CallbackQueue,
        count: usize,
    ) -> Vec<CallbackDelivery> {
        let mut subscription = self.transport.subscribe_to_callback_queue(queue, 64).await.unwrap();
        receive_deliveries(&mut *subscription, count).await
    }

    /// Waits until the queue of `pair` has the given counts.
    pub async fn wait_for_stats(&self, pair: &PairSettings, ready_count: u32, consumer_count: u32) {
        let expected = QueueStats { ready_count, consumer_count };
        let mut actual = None;
        let poll = async {
            while actual != Some(expected) {
                sleep(POLL_INTERVAL).await;
                actual = Some(self.transport.get_queue_stats(pair).await.unwrap());
            }
        };
        timeout(WAIT_TIMEOUT, poll).await.ok();
        assert_eq!(actual, Some(expected), "queue of {}", pair.pair);
    }
}

/// Builds a message with the id `index` and a body of `body_size` bytes.
pub fn build_message(index: usize, body_size: usize) -> OutgoingMessage {
    let created = DateTime::from_timestamp_millis(1_700_000_000_123).unwrap();
    let envelope = Envelope::new(index.to_string().parse().unwrap(), vec![0; body_size], created);
    OutgoingMessage::new(envelope, 1).unwrap()
}

/// Builds small messages with the ids `0..count`.
pub fn build_batch(count: usize) -> Vec<OutgoingMessage> {
    (0..count).map(|index| build_message(index, 1)).collect()
}

/// Waits until `subscription` has yielded at least `count` deliveries.
pub async fn receive_deliveries<D>(subscription: &mut dyn Subscription<D>, count: usize) -> Vec<D> {
    let mut deliveries = Vec::new();
    while deliveries.len() < count {
        timeout(WAIT_TIMEOUT, subscription.wait_for_deliveries()).await.unwrap().unwrap();
        deliveries.extend(subscription.take_deliveries().await.unwrap());
    }
    deliveries
}

/// Declares the conformance tests. `$test_attribute` is the async test attribute to use, and
/// `$fixture` an expression, which may await, that yields a new [`TransportFixture`].
#[macro_export]
macro_rules! generate_conformance_tests {
    (#[$test_attribute:meta] $fixture:expr) => {
        $crate::generate_conformance_tests!(#[$test_attribute] $fixture; messages:
            published_message_reaches_every_consumer_unchanged,
            redelivered_message_reaches_only_its_consumer,
            redelivery_to_missing_queue_is_unroutable,
            only_unacknowledged_deliveries_are_requeued,
            delivery_survives_thirty_requeues,
            prefetch_bounds_unacknowledged_deliveries,
            cancelled_wait_loses_no_delivery,
            rejected_delivery_is_dead_lettered_with_its_pair,
            reports_of_different_publishers_keep_their_order,
            delayed_ticket_arrives_after_its_delay
        );
        $crate::generate_conformance_tests!(#[$test_attribute] $fixture; queues:
            reads_create_nothing,
            pause_flag_is_idempotent_and_belongs_to_one_pair,
            stats_count_ready_deliveries_and_subscriptions,
            topology_is_created_and_deleted,
            deleting_pair_queue_ends_its_subscription_and_clears_its_flag,
            restored_queue_receives_published_messages,
            drain_is_detected_only_after_backlog_is_settled
        );
    };
    (#[$test_attribute:meta] $fixture:expr; $module:ident: $($name:ident),+) => {$(
        #[$test_attribute]
        async fn $name() {
            $crate::conformance::$module::$name($fixture).await;
        }
    )+};
}
