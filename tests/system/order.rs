//! `ordered = true`: each key's messages are processed in commit order, and no key blocks another.

use recheck::{Draft, Failure, Recheck};
use recheck_tests::{chaos::count_out_of_order_effects, *};

use crate::{BILLING, WORK_QUEUE, fixtures::*};

async fn create_ordered_system() -> TestSystem {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders = { version = "revision", ordered = true }"#);
    system
}

/// Updates every order `version_count` times, each time in a separate transaction. The versions of
/// an order are 1, 8, 15 and so on.
async fn commit_versions(system: &TestSystem, version_count: i64) {
    let sql = format!(
        "DO $$ BEGIN FOR n IN 1..{version_count} LOOP
             UPDATE orders SET revision = revision + 7; COMMIT;
         END LOOP; END $$"
    );
    system.shop_db.execute(&sql).await;
}

/// Inserts one order, and purges its first version from the work queue.
async fn insert_and_lose_order(system: &TestSystem) {
    system.insert_orders(1).await;
    system.wait_and_purge_queue(WORK_QUEUE, 1).await;
}

async fn start_three_consumers(system: &TestSystem) -> [Service; 3] {
    let start_consumer = || system.start_service(CONSUMER);
    tokio::join!(start_consumer(), start_consumer(), start_consumer()).into()
}

/// Waits for `message_count` effects, and asserts that each key's effects are in version order.
async fn assert_processed_in_order(system: &TestSystem, pair: &str, message_count: i64) {
    system.assert_processed_once(pair, message_count).await;
    assert_eq!(count_out_of_order_effects(&system.billing_db).await, 0);
}

async fn wait_for_no_blocked_key(system: &TestSystem) {
    wait_until("the blocked key finding to clear", async || {
        !system.run_successful_command("status").await.contains(" blocks ")
    })
    .await;
}

struct RunningServices {
    producer: Service,
    callback: Service,
    consumer: Recheck,
}

/// Commits 21 versions of each of two orders, and parks the second version of the first order.
async fn park_second_version(system: &TestSystem) -> RunningServices {
    let handler = ScriptedHandler::from_fn(|message| {
        let should_fail = has_id(message, "1:8") && message.attempt() == 1;
        if should_fail { Err(Failure::permanent("rejected")) } else { Ok(()) }
    });
    let [producer, callback] = system.start_without_consumer().await;
    let consumer = system.start_consumer(&handler).await;
    system.insert_orders(2).await;
    commit_versions(system, 20).await;
    assert_processed_in_order(system, BILLING, 22).await;
    system.wait_for_count(BILLING, Counter::Held, 19).await;
    system.wait_for_stdout("status", r#"parked message "1:8" blocks 19 more of its key"#).await;
    RunningServices { producer, callback, consumer }
}

#[tokio::test]
async fn lost_version_blocks_only_its_key_until_it_is_redelivered() {
    let mut system = create_ordered_system().await;
    system.merge_config("topics.orders.to.billing = { max_attempts = 1, prefetch = 10 }");
    let _services = system.start_without_consumer().await;
    insert_and_lose_order(&system).await;
    system.insert_orders(4).await;
    commit_versions(&system, 100).await;
    let _consumers = start_three_consumers(&system).await;

    assert_processed_in_order(&system, BILLING, 505).await;
    let earlier_effects_sql =
        "SELECT count(*) FROM effects WHERE n < (SELECT n FROM effects WHERE id = '1:1')";
    assert!(system.billing_db.fetch_scalar(earlier_effects_sql).await > 10);
    wait_for_row_count(&system.billing_db, "recheck_held", 0).await;
    assert!(system.get_count(BILLING, Counter::Redelivered).await < 50);
}

#[tokio::test]
async fn retried_version_is_processed_before_its_successors() {
    let system = create_ordered_system().await;
    let handler = ScriptedHandler::from_fn(|message| {
        let should_fail = message.id().as_str().ends_with('8') && message.attempt() < 3;
        if should_fail { Err(Failure::retry("transient failure")) } else { Ok(()) }
    });
    let _services = system.start_without_consumer().await;
    let _consumers = [system.start_consumer(&handler).await, system.start_consumer(&handler).await];
    system.insert_orders(10).await;
    commit_versions(&system, 19).await;

    assert_processed_in_order(&system, BILLING, 200).await;
    let attempts: Vec<_> = handler.get_calls("1:15").iter().map(|call| call.attempt).collect();
    assert_eq!(attempts, [1], "holding a message must not consume an attempt");
}

#[tokio::test]
async fn parked_version_blocks_only_its_key_until_it_is_replayed() {
    let system = create_ordered_system().await;
    let _services = park_second_version(&system).await;
    sleep_seconds(4.0).await;
    let counters = [Counter::Parked, Counter::Held, Counter::Redelivered];
    assert_eq!(system.get_counts(BILLING, counters).await, [1, 19, 0]);
    system.run_successful_command("parked replay --all").await;
    assert_processed_in_order(&system, BILLING, 42).await;
    wait_for_no_blocked_key(&system).await;
}

#[tokio::test]
async fn discarding_a_parked_version_unblocks_its_key() {
    let system = create_ordered_system().await;
    let _services = park_second_version(&system).await;
    system.run_successful_command("parked discard --all").await;
    assert_processed_in_order(&system, BILLING, 41).await;
}

#[tokio::test]
async fn oversized_version_is_parked_only_after_its_predecessor_is_processed() {
    let system = create_ordered_system().await;
    let _services = system.start_without_consumer().await;
    insert_and_lose_order(&system).await;
    system.shop_db.execute("UPDATE orders SET sku = repeat('x', 16000000), revision = 2").await;
    system.shop_db.execute("UPDATE orders SET sku = 'small', revision = 3").await;
    let _consumer = system.start_service(CONSUMER).await;

    assert_eq!(system.wait_for_parked_message(BILLING).await.reason, Reason::Unpublishable);
    assert_eq!(system.count_effects(BILLING).await, EffectCounts::exactly_once(1));
    system.run_successful_command("parked discard --all").await;
    assert_processed_in_order(&system, BILLING, 2).await;
}

#[tokio::test]
async fn hot_key_catches_up_under_continuous_traffic() {
    let system = create_ordered_system().await;
    let _services = system.start_without_consumer().await;
    insert_and_lose_order(&system).await;
    commit_versions(&system, 3000).await;
    let _consumers = start_three_consumers(&system).await;

    let mut version_count = 3001;
    wait_until("the key's lag to fall below 100 versions", async || {
        commit_versions(&system, 20).await;
        version_count += 20;
        system.count_effects(BILLING).await.total > version_count - 100
    })
    .await;
    assert_processed_in_order(&system, BILLING, version_count).await;
}

/// Sends 50 payments with the same key, and rolls back every tenth. Each transaction also inserts
/// its id into `commits`, which records the commit order.
async fn send_keyed_payments(producer: &Recheck, writer_index: i64) {
    for payment_index in 0..50 {
        let id = format!("{writer_index}-{payment_index}");
        let mut tx = producer.begin().await.unwrap();
        tx.send_draft(Draft::new("payments", "").id(&id).key("account")).await.unwrap();
        // The transaction holds the key's lock from here until it commits.
        execute_sql(&mut *tx, &format!("INSERT INTO commits (id) VALUES ('{id}')")).await;
        if payment_index % 10 == 9 { tx.rollback().await } else { tx.commit().await }.unwrap();
    }
}

#[tokio::test]
async fn outbox_key_follows_commit_order_across_producers() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.merge_config("topics.payments.ordered = true");
    let first_producer = system.create_producer_builder().set_up_tables().start().await.unwrap();
    let builder = Recheck::builder(system.build_config(0), system.shop_pool.clone());
    let second_producer = builder.producer("shop").start().await.unwrap();
    let _services =
        tokio::join!(system.start_service(CONSUMER), start_consumer_and_callback(&system));
    system.shop_db.execute("CREATE TABLE commits (n bigserial, id text)").await;
    tokio::join!(
        send_keyed_payments(&first_producer, 1),
        send_keyed_payments(&second_producer, 2),
        send_keyed_payments(&first_producer, 3),
        send_keyed_payments(&second_producer, 4)
    );

    system.assert_processed_once("payments/billing", 180).await;
    assert_eq!(
        system.billing_db.fetch_rows("SELECT id FROM effects ORDER BY n").await,
        system.shop_db.fetch_rows("SELECT id FROM commits ORDER BY n").await
    );

    let mut tx = first_producer.begin().await.unwrap();
    let error = tx.send_draft(Draft::new("payments", "")).await.unwrap_err();
    assert_contains(&error.to_string(), "needs a key");
}

#[tokio::test]
async fn new_pair_starts_at_the_next_version_of_an_existing_key() {
    let mut system = create_ordered_system().await;
    system.merge_config(r#"topics.orders.sweep_every = "1h""#);
    let [producer, consumer, callback] = system.start_all_services().await;
    system.insert_orders(3).await;
    commit_versions(&system, 5).await;
    assert_processed_in_order(&system, BILLING, 18).await;
    for service in [producer, consumer, callback] {
        service.stop().await;
    }

    system.add_sql_sink("orders", "shipping");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service("consumer shipping").await;
    commit_versions(&system, 5).await;
    assert_processed_in_order(&system, "orders/shipping", 15).await;
}

#[tokio::test]
async fn held_messages_are_redelivered_if_the_consumer_loses_them() {
    let system = create_ordered_system().await;
    let _services = park_second_version(&system).await;
    system.billing_db.execute("DELETE FROM recheck_held").await;
    system.run_successful_command("parked replay --all").await;
    assert_processed_in_order(&system, BILLING, 42).await;
}

#[tokio::test]
async fn expired_versions_do_not_block_their_key() {
    let mut system = create_ordered_system().await;
    system.merge_config(r#"topics.orders.expire_after = "4s""#);
    let _services = system.start_without_consumer().await;
    system.insert_orders(1).await;
    commit_versions(&system, 4).await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    sleep_seconds(4.0).await;
    let _consumer = system.start_service(CONSUMER).await;
    system.wait_for_count(BILLING, Counter::Expired, 5).await;
    commit_versions(&system, 3).await;
    assert_processed_in_order(&system, BILLING, 3).await;
}

#[tokio::test]
async fn links_and_keys_are_pruned() {
    let mut system = create_ordered_system().await;
    system.merge_config(r#"topics.orders = { dedup_window = "3s", keep = "1s" }"#);
    let _services = system.start_all_services().await;
    system.insert_orders(5).await;
    commit_versions(&system, 3).await;
    assert_processed_in_order(&system, BILLING, 20).await;
    wait_for_row_count(&system.shop_db, "recheck_links", 0).await;
    wait_for_row_count(&system.shop_db, "recheck_keys", 0).await;
    commit_versions(&system, 1).await;
    assert_processed_in_order(&system, BILLING, 25).await;
}

#[tokio::test]
async fn rewind_preserves_order_across_a_discarded_version() {
    let system = create_ordered_system().await;
    let services = park_second_version(&system).await;
    system.run_successful_command("parked discard --all").await;
    assert_processed_in_order(&system, BILLING, 41).await;
    services.consumer.shutdown().await.unwrap();
    system.billing_db.execute("TRUNCATE effects, recheck_inbox").await;
    system.run_successful_command("rewind orders --consumer billing --since 1h").await;

    // Retries delay the first version, so that its successors arrive before it is processed.
    let handler = ScriptedHandler::from_fn(|message| {
        let should_fail = has_id(message, "1:1") && message.attempt() < 6;
        if should_fail { Err(Failure::retry("transient failure")) } else { Ok(()) }
    });
    let _consumer = system.start_consumer(&handler).await;
    assert_processed_in_order(&system, BILLING, 41).await;
    assert_eq!(handler.get_calls("1:8"), []);
    assert_eq!(system.get_count(BILLING, Counter::Closed).await, 1);
}

#[tokio::test]
async fn disabling_ordering_releases_held_messages() {
    let mut system = create_ordered_system().await;
    let RunningServices { producer, callback, consumer } = park_second_version(&system).await;
    let _ = tokio::join!(producer.stop(), callback.stop(), consumer.shutdown());
    system.merge_config("topics.orders.ordered = false");
    let _services = system.start_all_services().await;
    system.assert_processed_once(BILLING, 41).await;
    wait_for_no_blocked_key(&system).await;
}

#[tokio::test]
async fn replica_with_an_older_configuration_does_not_disable_ordering() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    let outdated_builder = system.create_producer_builder();
    system.merge_config("topics.payments.ordered = true");
    system.run_setup().await;
    outdated_builder.start().await.unwrap();
    let insert_sql = "INSERT INTO recheck_outbox (topic, id, key, payload)
        SELECT 'payments', n, 'k', '' FROM generate_series(1, 2) n";
    system.shop_db.execute(insert_sql).await;
    assert_eq!(system.shop_db.fetch_scalar("SELECT count(after) FROM recheck_links").await, 1);
}

#[tokio::test]
async fn serializable_transactions_on_different_keys_do_not_conflict() {
    let system = create_ordered_system().await;
    system.run_setup().await;
    let begin_sql = "BEGIN ISOLATION LEVEL SERIALIZABLE";
    let mut first_transaction = system.shop_pool.begin_with(begin_sql).await.unwrap();
    let mut second_transaction = system.shop_pool.begin_with(begin_sql).await.unwrap();
    for _ in 0..2 {
        execute_sql(&mut *first_transaction, "INSERT INTO orders DEFAULT VALUES").await;
        execute_sql(&mut *second_transaction, "INSERT INTO orders DEFAULT VALUES").await;
    }
    tokio::try_join!(first_transaction.commit(), second_transaction.commit()).unwrap();
    assert_eq!(system.shop_db.fetch_scalar("SELECT count(*) FROM recheck_links").await, 4);
}

#[tokio::test]
async fn held_poison_message_is_parked() {
    let mut system = create_ordered_system().await;
    system.remove_config_key("topics.orders.to.billing.sql");
    let _services = system.start_without_consumer().await;
    insert_and_lose_order(&system).await;
    system.shop_db.execute("UPDATE orders SET sku = 'poison', revision = 2").await;
    let _application =
        restart_application_until(&system, "billing orders", |status| status.parked == 1).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.reason, Reason::Crashed);
}
