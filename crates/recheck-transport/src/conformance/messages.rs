//! Conformance tests of publishing, consuming and settling.

use std::time::Duration;

use chrono::DateTime;
use recheck_core::Envelope;
use recheck_proto::{Report, Ticket};
use tokio::time::{Instant, timeout};

use super::{PREFETCH, TICKET_DELAY, TransportFixture, build_batch, receive_deliveries};
use crate::{
    CallbackContent, CallbackQueue, MessageDelivery, OutgoingMessage, PublishOutcome,
    ReceivedMessage,
};

fn collect_message_ids(deliveries: &[MessageDelivery]) -> Vec<&str> {
    let messages = deliveries.iter().flat_map(|delivery| delivery.messages.as_ref().unwrap());
    messages.map(|message| message.envelope.id.as_str()).collect()
}

/// Every field of the envelope, and the attempt number, survive the broker.
pub async fn published_message_reaches_every_consumer_unchanged(fixture: TransportFixture) {
    let created = DateTime::from_timestamp_millis(1_700_000_000_123).unwrap();
    let mut envelope = Envelope::new("é:2".parse().unwrap(), &b"\0\xff"[..], created);
    envelope.key = Some("é".to_owned());
    envelope.headers.insert("tenant".to_owned(), "a\nb".to_owned());
    envelope.expires = DateTime::from_timestamp_millis(1_800_000_000_456);
    envelope.predecessor_id = "é:1".parse().ok();
    envelope.publish_error = Some("too large".to_owned());
    envelope.discarded = true;
    let batch = [OutgoingMessage::new(envelope.clone(), 3).unwrap()];
    assert_eq!(fixture.publisher.publish_batch(&batch).await.unwrap(), [PublishOutcome::Confirmed]);

    for pair in [&fixture.billing, &fixture.shipping] {
        let mut subscription = fixture.transport.subscribe_to_pair(pair).await.unwrap();
        let delivery = receive_deliveries(&mut *subscription, 1).await.remove(0);
        let expected = ReceivedMessage { envelope: envelope.clone(), attempt: 3 };
        assert_eq!(delivery.messages, Ok(vec![expected]));
        assert!(!delivery.is_redelivered);
    }
}

/// A repair for one pair sends no copy to the topic's other pairs.
pub async fn redelivered_message_reaches_only_its_consumer(fixture: TransportFixture) {
    fixture.transport.create_topology().await.unwrap();
    let consumer = &fixture.billing.pair.consumer;
    let outcomes = fixture.publisher.redeliver_batch(consumer, &build_batch(2)).await.unwrap();
    assert_eq!(outcomes, vec![PublishOutcome::Confirmed; 2]);
    fixture.wait_for_stats(&fixture.billing, 2, 0).await;
    fixture.wait_for_stats(&fixture.shipping, 0, 0).await;
}

/// A message that no queue stored is never reported as confirmed, even in a large batch.
pub async fn redelivery_to_missing_queue_is_unroutable(fixture: TransportFixture) {
    let consumer = &fixture.billing.pair.consumer;
    let outcomes = fixture.publisher.redeliver_batch(consumer, &build_batch(300)).await.unwrap();
    assert_eq!(outcomes, vec![PublishOutcome::Unroutable; 300]);
}

/// Acknowledging a later delivery does not settle an earlier one.
pub async fn only_unacknowledged_deliveries_are_requeued(fixture: TransportFixture) {
    fixture.publish_messages(3).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    let deliveries = receive_deliveries(&mut *subscription, 3).await;
    assert_eq!(collect_message_ids(&deliveries), ["0", "1", "2"]);
    let settled_ids = [deliveries[2].id, deliveries[0].id];
    subscription.acknowledge_deliveries(&settled_ids).await.unwrap();
    subscription.acknowledge_deliveries(&settled_ids).await.unwrap();
    subscription.close().await.unwrap();

    fixture.wait_for_stats(&fixture.billing, 1, 0).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    let requeued = receive_deliveries(&mut *subscription, 1).await;
    assert_eq!(collect_message_ids(&requeued), ["1"]);
    assert!(requeued[0].is_redelivered);
}

/// A broker's default delivery limit (20 on RabbitMQ 4) must not drop a waiting message.
pub async fn delivery_survives_thirty_requeues(fixture: TransportFixture) {
    fixture.publish_messages(1).await;
    for requeue_count in 0..30 {
        let mut subscription = fixture.subscribe_to_billing().await;
        let deliveries = receive_deliveries(&mut *subscription, 1).await;
        assert_eq!(deliveries[0].is_redelivered, requeue_count > 0);
    }
}

/// Drain detection assumes that a subscription holds at most `prefetch` deliveries, apart from
/// those that it received while the transport was still raising its prefetch.
pub async fn prefetch_bounds_unacknowledged_deliveries(fixture: TransportFixture) {
    let message_count = 5 * PREFETCH;
    fixture.publish_messages(message_count).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    let warm_up = receive_deliveries(&mut *subscription, PREFETCH).await;
    let warm_up_ids: Vec<_> = warm_up.iter().map(|delivery| delivery.id).collect();
    subscription.acknowledge_deliveries(&warm_up_ids).await.unwrap();

    assert_eq!(receive_deliveries(&mut *subscription, PREFETCH).await.len(), PREFETCH);
    let ready_count = message_count - warm_up.len() - PREFETCH;
    fixture.wait_for_stats(&fixture.billing, ready_count as u32, 1).await;
    assert!(timeout(Duration::from_millis(200), subscription.wait_for_deliveries()).await.is_err());
}

/// Workers wait inside `select!`, so a wait is often cancelled or repeated.
pub async fn cancelled_wait_loses_no_delivery(fixture: TransportFixture) {
    let mut subscription = fixture.subscribe_to_billing().await;
    assert!(timeout(Duration::from_millis(50), subscription.wait_for_deliveries()).await.is_err());
    assert!(subscription.take_deliveries().await.unwrap().is_empty());
    fixture.publish_messages(2).await;
    for _ in 0..3 {
        subscription.wait_for_deliveries().await.unwrap();
    }
    assert_eq!(collect_message_ids(&receive_deliveries(&mut *subscription, 2).await), ["0", "1"]);
}

/// The callback service can park a rejected message by its pair and id.
pub async fn rejected_delivery_is_dead_lettered_with_its_pair(fixture: TransportFixture) {
    fixture.publish_messages(1).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    let delivery_id = receive_deliveries(&mut *subscription, 1).await[0].id;
    subscription.reject_delivery(delivery_id, "the test rejects it").await.unwrap();

    let delivery =
        fixture.receive_callback_deliveries(CallbackQueue::DeadLetters, 1).await.remove(0);
    let Ok(CallbackContent::DeadLettered(message)) = delivery.content else {
        panic!("expected a dead-lettered message, got {:?}", delivery.content);
    };
    assert_eq!(message.pair, fixture.billing.pair);
    assert_eq!(message.id.as_str(), "0");
    assert_eq!(message.attempt, 1);
    assert_eq!(fixture.transport.find_pair_by_queue(&delivery.source_queue), Some(message.pair));
    subscription.close().await.unwrap();
    fixture.wait_for_stats(&fixture.billing, 0, 0).await;
}

/// A marker from the callback service never overtakes a consumer's earlier report.
pub async fn reports_of_different_publishers_keep_their_order(fixture: TransportFixture) {
    let publishers = [(); 2].map(|()| fixture.transport.create_report_publisher());
    let mut expected = Vec::new();
    for (marker, publisher) in (1..=10).zip(publishers.iter().cycle()) {
        let report =
            Report { topic: "orders".into(), consumer: "billing".into(), marker, ..<_>::default() };
        publisher.send_report(&report).await.unwrap();
        expected.push(CallbackContent::Report(report));
    }
    let deliveries = fixture.receive_callback_deliveries(CallbackQueue::Reports, 10).await;
    let queue_name = fixture.transport.get_callback_queue_name(CallbackQueue::Reports);
    assert!(deliveries.iter().all(|delivery| delivery.source_queue == queue_name));
    let actual: Vec<_> = deliveries.into_iter().map(|delivery| delivery.content.unwrap()).collect();
    assert_eq!(actual, expected);
}

/// Both kinds of ticket arrive, and the delayed one no earlier than `recheck_after`.
pub async fn delayed_ticket_arrives_after_its_delay(fixture: TransportFixture) {
    let build_ticket =
        |id: &str| Ticket { topic: "orders".into(), ids: vec![id.into()], ..Ticket::default() };
    let immediate = build_ticket("immediate");
    let delayed = build_ticket("delayed");
    let queue = CallbackQueue::DueTickets;
    let mut subscription = fixture.transport.subscribe_to_callback_queue(queue, 4).await.unwrap();

    fixture.publisher.send_immediate_ticket(&immediate).await.unwrap();
    let first = receive_deliveries(&mut *subscription, 1).await.remove(0);
    assert_eq!(first.content, Ok(CallbackContent::Ticket(immediate)));

    let started_at = Instant::now();
    fixture.publisher.send_delayed_ticket(&delayed).await.unwrap();
    let second = receive_deliveries(&mut *subscription, 1).await.remove(0);
    assert_eq!(second.content, Ok(CallbackContent::Ticket(delayed)));
    assert!(started_at.elapsed() >= TICKET_DELAY);
}
