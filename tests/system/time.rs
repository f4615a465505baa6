//! Expiry, delayed delivery and load shedding.

use std::time::Duration;

use chrono::Utc;
use recheck::Draft;
use recheck_testkit::{RabbitMqServer, get_shared_postgres};
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

const PAYMENTS: &str = "payments/billing";
const CHARTS: &str = "orders/charts";

#[tokio::test]
async fn expired_messages_are_closed_and_counted_whether_queued_or_lost() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.expire_after = "3s""#);
    let _services = system.start_without_consumer().await;
    system.insert_orders(4).await;
    system.wait_and_purge_queue(WORK_QUEUE, 4).await;
    system.insert_orders(6).await;
    wait_for_backlog(&system, 6).await;
    sleep_seconds(3.0).await;
    let _consumer = system.start_service(CONSUMER).await;

    system.wait_for_count(BILLING, Counter::Expired, 10).await;
    let counters = [Counter::Closed, Counter::Pending, Counter::Redelivered];
    assert_eq!(system.get_counts(BILLING, counters).await, [10, 0, 0]);
    publish_work_message(&system, "5", "duplicate").await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    assert_contains(&system.run_successful_command("status").await, "orders/billing: 10 expired");
}

#[tokio::test]
async fn draft_sets_a_per_message_expiry_and_delay() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.merge_config(r#"topics.payments = { expire_after = "3s", sweep_every = "1h" }"#);
    let producer = system.create_producer_builder().set_up_tables().start().await.unwrap();
    let _services = start_consumer_and_callback(&system).await;
    let mut tx = producer.begin().await.unwrap();
    let sent_at = Utc::now();
    let create_draft = |id| Draft::new("payments", "").id(id);
    for draft in [
        create_draft("far-future").deliver_after(Duration::from_hours(200 * 24)),
        create_draft("delayed").deliver_at(sent_at + Duration::from_secs(4)),
        create_draft("expired").expires_at(sent_at),
        create_draft("immediate").expires_at(sent_at + Duration::from_mins(1)),
    ] {
        tx.send_draft(draft).await.unwrap();
    }
    tx.commit().await.unwrap();

    // The delay exceeds `expire_after`, so the age of `delayed` must count from its due time.
    system.assert_processed_once(PAYMENTS, 2).await;
    assert!(Utc::now() >= sent_at + Duration::from_secs(4));
    let expected = ["delayed", "immediate"].map(|id| EffectRow::new(id, ""));
    assert_eq!(system.fetch_effects().await, expected);
    system.wait_for_count(PAYMENTS, Counter::Expired, 1).await;
    assert_eq!(system.get_counts(PAYMENTS, [Counter::Pending, Counter::Redelivered]).await, [0, 0]);
}

#[tokio::test]
async fn delayed_message_survives_broker_data_loss_and_pruning() {
    let mut broker = RabbitMqServer::start().await.unwrap();
    let postgres = get_shared_postgres().await;
    let mut system = TestSystem::with_servers(&broker.get_url(), postgres, postgres).await;
    system.add_outbox_topic("payments");
    system.merge_config("producers.shop.clock_margin = '100ms'\ntopics.payments.keep = '100ms'");
    let _services = system.start_all_services().await;
    let rolled_back_sql = "BEGIN;
        INSERT INTO recheck_outbox (topic, id, payload, deliver_at)
            VALUES ('payments', 'rolled-back', '', now() + '1s');
        ROLLBACK";
    system.shop_db.execute(rolled_back_sql).await;
    let insert_sql = "INSERT INTO recheck_outbox (topic, id, payload, deliver_at) VALUES
        ('payments', 'long', '', now() + '3 months'),
        ('payments', 'short', '', now() + '1s'),
        ('payments', 'medium', '', now() + '15s')";
    system.shop_db.execute(insert_sql).await;
    system.assert_processed_once(PAYMENTS, 1).await;
    assert_eq!(system.fetch_effects().await[0].id, "short");

    broker.wipe_data().await.unwrap();
    system.assert_processed_once(PAYMENTS, 2).await;
    wait_for_row_count(&system.shop_db, "recheck_outbox", 1).await;
}

#[tokio::test]
async fn only_the_configured_pair_sheds_messages_and_counts_them() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "charts");
    system.merge_config(r#"topics.orders.to.charts = { shed_after = "2s", sample = 0.25 }"#);
    let _services = system.start_without_consumer().await;
    system.insert_orders(1000).await;
    sleep_seconds(2.5).await;
    let _consumers =
        tokio::join!(system.start_service(CONSUMER), system.start_service("consumer charts"));
    system.assert_processed_once(BILLING, 1000).await;

    let is_drained = |status: &PairStatus| status.confirmed + status.shed == 1000;
    let sampled_count =
        system.wait_for_status(CHARTS, "an empty backlog", is_drained).await.confirmed;
    assert!((200..300).contains(&sampled_count), "sampled {sampled_count} of 1000 messages");
    system.insert_orders(20).await;
    system.assert_processed_once(CHARTS, sampled_count + 20).await;
}
