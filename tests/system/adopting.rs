//! User-managed exchanges and queues, in observe mode and in repair mode.

use lapin::{
    BasicProperties, Channel, ExchangeKind,
    options::{BasicGetOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

/// The name of both the user-managed queue and its exchange, without the namespace.
const USER_QUEUE: &str = "user-managed";
const SHIPPING: &str = "orders/shipping";

/// Configures `orders/billing` to use [`USER_QUEUE`], and declares it with `queue_type`. Before the
/// declaration, it asserts that `recheck setup` fails and does not declare the queue.
async fn adopt_user_queue(system: &mut TestSystem, queue_type: &str) -> Channel {
    let name = system.get_queue_name(USER_QUEUE);
    system.merge_config(&format!(
        "[topics.orders]
        exchange = '{name}'
        routing_key = 'order.placed'
        to.billing.queue = '{name}'"
    ));
    let publish_error = "topics.orders.publish: is required when exchange is set";
    system.assert_command_fails("setup", 2, publish_error).await;
    system.merge_config("topics.orders.publish = false");
    let topology_error = "does not exist, and Recheck never declares a user-managed one";
    system.assert_command_fails("setup", 1, topology_error).await;
    assert_eq!(system.get_queue_stats(USER_QUEUE).await, None);

    let channel = system.open_channel().await;
    let name = ShortString::from(name);
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
    channel
        .exchange_declare(name.clone(), ExchangeKind::Topic, Default::default(), Default::default())
        .await
        .unwrap();
    channel.queue_declare(name.clone(), QueueDeclareOptions::durable(), arguments).await.unwrap();
    channel
        .queue_bind(name.clone(), name, "order.*".into(), Default::default(), Default::default())
        .await
        .unwrap();
    channel
}

async fn assert_losses_are_observed_then_repaired(queue_type: &str) {
    let mut system = TestSystem::new().await;
    let _channel = adopt_user_queue(&mut system, queue_type).await;
    system.merge_config("topics.orders.mode = 'observe'");
    let [producer, _consumer, callback] = system.start_all_services().await;
    system.insert_orders(5).await;
    for id in ["1", "2", "4"] {
        let properties = BasicProperties::default().with_message_id(id.into());
        system.publish_raw(USER_QUEUE, properties, b"published by the application").await;
    }
    system.wait_for_count(BILLING, Counter::WouldRedeliver, 2).await;
    system.assert_processed_once(BILLING, 3).await;
    assert_eq!(system.list_parked("--reason observed").await.total, 2);
    assert_eq!(
        system.get_counts(BILLING, [Counter::Redelivered, Counter::Duplicates]).await,
        [0, 0]
    );

    tokio::join!(producer.stop(), callback.stop());
    system.remove_config_key("topics.orders.mode");
    let _services = system.start_without_consumer().await;
    system.run_successful_command("parked replay --reason observed").await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 6).await;
    system.wait_for_count(BILLING, Counter::Redelivered, 3).await;
    assert_eq!(system.get_queue_stats(WORK_QUEUE).await, None);

    system.publish_raw(USER_QUEUE, BasicProperties::default(), b"no id").await;
    system.wait_for_dead_letters(1).await;
    let dead_letter = system.list_parked("").await.dead_letters.remove(0);
    assert_eq!(dead_letter.queue, system.get_queue_name(USER_QUEUE));
    assert_eq!(dead_letter.error, "the message has no message_id");
}

#[tokio::test]
async fn classic_queue_is_observed_and_then_repaired() {
    assert_losses_are_observed_then_repaired("classic").await;
}

#[tokio::test]
async fn quorum_queue_is_observed_and_then_repaired() {
    assert_losses_are_observed_then_repaired("quorum").await;
}

#[tokio::test]
async fn producer_publishes_to_a_user_exchange_and_a_missing_user_queue_blocks_no_other_pair() {
    let mut system = TestSystem::new().await;
    let channel = adopt_user_queue(&mut system, "classic").await;
    system.add_sql_sink("orders", "shipping");
    system.merge_config("topics.orders.publish = true");
    let [producer, _callback] = system.start_without_consumer().await;
    let _shipping = system.start_service("consumer shipping").await;
    system.insert_orders(1).await;
    system.assert_processed_once(SHIPPING, 1).await;
    let queue_name = system.get_queue_name(USER_QUEUE).into();
    let delivery =
        channel.basic_get(queue_name, BasicGetOptions { no_ack: true }).await.unwrap().unwrap();
    assert_eq!(delivery.routing_key.as_str(), "order.placed");
    assert_eq!(delivery.properties.content_type(), &Some("application/json".into()));

    system.delete_queue(USER_QUEUE).await;
    producer.stop().await;
    let _producer = system.start_service(PRODUCER).await;
    system.insert_orders(1).await;
    system.assert_processed_once(SHIPPING, 2).await;
    let doctor_output = system.run_command("doctor").await;
    assert!(doctor_output.stdout.contains("does not exist; create it"), "{doctor_output:?}");
    assert_eq!(system.get_queue_stats(USER_QUEUE).await, None);
    assert_eq!(system.get_count(SHIPPING, Counter::Redelivered).await, 0);
}
