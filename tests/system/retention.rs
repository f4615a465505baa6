//! Pruning bounds the size of every table, and causes no lost message and no duplicate effect.

use lapin::options::BasicNackOptions;
use recheck_testkit::get_shared_postgres;
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

async fn create_system_with_short_retention() -> TestSystem {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"producers.shop.clock_margin = "200ms"
        topics.orders = { dedup_window = "3s", history = "2s", keep = "1s" }"#,
    );
    system
}

#[tokio::test]
async fn table_sizes_are_bounded_under_steady_load() {
    let mut system = create_system_with_short_retention().await;
    let ledger_pool = system.use_postgres_ledger(get_shared_postgres().await).await;
    let _services = system.start_all_services().await;
    let fetch_row_counts = async || {
        [
            fetch_scalar(&system.shop_pool, "SELECT count(*) FROM recheck_outbox").await,
            fetch_scalar(&system.billing_pool, "SELECT count(*) FROM recheck_inbox").await,
            fetch_scalar(&ledger_pool, "SELECT count(*) FROM recheck_ledger").await,
        ]
    };
    let mut max_row_counts = [0; 3];
    for _ in 0..160 {
        system.insert_orders(50).await;
        system.shop_db.execute("DELETE FROM orders").await;
        for (max_row_count, row_count) in max_row_counts.iter_mut().zip(fetch_row_counts().await) {
            *max_row_count = row_count.max(*max_row_count);
        }
        sleep_seconds(0.1).await;
    }

    system.assert_processed_once(BILLING, 8000).await;
    assert!(max_row_counts.iter().all(|count| (1..5000).contains(count)), "{max_row_counts:?}");
    wait_until("every table to be empty", async || fetch_row_counts().await == [0; 3]).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Confirmed, Counter::Parked]).await, [8000, 0]);
}

#[tokio::test]
async fn outbox_retains_unswept_pending_and_parked_messages() {
    let mut system = create_system_with_short_retention().await;
    system.merge_config(r#"topics.orders.dedup_window = "1h""#);
    system
        .billing_db
        .execute("ALTER TABLE effects ADD CONSTRAINT rejected CHECK (id <> '2')")
        .await;
    system.run_setup().await;
    let _producer = system.start_service(PRODUCER).await;
    system.insert_orders(3).await;
    system.shop_db.execute("DELETE FROM orders").await;
    system.wait_and_purge_queue(WORK_QUEUE, 3).await;
    let count_sql = "SELECT count(*) FROM recheck_outbox";
    sleep_seconds(2.5).await;
    assert_eq!(system.shop_db.fetch_scalar(count_sql).await, 3, "unswept messages were pruned");

    let _callback = system.start_service(CALLBACK).await;
    system.wait_for_count(BILLING, Counter::Pending, 3).await;
    sleep_seconds(2.5).await;
    assert_eq!(system.shop_db.fetch_scalar(count_sql).await, 3, "pending messages were pruned");

    let _consumer = system.start_service(CONSUMER).await;
    system.wait_for_parked_message(BILLING).await;
    wait_for_row_count(&system.shop_db, "recheck_outbox", 1).await;
    system.billing_db.execute("ALTER TABLE effects DROP CONSTRAINT rejected").await;
    system.run_successful_command("parked replay --all").await;
    system.assert_processed_once(BILLING, 3).await;
}

#[tokio::test]
async fn duplicate_whose_inbox_row_was_pruned_is_parked_instead_of_processed() {
    let system = create_system_with_short_retention().await;
    let _services = system.start_without_consumer().await;
    system.insert_orders(1).await;
    let channel = system.open_channel().await;
    wait_for_backlog(&system, 1).await;
    let queue_name = system.get_queue_name(WORK_QUEUE).into();
    let delivery = channel.basic_get(queue_name, Default::default()).await.unwrap().unwrap();
    delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await.unwrap();
    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 1).await;
    wait_for_row_count(&system.billing_db, "recheck_inbox", 0).await;

    system.publish_raw(WORK_QUEUE, delivery.properties.clone(), &delivery.data).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.reason, Reason::TooOld);
    assert_eq!(system.count_effects(BILLING).await, EffectCounts::exactly_once(1));
}

#[tokio::test]
async fn lost_message_older_than_the_dedup_window_is_parked() {
    let system = create_system_with_short_retention().await;
    let _services = system.start_without_consumer().await;
    system.insert_orders(1).await;
    system.wait_and_purge_queue(WORK_QUEUE, 1).await;
    sleep_seconds(3.0).await;
    let _consumer = system.start_service(CONSUMER).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.reason, Reason::TooOld);
}
