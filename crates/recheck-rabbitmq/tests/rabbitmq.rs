//! The transport conformance suite on a real RabbitMQ node, and what is particular to RabbitMQ.
#![expect(clippy::unwrap_used, reason = "a failed operation fails the test")]

use std::sync::Arc;

use lapin::{
    Connection, ConnectionProperties,
    types::{AMQPValue, FieldTable},
};
use recheck_core::Config;
use recheck_rabbitmq::RabbitMqTransport;
use recheck_testkit::{RabbitMqServer, generate_unique_name, get_shared_rabbitmq};
use recheck_transport::{
    PublishOutcome, PublisherFactory,
    conformance::{TransportFixture, build_batch, build_message},
    generate_conformance_tests,
};

async fn build_shared_broker_config() -> Config {
    let url = get_shared_rabbitmq().await.get_url();
    TransportFixture::build_config(&url, &generate_unique_name("test"))
}

fn create_fixture(config: &Config) -> TransportFixture {
    let settings = config.resolve().unwrap();
    TransportFixture::new(&settings, Arc::new(RabbitMqTransport::new(&settings, "test").unwrap()))
}

generate_conformance_tests!(
    #[tokio::test]
    create_fixture(&build_shared_broker_config().await)
);

#[tokio::test]
async fn acknowledged_publish_without_binding_is_unroutable() {
    let mut config = build_shared_broker_config().await;
    let fixture = create_fixture(&config);
    config.topics.values_mut().for_each(|topic| topic.to.clear());
    let transport = RabbitMqTransport::new(&config.resolve().unwrap(), "test").unwrap();
    let publisher = transport.create_topic_publisher(&fixture.billing.topic);
    let batch = build_batch(300);
    assert_eq!(
        publisher.publish_batch(&batch).await.unwrap(),
        vec![PublishOutcome::Unroutable; 300]
    );
}

#[tokio::test]
async fn only_the_message_that_closes_the_channel_is_rejected() {
    let server = RabbitMqServer::start_with_config("max_message_size = 1000").await.unwrap();
    let fixture = create_fixture(&TransportFixture::build_config(&server.get_url(), "test"));
    let batch = [build_message(0, 1), build_message(1, 2000), build_message(2, 1)];
    let outcomes = fixture.publisher.publish_batch(&batch).await.unwrap();
    let [PublishOutcome::Confirmed, PublishOutcome::Rejected(reason), PublishOutcome::Confirmed] =
        outcomes.as_slice()
    else {
        panic!("expected only the second message to be rejected, got {outcomes:?}")
    };
    assert!(reason.contains("larger than"), "{reason}");
}

#[tokio::test]
async fn changed_max_queue_size_is_a_finding_and_publishing_continues() {
    let mut config = build_shared_broker_config().await;
    create_fixture(&config).transport.create_topology().await.unwrap();
    let billing = config.topics.get_mut("orders").unwrap().to.get_mut("billing").unwrap();
    billing.max_queue_size = "5 MiB".parse().unwrap();

    let fixture = create_fixture(&config);
    fixture.publish_messages(1).await;
    let findings = fixture.transport.check_topology().await.unwrap().findings;
    assert_eq!(findings.len(), 1, "{findings:?}");
    assert!(findings[0].contains("work.orders.billing is not as configured"), "{findings:?}");
}

#[tokio::test]
async fn url_with_trailing_slash_uses_the_default_vhost() {
    let url = format!("{}/", get_shared_rabbitmq().await.get_url());
    let config = TransportFixture::build_config(&url, &generate_unique_name("test"));
    create_fixture(&config).publish_messages(1).await;
}

#[tokio::test]
async fn binding_created_during_exchange_deletion_is_restored() {
    let config = build_shared_broker_config().await;
    let exchange = config.broker.namespace.as_str();
    let queue_name = format!("{exchange}.work.orders.billing");
    let url = get_shared_rabbitmq().await.get_url();
    let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
    let admin_channel = connection.create_channel().await.unwrap();
    let mut fixture = create_fixture(&config);
    fixture.transport.create_topology().await.unwrap();

    for round in 0..20 {
        let mut arguments = FieldTable::default();
        if round % 2 == 1 {
            arguments.insert("x-recheck-spare".into(), AMQPValue::Boolean(true));
        }
        let bind_channel = connection.create_channel().await.unwrap();
        let bind_queue = || {
            let queue = queue_name.as_str().into();
            let options = Default::default();
            bind_channel.queue_bind(
                queue,
                exchange.into(),
                "orders".into(),
                options,
                arguments.clone(),
            )
        };
        let delete_exchange = admin_channel.exchange_delete(exchange.into(), Default::default());
        let bind_until_error = async { while bind_queue().await.is_ok() {} };
        let (deletion, ()) = tokio::join!(delete_exchange, bind_until_error);
        deletion.unwrap();
        // A missing exchange is not an error for the callback service.
        fixture.transport.restore_pair_queue(&fixture.billing).await.unwrap();
        fixture.wait_for_stats(&fixture.billing, 0, 0).await;

        // The producer declares its queues on a new channel, then the callback service restores.
        fixture.publisher = fixture.transport.create_topic_publisher(&fixture.billing.topic);
        fixture.publisher.ensure_connected().await.unwrap();
        fixture.transport.restore_pair_queue(&fixture.billing).await.unwrap();
        fixture.publish_messages(1).await;
        fixture.wait_for_stats(&fixture.billing, 1, 0).await;
        let purge = admin_channel.queue_purge(queue_name.as_str().into(), Default::default());
        assert_eq!(purge.await.unwrap(), 1);
    }
}
