//! The lifecycle of a pair: added to an active topic, retired, and recovered by a new ledger.

use std::{collections::HashMap, time::Duration};

use recheck::{Draft, Recheck};
use recheck_tests::*;
use sqlx::postgres::PgPoolOptions;

use crate::{BILLING, WORK_QUEUE};

const SHIPPING: &str = "orders/shipping";
const SHIPPING_CONSUMER: &str = "consumer shipping";
const SHIPPING_QUEUE: &str = "work.orders.shipping";

/// Unbinds the new pair's queue, so that it misses what is published before every service has the
/// new configuration. The error is ignored, because the queue may not exist yet.
async fn unbind_shipping_queue(system: &TestSystem) {
    let queue_name = system.get_queue_name(SHIPPING_QUEUE).into();
    let exchange_name = system.namespace.as_str().into();
    let channel = system.open_channel().await;
    channel.queue_unbind(queue_name, exchange_name, "orders".into(), Default::default()).await.ok();
}

/// Adds a pair with a rolling restart in `restart_order`, and asserts that it receives exactly the
/// orders that were inserted after the first restart.
async fn assert_new_pair_receives_only_new_messages(restart_order: [&str; 3]) {
    let mut system = TestSystem::new().await;
    let [producer, _billing, callback] = system.start_all_services().await;
    let mut services = HashMap::from([(PRODUCER, producer), (CALLBACK, callback)]);
    system.insert_orders(100).await;
    system.assert_processed_once(BILLING, 100).await;
    system.add_sql_sink("orders", "shipping");

    for (restart_count, arguments) in (1..).zip(restart_order) {
        if let Some(service) = services.remove(arguments) {
            service.stop().await;
        }
        services.insert(arguments, system.start_service(arguments).await);
        unbind_shipping_queue(&system).await;
        system.insert_orders(10).await;
        system.assert_processed_once(BILLING, 100 + 10 * restart_count).await;
    }
    system.assert_processed_once(SHIPPING, 30).await;
    let select_first_id = "SELECT min(id::bigint) FROM effects WHERE consumer = 'shipping'";
    assert_eq!(fetch_scalar(&system.billing_pool, select_first_id).await, 101);
}

#[tokio::test]
async fn new_pair_misses_nothing_and_gets_no_history_when_its_consumer_starts_first() {
    assert_new_pair_receives_only_new_messages([SHIPPING_CONSUMER, PRODUCER, CALLBACK]).await;
}

#[tokio::test]
async fn new_pair_misses_nothing_and_gets_no_history_when_the_producer_starts_first() {
    assert_new_pair_receives_only_new_messages([PRODUCER, CALLBACK, SHIPPING_CONSUMER]).await;
}

#[tokio::test]
async fn new_pair_misses_nothing_and_gets_no_history_when_the_callback_service_starts_first() {
    assert_new_pair_receives_only_new_messages([CALLBACK, SHIPPING_CONSUMER, PRODUCER]).await;
}

#[tokio::test]
async fn retiring_a_pair_closes_its_messages_deletes_its_queue_and_allows_outbox_pruning() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    system.merge_config("producers.shop.clock_margin = '100ms'\ntopics.orders.keep = '100ms'");
    let [producer, _consumer, callback] = system.start_all_services().await;
    system.insert_orders(1500).await;
    system.wait_for_count(SHIPPING, Counter::Pending, 1500).await;
    execute_sql(&system.shop_pool, "DELETE FROM orders").await;
    let output = system.run_command("retire orders --consumer shipping").await;
    assert_eq!(output.exit_code, Some(1), "{output:?}");
    assert!(output.stderr.contains("remove [topics.orders.to.shipping]"), "{output:?}");

    system.remove_config_key("topics.orders.to.shipping");
    tokio::join!(producer.stop(), callback.stop());
    let _producer = system.start_service(PRODUCER).await;
    let _callback = system.start_service(CALLBACK).await;
    system.wait_for_stdout("status", "recheck retire").await;
    let count_outbox_rows =
        async || fetch_scalar(&system.shop_pool, "SELECT count(*) FROM recheck_outbox").await;
    assert_eq!(count_outbox_rows().await, 1500);

    let text = system.run_successful_command("retire orders --consumer shipping").await;
    assert!(text.contains("closed 1,500"), "{text}");
    assert_eq!(system.get_counts(SHIPPING, [Counter::Pending, Counter::Closed]).await, [0, 1500]);
    assert_eq!(system.get_queue_stats(SHIPPING_QUEUE).await, None);
    wait_until("the outbox to be pruned", async || count_outbox_rows().await == 0).await;
}

#[tokio::test]
async fn new_ledger_resumes_from_the_producer_checkpoint() {
    let mut system = TestSystem::new().await;
    let [_producer, consumer, callback] = system.start_all_services().await;
    system.insert_orders(500).await;
    system.assert_processed_once(BILLING, 500).await;
    consumer.stop().await;
    system.insert_orders(3).await;
    system.wait_and_purge_queue(WORK_QUEUE, 3).await;
    let count_exceptions = "SELECT count(*) FROM recheck_exceptions WHERE id::integer > 500";
    wait_until("the checkpoint to list the 3 lost messages", async || {
        fetch_scalar(&system.shop_pool, count_exceptions).await == 3
    })
    .await;
    // Let the old ledger consume the remaining tickets, so that the new one cannot rely on them.
    sleep_seconds(1.5).await;
    drop(callback);
    system.insert_orders(4).await;
    system.wait_and_purge_queue(WORK_QUEUE, 4).await;

    system.merge_config(r#"callback.ledger = "sqlite:replacement.db""#);
    let _callback = system.start_service(CALLBACK).await;
    let _consumer = system.start_service(CONSUMER).await;
    system.wait_for_count(BILLING, Counter::Confirmed, 7).await;
    system.wait_for_count(BILLING, Counter::Redelivered, 7).await;
    assert_eq!(system.count_effects(BILLING).await, EffectCounts::exactly_once(507));
}

#[tokio::test]
async fn forty_topics_share_a_small_pool_with_the_application_and_each_is_repaired() {
    let mut system = TestSystem::new().await;
    let topics: Vec<_> = (0..40).map(|index| format!("topic{index}")).collect();
    for topic in &topics {
        system.add_outbox_topic(topic);
        system.merge_config(&format!("topics.{topic}.sweep_every = '5s'"));
    }
    system.run_setup().await;
    let pool =
        PgPoolOptions::new().max_connections(3).connect(&system.env["SHOP_DB"]).await.unwrap();
    let builder = Recheck::builder(system.build_producer_config(), pool).producer("shop");
    let producer = builder.start().await.unwrap();
    let _services = tokio::join!(system.start_service(CALLBACK), system.start_service(CONSUMER));
    for topic in &topics {
        let create_draft = || Draft::new(topic, "{}");
        let mut tx = producer.begin().await.unwrap();
        tx.send_draft(create_draft()).await.unwrap();
        tx.send_draft(create_draft().deliver_after(Duration::from_secs(1))).await.unwrap();
        // `insert` does not publish, so the sweep must repair this message.
        producer.insert(&mut tx, create_draft()).await.unwrap();
        tx.commit().await.unwrap();
    }
    for topic in &topics {
        system.assert_processed_once(&format!("{topic}/billing"), 3).await;
    }
}
