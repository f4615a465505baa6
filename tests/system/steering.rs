//! Operations on a pair: pause, rewind, backfill and scheduled replay.

use std::time::{Duration, Instant};

use chrono::Utc;
use recheck::Failure;
use recheck_testkit::Process;
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

const SHIPPING: &str = "orders/shipping";
const SHIPPING_CONSUMER: &str = "consumer shipping";
/// Contains one message, the pause flag, while `orders/billing` is paused.
const PAUSE_QUEUE: &str = "pause.orders.billing";

#[tokio::test]
async fn pause_survives_a_restart_and_a_deleted_flag_and_affects_no_other_pair() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    let [_producer, consumer, _callback] = system.start_all_services().await;
    let _shipping = system.start_service(SHIPPING_CONSUMER).await;
    let text = system.run_successful_command("pause orders --consumer billing").await;
    assert_eq!(text, "orders/billing: paused.\n");
    system.wait_for_queue_stats(WORK_QUEUE, QueueStats::IDLE).await;
    consumer.stop().await;
    system.delete_queue(PAUSE_QUEUE).await;
    system
        .wait_for_queue_stats(PAUSE_QUEUE, QueueStats { message_count: 1, consumer_count: 0 })
        .await;
    let _consumer = system.start_service(CONSUMER).await;
    system.insert_orders(20).await;
    system.assert_processed_once(SHIPPING, 20).await;
    sleep_seconds(3.0).await;
    assert_eq!(system.get_status(BILLING).await.condition, PairCondition::Paused);
    assert_eq!(system.count_effects(BILLING).await.total, 0);

    system.run_successful_command("resume orders --consumer billing").await;
    system.assert_processed_once(BILLING, 20).await;
    assert_eq!(system.get_count(BILLING, Counter::Redelivered).await, 0);
    system
        .assert_command_fails(
            "pause orders --consumer biling",
            2,
            "the configuration has orders/billing",
        )
        .await;
}

#[tokio::test]
async fn rewind_repairs_a_restored_consumer_and_the_inbox_deduplicates_retained_messages() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service(SHIPPING_CONSUMER).await;
    system.insert_orders(100).await;
    system.assert_processed_once(BILLING, 100).await;
    sleep_seconds(0.1).await;
    let rewind_time = Utc::now().to_rfc3339();
    system.insert_orders(1500).await;
    system.assert_processed_once(BILLING, 1600).await;
    // The simulated backup contains 110 messages, 10 of which were confirmed after `rewind_time`.
    let restore_backup = "DELETE FROM effects WHERE id::integer > 110 AND consumer = 'billing';
        DELETE FROM recheck_inbox WHERE id::integer > 110 AND consumer = 'billing'";
    execute_sql(&system.billing_pool, restore_backup).await;
    execute_sql(&system.shop_pool, "DELETE FROM orders").await;

    let arguments = format!("rewind orders --consumer billing --since {rewind_time}");
    assert_eq!(system.run_bulk_change(&arguments).await.changed, 1500);
    system.assert_processed_once(BILLING, 1600).await;
    assert_eq!(system.get_count(BILLING, Counter::Duplicates).await, 10);
    assert_eq!(system.get_count(SHIPPING, Counter::Redelivered).await, 0);
    let arguments = "rewind orders --consumer billing --since 8d";
    system
        .assert_command_fails(arguments, 1, "the ledger keeps no confirmations from before")
        .await;
}

/// Starts a backfill of `orders/shipping` at 100 rows per second, and kills it after 100 effects.
/// Returns how long it ran.
async fn run_interrupted_backfill(system: &TestSystem) -> Duration {
    let mut command =
        system.build_command(&["backfill", "orders", "--consumer", "shipping", "--rate", "100"]);
    let started_at = Instant::now();
    let backfill = Process::spawn(&mut command, &system.get_path("backfill.log")).unwrap();
    wait_until("more than 100 effects", async || system.count_effects(SHIPPING).await.total > 100)
        .await;
    drop(backfill);
    started_at.elapsed()
}

#[tokio::test]
async fn backfill_sends_existing_rows_to_one_consumer_with_a_rate_limit_and_resumes() {
    let mut system = TestSystem::new().await;
    system.insert_orders(2000).await;
    let services = system.start_all_services().await;
    system.insert_orders(100).await;
    system.assert_processed_once(BILLING, 100).await;
    for service in services {
        service.stop().await;
    }
    system.add_sql_sink("orders", "shipping");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service(SHIPPING_CONSUMER).await;
    system.insert_orders(5).await;
    system.assert_processed_once(SHIPPING, 5).await;

    let elapsed = run_interrupted_backfill(&system).await;
    assert!(elapsed >= Duration::from_millis(900), "--rate 100 sent 100 rows in {elapsed:?}");
    let resumed = system.run_bulk_change("backfill orders --consumer shipping").await;
    assert!((1..=2005).contains(&resumed.changed), "{resumed:?}");

    system.assert_processed_once(SHIPPING, 2105).await;
    let count_first_order =
        r#"SELECT count(*) FROM effects WHERE id = '1' AND body = '{"id":1,"sku":"sku-1"}'"#;
    assert_eq!(fetch_scalar(&system.billing_pool, count_first_order).await, 1);
    // Wait past `recheck_after`, when a backfilled row could wrongly be redelivered to `billing`.
    sleep_seconds(1.5).await;
    system.assert_processed_once(BILLING, 105).await;
    assert_eq!(system.get_count(SHIPPING, Counter::Duplicates).await, 0);
    let consumers = system.show_message("orders 1").await.consumers;
    assert_eq!(consumers["billing"].state, DeliveryState::NotAMessage);
    assert_eq!(consumers["shipping"].state, DeliveryState::Confirmed);
}

#[tokio::test]
async fn outbox_backfill_sends_the_retained_rows() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.run_setup().await;
    let insert_payments = "INSERT INTO recheck_outbox (topic, id, payload) \
        SELECT 'payments', n, '' FROM generate_series(1, 1500) n";
    execute_sql(&system.shop_pool, insert_payments).await;
    let services = system.start_all_services().await;
    system.assert_processed_once("payments/billing", 1500).await;
    drop(services);
    system.add_sql_sink("payments", "shipping");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service(SHIPPING_CONSUMER).await;
    system.run_successful_command("backfill payments --consumer shipping").await;
    system.assert_processed_once("payments/shipping", 1500).await;
}

#[tokio::test]
async fn parked_messages_are_replayed_on_a_schedule() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.to.billing.replay_after = "2s""#);
    let handler = ScriptedHandler::from_fn(|message| match message.attempt() {
        ..3 => Err(Failure::permanent("simulated failure")),
        _ => Ok(()),
    });
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer(&handler).await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    for [previous, next] in handler.get_calls("1").array_windows() {
        let interval = next.started_at - previous.started_at;
        assert!(interval >= Duration::from_secs(2), "replayed after only {interval:?}");
    }
}

#[tokio::test]
async fn backfill_of_a_pair_older_than_dedup_window_requires_force() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.dedup_window = "1s""#);
    let _services = system.start_all_services().await;
    sleep_seconds(1.1).await;
    system.assert_command_fails("backfill orders --consumer billing", 1, "a second time").await;
    system.run_successful_command("backfill orders --consumer billing --force").await;
}

#[tokio::test]
async fn pause_rewind_and_resume_without_a_topic_apply_to_all_topics_of_a_consumer() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    let _services = system.start_all_services().await;
    system.insert_orders(1).await;
    execute_sql(&system.shop_pool, "INSERT INTO recheck_outbox VALUES ('payments', '1', '')").await;
    let assert_both_processed = async || {
        for pair in [BILLING, "payments/billing"] {
            system.assert_processed_once(pair, 1).await;
        }
    };
    assert_both_processed().await;

    assert_eq!(system.run_successful_command("pause --consumer billing").await.lines().count(), 2);
    execute_sql(&system.billing_pool, "TRUNCATE effects, recheck_inbox").await;
    let expected_error = "no topic is routed to consumer biling";
    system.assert_command_fails("rewind --consumer biling --since 1h", 2, expected_error).await;
    let output = system.run_command("rewind --consumer billing --since 2999-01-01T00:00:00Z").await;
    assert_eq!(output.exit_code, Some(2), "{output:?}");
    let error_count = output.stderr.matches("in the future; check its time zone").count();
    assert_eq!(error_count, 2, "expected one error for each topic: {output:?}");
    let output = system.run_command("rewind orders --consumer billing --since 1h --dry-run").await;
    assert!(output.stderr.contains("billing also consumes payments"), "{output:?}");
    system.run_successful_command("rewind --consumer billing --since 1h").await;
    system.run_successful_command("resume --consumer billing").await;
    assert_both_processed().await;
}
