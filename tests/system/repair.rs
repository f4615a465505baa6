//! Repair: a lost message is redelivered, and only to the consumers that have not confirmed it.

use recheck_testkit::Proxy;
use recheck_tests::*;
use serde_json::json;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

const SHIPPING: &str = "orders/shipping";

/// Purges 1,000 orders from the work queue, runs `after_purge`, and asserts that each order is
/// redelivered once. No service restarts: the consumer is only disconnected during the purge.
async fn assert_purged_orders_are_redelivered(
    system: &TestSystem,
    producer: Service,
    after_purge: impl AsyncFn(),
) {
    let proxy = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    let consumer = system.prepare_service(CONSUMER).with_env("AMQP_URL", proxy.get_url());
    let mut services = [producer, consumer.start().await, system.start_service(CALLBACK).await];
    system.wait_for_sweep(BILLING).await;
    proxy.drop_connections();
    system.wait_for_queue_stats(WORK_QUEUE, QueueStats::IDLE).await;

    system.insert_orders(1000).await;
    system.wait_and_purge_queue(WORK_QUEUE, 1000).await;
    after_purge().await;
    proxy.restore_connections();

    system.assert_processed_once(BILLING, 1000).await;
    system.wait_for_count(BILLING, Counter::Redelivered, 1000).await;
    let counters = [Counter::Pending, Counter::Parked, Counter::Duplicates];
    assert_eq!(system.get_counts(BILLING, counters).await, [0, 0, 0]);
    assert!(services.iter_mut().all(|service| service.get_exit_status().is_none()));
}

/// Publishes a report that the consumer `billing` failed to process message 1 of `topic`.
async fn report_retryable_failure(system: &TestSystem, topic: &str) {
    let failures = json!([{"id": "1", "error": "transient failure"}]);
    let report = json!({"topic": topic, "consumer": "billing", "failures": failures});
    system.publish_json("status", report).await;
}

async fn assert_no_redeliveries(system: &TestSystem, pair: &str) {
    assert_eq!(system.get_counts(pair, [Counter::Redelivered, Counter::Duplicates]).await, [0, 0]);
}

#[tokio::test]
async fn tickets_repair_lost_messages_without_a_sweep() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.sweep_every = "1h""#);
    system.run_setup().await;
    let producer = system.start_service(PRODUCER).await;
    assert_purged_orders_are_redelivered(&system, producer, async || {}).await;
}

#[tokio::test]
async fn sweep_repairs_lost_messages_whose_tickets_are_also_lost() {
    let mut system = TestSystem::new().await;
    // This producer's tickets are delayed by an hour, so none is delivered before the purge.
    system.merge_config(r#"topics.orders.recheck_after = "1h""#);
    system.run_setup().await;
    let producer = system.start_service(PRODUCER).await;
    system.merge_config(r#"topics.orders.recheck_after = "1s""#);
    let purge_tickets = async || {
        wait_until("a ticket to purge", async || system.purge_queue("delay.3600000").await > 0)
            .await;
    };
    assert_purged_orders_are_redelivered(&system, producer, purge_tickets).await;
}

#[tokio::test]
async fn lost_message_is_redelivered_only_to_the_affected_consumer() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    let _services = system.start_all_services().await;
    system.insert_orders(50).await;
    system.wait_and_purge_queue("work.orders.shipping", 50).await;
    let _shipping = system.start_service("consumer shipping").await;

    system.assert_processed_once(SHIPPING, 50).await;
    system.assert_processed_once(BILLING, 50).await;
    system.wait_for_count(SHIPPING, Counter::Redelivered, 50).await;
    sleep_seconds(1.0).await;
    assert_no_redeliveries(&system, BILLING).await;
}

#[tokio::test]
async fn rolled_back_order_is_never_delivered_even_if_a_ticket_contains_its_id() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    system.shop_db.execute("BEGIN; INSERT INTO orders (sku) VALUES ('never'); ROLLBACK").await;
    system.insert_orders(1).await;
    system.publish_json("due", json!({"topic": "orders", "ids": ["1", "2"]})).await;

    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "1");
    assert_eq!(parked.reason, Reason::Missing);
    system.assert_processed_once(BILLING, 1).await;
    assert_eq!(system.fetch_effects().await, [EffectRow::new("2", r#"{"id":2,"sku":"sku-1"}"#)]);
}

#[tokio::test]
async fn lost_confirmation_causes_redelivery_and_one_effect() {
    let system = TestSystem::new().await;
    system.run_setup().await;
    let (_producer, consumer) =
        tokio::join!(system.start_service(PRODUCER), system.start_service(CONSUMER));
    system.insert_orders(1).await;
    wait_for_row_count(&system.billing_db, "effects", 1).await;
    consumer.stop().await;
    assert!(system.purge_queue("status").await > 0);

    let _services = start_consumer_and_callback(&system).await;
    system.assert_processed_once(BILLING, 1).await;
    assert_eq!(system.get_count(BILLING, Counter::Duplicates).await, 1);
}

#[tokio::test]
async fn late_failure_report_leaves_a_message_confirmed() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    // The `duplicates` count shows when the callback service has applied the report.
    let failures = json!([{"id": "1", "error": "late", "permanent": true}]);
    let report =
        json!({"topic": "orders", "consumer": "billing", "failures": failures, "duplicates": 7});
    system.publish_json("status", report).await;

    system.wait_for_count(BILLING, Counter::Duplicates, 7).await;
    let counters = [Counter::Confirmed, Counter::Pending, Counter::Parked];
    assert_eq!(system.get_counts(BILLING, counters).await, [1, 0, 0]);
}

#[tokio::test]
async fn old_and_new_tickets_both_fire_when_recheck_after_changes() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders = { recheck_after = "4s", sweep_every = "1h" }"#);
    let [producer, _callback] = system.start_without_consumer().await;
    system.wait_for_sweep(BILLING).await;
    system.insert_orders(10).await;
    system.wait_and_purge_queue(WORK_QUEUE, 10).await;
    producer.stop().await;

    system.merge_config(r#"topics.orders.recheck_after = "700ms""#);
    let _producer = system.start_service(PRODUCER).await;
    system.insert_orders(5).await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 15).await;
}

#[tokio::test]
async fn unresponsive_producer_does_not_delay_other_producers_repairs() {
    let mut system = TestSystem::new().await;
    let frozen_proxy = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    frozen_proxy.freeze_connections();
    let (_, frozen_address) = frozen_proxy.get_url().rsplit_once('@').unwrap();
    // The topic `accounts` sorts before `orders`, so a sequential repair loop would block on it.
    system.merge_config(&format!(
        r#"producers.frozen = {{ url = "http://{frozen_address}", token = "token" }}
        topics.accounts = {{ producer = "frozen", outbox = true, to.billing.backoff = "10ms" }}"#
    ));
    let _services = system.start_without_consumer().await;
    report_retryable_failure(&system, "accounts").await;
    system.insert_orders(20).await;
    system.wait_and_purge_queue(WORK_QUEUE, 20).await;
    let _consumer = system.start_service(CONSUMER).await;

    system.assert_processed_once(BILLING, 20).await;
    let findings = system.get_status("accounts/billing").await.findings;
    assert_eq!(findings, [""; 0], "the first call to the frozen producer must still be in flight");
    system.wait_for_stdout("status", "producers.frozen.url").await;
    let counts = system.get_counts("accounts/billing", [Counter::Pending, Counter::Parked]).await;
    assert_eq!(counts, [1, 0]);
}

#[tokio::test]
async fn shared_inbox_distinguishes_consumers_and_topics_with_the_same_id() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    system.add_outbox_topic("payments");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service("consumer shipping").await;
    system.insert_orders(1).await;
    let payment_sql =
        "INSERT INTO recheck_outbox (topic, id, payload) VALUES ('payments', '1', 'paid')";
    system.shop_db.execute(payment_sql).await;

    for pair in [BILLING, SHIPPING, "payments/billing"] {
        system.assert_processed_once(pair, 1).await;
    }
}

#[tokio::test]
async fn replay_reaches_only_the_consumer_that_parked_the_message() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    let constraint_sql =
        "ALTER TABLE effects ADD CONSTRAINT rejected CHECK (consumer <> 'shipping')";
    system.billing_db.execute(constraint_sql).await;
    let _services = system.start_all_services().await;
    let _shipping = system.start_service("consumer shipping").await;
    system.insert_orders(1).await;
    assert_eq!(system.wait_for_parked_message(SHIPPING).await.reason, Reason::Permanent);

    system.billing_db.execute("ALTER TABLE effects DROP CONSTRAINT rejected").await;
    assert_eq!(system.run_bulk_change("parked replay --consumer shipping").await.changed, 1);
    system.assert_processed_once(SHIPPING, 1).await;
    system.assert_processed_once(BILLING, 1).await;
    assert_no_redeliveries(&system, BILLING).await;
}

#[tokio::test]
async fn late_redelivery_response_leaves_a_message_confirmed() {
    let system = TestSystem::new().await;
    system.run_setup().await;
    let proxy = Proxy::start(&system.env["SHOP_URL"]).await.unwrap();
    let _producer = system.start_service(PRODUCER).await;
    let _callback =
        system.prepare_service(CALLBACK).with_env("SHOP_URL", proxy.get_url()).start().await;
    system.wait_for_sweep(BILLING).await;
    proxy.freeze_connections();
    report_retryable_failure(&system, "orders").await;
    system.wait_for_count(BILLING, Counter::Pending, 1).await;
    // The retry is due within 300 ms, and its redelivery request then blocks in the proxy.
    sleep_seconds(1.5).await;
    system.insert_orders(1).await;
    let consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 1).await;
    // A running consumer would confirm the duplicate, which would hide the response's effect.
    consumer.stop().await;

    proxy.restore_connections();
    system.wait_for_count(BILLING, Counter::Redelivered, 1).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Confirmed, Counter::Pending]).await, [1, 0]);
    let _consumer = system.start_service(CONSUMER).await;
    system.wait_for_count(BILLING, Counter::Duplicates, 1).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Confirmed, Counter::Pending]).await, [1, 0]);
}
