//! Multiple replicas of each service.

use std::time::Duration;

use futures_util::future::join_all;
use recheck::Failure;
use recheck_testkit::get_shared_postgres;
use recheck_tests::*;

use crate::{BILLING, fixtures::*};

#[tokio::test]
async fn eight_replicas_of_each_service_start_concurrently_on_empty_databases() {
    let mut system = TestSystem::new().await;
    system.remove_config_key("topics.orders");
    system.add_outbox_topic("payments");
    system.use_postgres_ledger(get_shared_postgres().await).await;
    let mut builders = Vec::new();
    for arguments in [PRODUCER, CONSUMER, CALLBACK] {
        builders.extend((1..8).map(|_| system.prepare_service(arguments).with_free_port()));
        builders.push(system.prepare_service(arguments));
    }
    let _services = join_all(builders.into_iter().map(ServiceBuilder::start)).await;

    let insert_sql = "INSERT INTO recheck_outbox (topic, id, payload)
        SELECT 'payments', n, '' FROM generate_series(1, 2000) n";
    system.shop_db.execute(insert_sql).await;
    system.assert_processed_once("payments/billing", 2000).await;
    let duplicate_count = system.get_count("payments/billing", Counter::Duplicates).await;
    assert!(
        duplicate_count < 2000,
        "expected one active relay, found {duplicate_count} duplicates"
    );
}

#[tokio::test]
async fn four_callback_replicas_schedule_the_same_retries_as_one() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.to.billing = { max_attempts = 4, backoff = "300ms" }"#);
    system.use_postgres_ledger(get_shared_postgres().await).await;
    let handler = ScriptedHandler::from_fn(|_| Err(Failure::retry("persistent failure")));
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer(&handler).await;
    let _replicas =
        join_all((0..3).map(|_| system.prepare_service(CALLBACK).with_free_port().start())).await;
    system.insert_orders(1).await;

    assert_eq!(system.wait_for_parked_message(BILLING).await.attempts, 4);
    let calls = handler.get_calls("1");
    assert_eq!(calls.iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3, 4]);
    for ([previous, next], backoff_millis) in calls.array_windows().zip([300, 600, 1200]) {
        assert!(next.started_at - previous.started_at >= Duration::from_millis(backoff_millis));
    }
}

#[tokio::test]
async fn standby_producer_takes_over_the_relay_when_the_leader_is_killed() {
    let system = TestSystem::new().await;
    let [leader, _consumer, _callback] = system.start_all_services().await;
    let _standby = system.prepare_service(PRODUCER).with_free_port().start().await;
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 10).await;
    drop(leader);
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 20).await;
    let counts = system.get_counts(BILLING, [Counter::Redelivered, Counter::Duplicates]).await;
    assert_eq!(counts, [0, 0]);
}

#[tokio::test]
async fn sqlite_ledger_rejects_a_second_replica() {
    let system = TestSystem::new().await;
    let _callback = system.start_service(CALLBACK).await;
    let output = system.run_command(CALLBACK).await;
    assert_eq!(output.exit_code, Some(2), "{output:?}");
    assert_contains(&output.stderr, "several replicas require a PostgreSQL ledger");
}
