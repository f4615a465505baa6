//! A message that waits in a backlog is not redelivered, but a lost message is detected despite a
//! backlog.

use std::{future, time::Duration};

use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

fn create_slow_handler(delay: Duration) -> ScriptedHandler {
    ScriptedHandler::new(move |_, _| {
        Box::pin(async move {
            tokio::time::sleep(delay).await;
            Ok(())
        })
    })
}

async fn count_ready_messages(system: &TestSystem, queue: &str) -> u32 {
    system.get_queue_stats(queue).await.unwrap().message_count
}

#[tokio::test]
async fn messages_in_flight_at_slow_consumers_are_not_redelivered() {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"[topics.orders]
        recheck_after = "2s"
        to.billing = { concurrency = 1, max_attempts = 1, unanswered_after = "1s" }"#,
    );
    let _services = system.start_without_consumer().await;
    let handler = create_slow_handler(Duration::from_millis(600));
    let _consumers = [system.start_consumer(&handler).await, system.start_consumer(&handler).await];
    system.insert_orders(30).await;

    system.wait_for_status(BILLING, "a pending message", |status| status.pending > 0).await;
    system.assert_processed_once(BILLING, 30).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Redelivered, Counter::Parked]).await, [0, 0]);
}

#[tokio::test]
async fn loss_is_repaired_while_the_queue_is_never_empty() {
    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing = { concurrency = 1, prefetch = 5 }");
    let _services = system.start_without_consumer().await;
    system.insert_orders(10).await;
    system.wait_and_purge_queue(WORK_QUEUE, 10).await;
    system.insert_orders(150).await;
    wait_for_backlog(&system, 150).await;
    let _consumer = system.start_consumer(&create_slow_handler(Duration::from_millis(20))).await;

    let repaired_count_sql = "SELECT count(*) FROM effects WHERE id::integer <= 10";
    wait_until("the effects of the 10 lost orders", async || {
        let ready_count = count_ready_messages(&system, WORK_QUEUE).await;
        assert!(ready_count > 0, "test precondition failed: the work queue became empty");
        system.insert_orders((120 - i64::from(ready_count)).clamp(0, 20)).await;
        system.billing_db.fetch_scalar(repaired_count_sql).await == 10
    })
    .await;
    assert_eq!(system.get_count(BILLING, Counter::Redelivered).await, 10);
}

#[tokio::test]
async fn full_queue_blocks_no_other_pair_and_is_repaired_with_bounded_duplicates() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    system.merge_config(r#"topics.orders.to.shipping.max_queue_size = "20 KiB""#);
    let _services = system.start_all_services().await;
    for _ in 0..10 {
        system.insert_orders(500).await;
        sleep_seconds(0.1).await;
    }
    system.assert_processed_once(BILLING, 5000).await;
    let queued_count = count_ready_messages(&system, "work.orders.shipping").await;
    assert!(queued_count < 2500, "the capped queue accepted {queued_count} messages");

    let _shipping = system.start_service("consumer shipping").await;
    system.assert_processed_once("orders/shipping", 5000).await;
    let status = system.get_status("orders/shipping").await;
    assert!(status.duplicates < 2500, "{status:?}");
    assert_eq!(status.parked, 0);
    assert_eq!(system.get_count(BILLING, Counter::Duplicates).await, 0);
}

struct PrefetchCase {
    body_size: u32,
    order_count: u32,
    /// The four deliveries in the handlers, plus 32 MiB or `prefetch` deliveries.
    expected_delivery_count: u32,
}

async fn assert_prefetch_limit(case: PrefetchCase) {
    let PrefetchCase { body_size, order_count, expected_delivery_count } = case;
    let system = TestSystem::new().await;
    let _services = system.start_without_consumer().await;
    let insert_sql = format!(
        "INSERT INTO orders (sku)
         SELECT repeat('x', {body_size} - 30) FROM generate_series(1, {order_count})"
    );
    system.shop_db.execute(&insert_sql).await;
    wait_for_backlog(&system, order_count).await;

    let hanging_handler = ScriptedHandler::new(|_, _| Box::pin(future::pending()));
    let _consumer = system.start_consumer(&hanging_handler).await;
    let count_deliveries = async || order_count - count_ready_messages(&system, WORK_QUEUE).await;
    wait_until("the prefetch count to grow", async || {
        count_deliveries().await >= expected_delivery_count
    })
    .await;
    sleep_seconds(0.5).await;
    assert_eq!(count_deliveries().await, expected_delivery_count, "body_size = {body_size}");
}

#[tokio::test]
async fn consumer_prefetches_few_large_messages_and_many_small_ones() {
    let large = PrefetchCase { body_size: 4 << 20, order_count: 20, expected_delivery_count: 12 };
    let small = PrefetchCase { body_size: 1, order_count: 300, expected_delivery_count: 260 };
    tokio::join!(assert_prefetch_limit(large), assert_prefetch_limit(small));
}
