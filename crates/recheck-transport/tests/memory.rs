//! The in-memory transport passes the conformance suite, and injects the faults that it offers.
#![expect(clippy::unwrap_used, reason = "a failed operation fails the test")]

use std::sync::Arc;

use recheck_transport::{
    TransportErrorKind,
    conformance::{TransportFixture, receive_deliveries},
    generate_conformance_tests,
    memory::MemoryTransport,
};

fn create_fixture() -> (MemoryTransport, TransportFixture) {
    let settings = TransportFixture::build_config("memory:", "test").resolve().unwrap();
    let transport = MemoryTransport::new(&settings);
    (transport.clone(), TransportFixture::new(&settings, Arc::new(transport)))
}

generate_conformance_tests!(
    #[tokio::test(start_paused = true)]
    create_fixture().1
);

#[tokio::test(start_paused = true)]
async fn outage_ends_subscriptions_and_keeps_messages() {
    let (transport, fixture) = create_fixture();
    fixture.publish_messages(2).await;
    let mut subscription = fixture.subscribe_to_billing().await;
    receive_deliveries(&mut *subscription, 2).await;

    transport.set_available(false);
    assert!(subscription.wait_for_deliveries().await.is_err());
    let error = fixture.publisher.ensure_connected().await.unwrap_err();
    assert_eq!(error.kind(), TransportErrorKind::Unavailable);
    transport.set_available(true);
    fixture.wait_for_stats(&fixture.billing, 2, 0).await;
}

#[tokio::test(start_paused = true)]
async fn grouped_messages_count_as_one_delivery() {
    let (transport, fixture) = create_fixture();
    transport.set_max_messages_per_delivery(4);
    fixture.publish_messages(6).await;
    fixture.wait_for_stats(&fixture.billing, 2, 0).await;
    assert_eq!(transport.get_published_count(&fixture.billing.pair), 6);

    let deliveries = receive_deliveries(&mut *fixture.subscribe_to_billing().await, 2).await;
    let sizes = deliveries.into_iter().map(|delivery| delivery.messages.unwrap().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [4, 2]);
}
