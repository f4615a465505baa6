//! Conformance tests of pause flags, statistics, topology and drain detection.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::timeout;

use super::{PREFETCH, TransportFixture, WAIT_TIMEOUT, build_batch, receive_deliveries};
use crate::{
    PublishOutcome, QueueStats,
    drain::{DrainAction, DrainEvent, DrainState, QueueSample},
};

/// Reading a flag, a queue or the topology leaves an empty broker empty.
pub async fn reads_create_nothing(fixture: TransportFixture) {
    let transport = &fixture.transport;
    for _ in 0..2 {
        assert!(!transport.is_paused(&fixture.billing.pair).await.unwrap());
        assert!(transport.get_queue_stats(&fixture.billing).await.unwrap_err().is_not_found());
        let report = transport.check_topology().await.unwrap();
        assert!(report.queue_count > 0);
        assert_eq!(report.missing_queues.len(), report.queue_count);
    }
}

/// Setting a flag twice needs only one call to clear it.
pub async fn pause_flag_is_idempotent_and_belongs_to_one_pair(fixture: TransportFixture) {
    let transport = &fixture.transport;
    for is_paused in [false, true, true, false, false] {
        transport.set_paused(&fixture.billing.pair, is_paused).await.unwrap();
        assert_eq!(transport.is_paused(&fixture.billing.pair).await.unwrap(), is_paused);
        assert!(!transport.is_paused(&fixture.shipping.pair).await.unwrap());
    }
}

/// A delivery that a consumer holds is not ready, and becomes ready again when it is requeued.
pub async fn stats_count_ready_deliveries_and_subscriptions(fixture: TransportFixture) {
    fixture.publish_messages(3).await;
    fixture.wait_for_stats(&fixture.billing, 3, 0).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    receive_deliveries(&mut *subscription, 3).await;
    fixture.wait_for_stats(&fixture.billing, 0, 1).await;
    drop(subscription);
    fixture.wait_for_stats(&fixture.billing, 3, 0).await;
}

/// Creating the topology again keeps the queued messages.
pub async fn topology_is_created_and_deleted(fixture: TransportFixture) {
    let transport = &fixture.transport;
    transport.create_topology().await.unwrap();
    fixture.publish_messages(1).await;
    transport.create_topology().await.unwrap();
    fixture.wait_for_stats(&fixture.billing, 1, 0).await;
    let report = transport.check_topology().await.unwrap();
    assert!(report.missing_queues.is_empty() && report.findings.is_empty(), "{report:?}");

    transport.delete_topology().await.unwrap();
    assert_eq!(transport.check_topology().await.unwrap().missing_queues.len(), report.queue_count);
}

/// The topic's other pair keeps its messages.
pub async fn deleting_pair_queue_ends_its_subscription_and_clears_its_flag(
    fixture: TransportFixture,
) {
    let transport = &fixture.transport;
    let pair = &fixture.billing.pair;
    fixture.publish_messages(1).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    receive_deliveries(&mut *subscription, 1).await;
    transport.set_paused(pair, true).await.unwrap();

    transport.delete_pair_queue(pair).await.unwrap();
    assert!(timeout(WAIT_TIMEOUT, subscription.wait_for_deliveries()).await.unwrap().is_err());
    assert!(!transport.is_paused(pair).await.unwrap());
    assert!(transport.get_queue_stats(&fixture.billing).await.unwrap_err().is_not_found());
    fixture.wait_for_stats(&fixture.shipping, 1, 0).await;
}

/// A restored queue receives first deliveries and redeliveries, one copy of each.
pub async fn restored_queue_receives_published_messages(fixture: TransportFixture) {
    let pair = &fixture.billing.pair;
    fixture.publish_messages(1).await;
    fixture.transport.delete_pair_queue(pair).await.unwrap();
    for _ in 0..2 {
        let stats = fixture.transport.restore_pair_queue(&fixture.billing).await.unwrap();
        assert_eq!(stats, QueueStats::default());
    }

    fixture.publish_messages(1).await;
    let outcomes = fixture.publisher.redeliver_batch(&pair.consumer, &build_batch(1)).await;
    assert_eq!(outcomes.unwrap(), [PublishOutcome::Confirmed]);
    fixture.wait_for_stats(&fixture.billing, 2, 0).await;
    assert_eq!(
        fixture.transport.restore_pair_queue(&fixture.billing).await.unwrap().ready_count,
        2
    );
}

/// The transport's detector, fed with its own samples, never mistakes a backlog for a drained queue.
pub async fn drain_is_detected_only_after_backlog_is_settled(fixture: TransportFixture) {
    let message_count = 6 * PREFETCH;
    fixture.publish_messages(message_count).await;
    fixture.wait_for_stats(&fixture.billing, message_count as u32, 0).await;
    let mut driver = DetectorDriver::new(&fixture);
    assert!(!driver.sample_until_drained().await, "the queue has no consumer");

    let mut subscription = fixture.subscribe_to_billing().await;
    assert!(!driver.sample_until_drained().await, "the consumer has settled nothing");

    let mut settled_count = 0;
    while settled_count < message_count {
        let deliveries = receive_deliveries(&mut *subscription, 1).await;
        let ids: Vec<_> = deliveries.iter().map(|delivery| delivery.id).collect();
        subscription.acknowledge_deliveries(&ids).await.unwrap();
        driver.apply_event(DrainEvent::DeliveriesSettled { count: ids.len() as u64 });
        settled_count += ids.len();
    }
    fixture.wait_for_stats(&fixture.billing, 0, 1).await;
    assert!(driver.sample_until_drained().await);
}

/// Drives the detector of `orders/billing` on a simulated ledger clock.
struct DetectorDriver<'a> {
    fixture: &'a TransportFixture,
    state: DrainState,
    published_at: DateTime<Utc>,
    now: DateTime<Utc>,
}

impl<'a> DetectorDriver<'a> {
    fn new(fixture: &'a TransportFixture) -> Self {
        let now = DateTime::from_timestamp(1_700_000_000, 0).unwrap();
        Self { fixture, state: DrainState::default(), published_at: now, now }
    }

    fn apply_event(&mut self, event: DrainEvent<'_>) -> Option<DrainAction> {
        let detector = self.fixture.transport.get_drain_detector(&self.fixture.billing.pair);
        detector.handle_event(&mut self.state, event, self.now)
    }

    /// Takes ten samples a simulated second apart, and returns whether the queue counts as drained.
    async fn sample_until_drained(&mut self) -> bool {
        let pair = &self.fixture.billing;
        for _ in 0..10 {
            self.now += Duration::from_secs(1);
            let sample = QueueSample {
                stats: self.fixture.transport.get_queue_stats(pair).await.unwrap(),
                round_number: self.state.round_number,
                sampled_after: self.now,
                earliest_due: self.published_at,
            };
            if let Some(DrainAction::SendMarker(marker)) =
                self.apply_event(DrainEvent::Sampled { sample, pair })
            {
                self.apply_event(DrainEvent::MarkerReceived(marker));
            }
        }
        self.state.drained_before >= Some(self.published_at)
    }
}
