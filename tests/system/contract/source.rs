//! The table source and the outbox.

use std::any::Any;

use recheck::{Draft, Recheck};
use recheck_tests::{chaos::count_out_of_order_effects, *};

use crate::{BILLING, WORK_QUEUE, fixtures::*};

const PAYMENTS: &str = "payments/billing";

/// Each of `rows` has a topic, an id, a payload, and then a value for each of `extra_columns`.
fn build_outbox_insert(system: &TestSystem, extra_columns: &str, rows: &str) -> String {
    let columns = extra_columns.replace("key", system.shop_db.select_dialect_sql("key", "`key`"));
    format!("INSERT INTO recheck_outbox (topic, id, payload, {columns}) VALUES {rows}")
}

async fn sweep_redelivers_the_original_body_of_updated_and_deleted_rows(mut system: TestSystem) {
    system.merge_config("topics.orders.recheck_after = '2s'");
    let schema_sql = "CREATE TABLE carts (id bigint PRIMARY KEY); INSERT INTO carts VALUES (1);
        ALTER TABLE orders ADD cart bigint,
            ADD FOREIGN KEY (cart) REFERENCES carts (id) ON DELETE CASCADE";
    system.shop_db.execute(schema_sql).await;
    let _services = system.start_without_consumer().await;
    let insert_sql = "INSERT INTO orders (id, sku, cart)
        VALUES (9, 'a', NULL), (8, 'b', NULL), (7, 'c', 1), (6, 'd', NULL)";
    system.shop_db.execute(insert_sql).await;
    system.wait_and_purge_queue(WORK_QUEUE, 4).await;
    system.purge_queue("delay.2000").await;
    for sql in [
        "UPDATE orders SET sku = 'x' WHERE id = 9",
        "DELETE FROM orders WHERE id = 8",
        "DELETE FROM carts",
        "TRUNCATE orders",
    ] {
        system.shop_db.execute(sql).await;
    }

    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 4).await;
    let expected = [("6", "d"), ("7", "c"), ("8", "b"), ("9", "a")]
        .map(|(id, sku)| EffectRow::new(id, format!(r#"{{"id":{id},"sku":"{sku}"}}"#)));
    assert_eq!(system.fetch_effects().await, expected);
    let audit = system.run_audit("orders --since 1h").await;
    assert_eq!(audit.consumers["billing"][&DeliveryState::Confirmed], 4);
    assert!(system.show_message("orders 7").await.committed_at.is_some());
    assert_contains(&system.run_successful_command("doctor").await, "Findings: 0");
}

async fn open_transaction_blocks_no_other_and_its_lower_id_is_not_skipped(system: TestSystem) {
    let _services = system.start_all_services().await;
    let mut late_transaction = system.shop_db.begin().await.unwrap();
    let mut aborted_transaction = system.shop_db.begin().await.unwrap();
    late_transaction.execute("INSERT INTO orders (id) VALUES (-5)").await.unwrap();
    aborted_transaction.execute("INSERT INTO orders (id) VALUES (-6)").await.unwrap();
    system.insert_orders(2500).await;
    system.assert_processed_once(BILLING, 2500).await;

    aborted_transaction.rollback().await.unwrap();
    late_transaction.commit().await.unwrap();
    system.assert_processed_once(BILLING, 2501).await;
    let lookup = system.run_json_check::<MessageLookup>("show orders -6").await.body;
    assert_eq!(lookup.consumers["billing"].state, DeliveryState::NeverCommitted);
    assert_eq!(system.get_counts(BILLING, [Counter::Pending, Counter::Parked]).await, [0, 0]);
}

async fn outbox_distinguishes_ids_delays_expires_and_rejects_invalid_rows(mut system: TestSystem) {
    system.add_outbox_topic("payments");
    let _services = system.start_all_services().await;
    let now = system.shop_db.select_dialect_sql("now()", "utc_timestamp(6)");
    let rows = format!(
        "('payments', 'a', 'é', NULL, NULL),
         ('payments', 'A', '', NULL, NULL),
         ('payments', 'a ', '', NULL, NULL),
         ('payments', 'expired', '', NULL, {now}),
         ('payments', 'soon', '', {now} + INTERVAL '1' SECOND, NULL),
         ('payments', 'later', '', {now} + INTERVAL '1' HOUR, NULL)"
    );
    system.shop_db.execute(&build_outbox_insert(&system, "deliver_at, expires_at", &rows)).await;
    system.assert_processed_once(PAYMENTS, 4).await;
    system.wait_for_count(PAYMENTS, Counter::Expired, 1).await;
    let delayed = system.get_delivery_status("payments later", "billing").await;
    assert_eq!(delayed.state, DeliveryState::Delayed);
    assert_eq!(system.run_successful_command("show payments a --body").await, "é");

    // A duplicate id, an empty id, an oversized id, and headers that are not a JSON object.
    for values in ["'a', '', NULL", "'', '', NULL", "repeat('x', 256), '', NULL", "'h', '', '[1]'"]
    {
        let sql = build_outbox_insert(&system, "headers", &format!("('payments', {values})"));
        assert!(system.shop_db.try_execute(&sql).await.is_err(), "the outbox accepted {values}");
    }
}

async fn large_bodies_are_delivered_and_only_the_oversized_row_is_parked(mut system: TestSystem) {
    system.merge_config(
        r#"topics.orders.to.billing.sql = """
            INSERT INTO effects (topic, consumer, id, body)
            VALUES ('orders', 'billing', $1, length($2))""""#,
    );
    let _services = system.start_all_services().await;
    let insert_sql = "INSERT INTO orders (id, sku) VALUES (1, repeat('a', 5000000)),
        (2, repeat('b', 5000000)), (3, repeat('c', 15730000)), (4, 'd'), (5, repeat('e', 5000000))";
    system.shop_db.execute(insert_sql).await;

    system.assert_processed_once(BILLING, 4).await;
    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "3");
    assert_contains(&parked.error, "the limit is 15728640");
    assert_eq!(system.fetch_effects().await[3].body, "5000017");
}

async fn keys_stay_in_order_after_message_loss_and_a_parked_version(mut system: TestSystem) {
    system.add_outbox_topic("payments");
    system.merge_config("topics.orders = { version = 'revision', ordered = true }");
    system.merge_config("topics.payments.ordered = true");
    system
        .billing_db
        .execute("ALTER TABLE effects ADD CONSTRAINT rejected CHECK (id <> '2:2')")
        .await;
    let _services = system.start_without_consumer().await;
    system.insert_orders(2).await;
    system.wait_and_purge_queue(WORK_QUEUE, 2).await;
    let _consumer = system.start_service(CONSUMER).await;
    for version in 2..=30 {
        let payment_row = format!("('payments', 'k:{version}', '', 'k')");
        let insert_sql = build_outbox_insert(&system, "key", &payment_row);
        let sql = format!("UPDATE orders SET revision = {version}; {insert_sql}");
        system.shop_db.execute(&sql).await;
    }
    system.assert_processed_once(BILLING, 31).await;
    system.wait_for_count(BILLING, Counter::Held, 28).await;

    system.billing_db.execute("ALTER TABLE effects DROP CONSTRAINT rejected").await;
    system.run_successful_command("parked replay --all").await;
    system.assert_processed_once(BILLING, 60).await;
    system.assert_processed_once(PAYMENTS, 29).await;
    assert_eq!(count_out_of_order_effects(&system.billing_db).await, 0);
    assert_eq!(system.show_message("orders 2").await.versions.len(), 30);

    let delayed_row = "('payments', 'd', '', 'k', '2999-01-01')";
    let delayed_sql = build_outbox_insert(&system, "key, deliver_at", delayed_row);
    let error = system.shop_db.try_execute(&delayed_sql).await.unwrap_err();
    assert_contains(&error.to_string(), "cannot be delayed");
}

async fn new_pair_receives_no_history_until_it_is_backfilled(mut system: TestSystem) {
    system.insert_orders(1100).await;
    let services = system.start_all_services().await;
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 10).await;
    drop(services);

    system.add_sql_sink("orders", "shipping");
    let _services = system.start_all_services().await;
    let _shipping = system.start_service("consumer shipping").await;
    system.insert_orders(5).await;
    system.assert_processed_once("orders/shipping", 5).await;
    let row_before_setup = system.get_delivery_status("orders 7", "billing").await;
    assert_eq!(row_before_setup.state, DeliveryState::NotAMessage);

    let dry_run: DryRunReport =
        system.run_json_command("backfill orders --consumer shipping --dry-run").await;
    assert_eq!(dry_run, DryRunReport { matched: 1115, changed: 0 });
    assert_eq!(system.run_bulk_change("backfill orders --consumer shipping").await.changed, 1110);
    system.assert_processed_once("orders/shipping", 1115).await;
    sleep_seconds(1.0).await;
    system.assert_processed_once(BILLING, 15).await;
}

async fn pruning_keeps_a_parked_message_and_a_new_ledger_redelivers_it(mut system: TestSystem) {
    system.add_outbox_topic("payments");
    system.merge_config("producers.shop.clock_margin = '100ms'");
    system.merge_config("topics.payments = { keep = '200ms', dedup_window = '1h' }");
    system
        .billing_db
        .execute("ALTER TABLE effects ADD CONSTRAINT rejected CHECK (id <> 'b')")
        .await;
    let [_producer, _consumer, callback] = system.start_all_services().await;
    let rows =
        "('payments', 'a', '', NULL), ('payments', 'b', '', NULL), ('payments', 'c', '', NULL)";
    system.shop_db.execute(&build_outbox_insert(&system, "key", rows)).await;
    system.assert_processed_once(PAYMENTS, 2).await;
    wait_until("the confirmed payments to be pruned", async || {
        system.shop_db.fetch_rows("SELECT id FROM recheck_outbox").await == ["b"]
    })
    .await;

    callback.stop().await;
    system.billing_db.execute("ALTER TABLE effects DROP CONSTRAINT rejected").await;
    system.merge_config("callback.ledger = 'sqlite:another.db'");
    let _callback = system.start_service(CALLBACK).await;
    wait_until("the effect of payment b", async || {
        system.count_effects(PAYMENTS).await == EffectCounts::exactly_once(3)
    })
    .await;
    wait_for_row_count(&system.shop_db, "recheck_outbox", 0).await;
}

/// Commits one payment and rolls back another. Inserts two orders, and publishes only the first.
async fn start_producer_and_send_messages<DB: recheck::Engine>(
    system: &TestSystem,
    pool: sqlx::Pool<DB>,
) -> Recheck<DB> {
    let builder = Recheck::builder(system.build_producer_config(), pool);
    let producer = builder.producer("shop").set_up_tables().start().await.unwrap();
    for (id, should_commit) in [("committed", true), ("dropped", false)] {
        let mut tx = producer.begin().await.unwrap();
        let draft = Draft::new("payments", "{}").id(id).key("k").header("tenant", "é");
        tx.send_draft(draft).await.unwrap();
        if should_commit {
            tx.commit().await.unwrap();
        }
    }
    system.insert_orders(2).await;
    producer.publish([producer.row("orders", 1).unwrap()]);
    producer
}

async fn library_publishes_on_commit_and_the_sweep_finds_unpublished_rows(mut system: TestSystem) {
    system.add_outbox_topic("payments");
    let _producer: Box<dyn Any> = match system.shop_db.clone() {
        TestDatabase::Postgres(pool) => {
            Box::new(start_producer_and_send_messages(&system, pool).await)
        }
        TestDatabase::MySql(pool) => {
            Box::new(start_producer_and_send_messages(&system, pool).await)
        }
    };
    // RabbitMQ 3.10 can refuse a publish while another client is creating the queue, and no
    // callback service runs yet to redeliver it. So the consumer starts after both publishes.
    for queue in [WORK_QUEUE, "work.payments.billing"] {
        let expected = QueueStats { message_count: 1, consumer_count: 0 };
        system.wait_for_queue_stats(queue, expected).await;
    }
    let _consumer = system.start_service(CONSUMER).await;
    wait_for_row_count(&system.billing_db, "effects", 2).await;

    let _callback = system.start_service(CALLBACK).await;
    system.assert_processed_once(BILLING, 2).await;
    system.assert_processed_once(PAYMENTS, 1).await;
    assert_eq!(system.show_body("payments committed").await.headers["tenant"], "é");
}

async fn printed_setup_sql_is_sufficient_for_the_services(mut system: TestSystem) {
    system
        .merge_config("topics.orders = { version = 'revision', ordered = true, where = 'id > 1' }");
    let producer_sql = system.run_successful_command("setup --print --producer shop").await;
    system.shop_db.execute(&producer_sql).await;
    let consumer_sql = system.run_successful_command("setup --print --consumer billing").await;
    system.billing_db.execute(&consumer_sql).await;
    let _services =
        tokio::join!(system.start_service(PRODUCER), start_consumer_and_callback(&system));

    system.insert_orders(3).await;
    system.assert_processed_once(BILLING, 2).await;
    assert_eq!(system.get_status(BILLING).await.findings, [""; 0]);
}

on_each_engine!(
    sweep_redelivers_the_original_body_of_updated_and_deleted_rows,
    open_transaction_blocks_no_other_and_its_lower_id_is_not_skipped,
    outbox_distinguishes_ids_delays_expires_and_rejects_invalid_rows,
    large_bodies_are_delivered_and_only_the_oversized_row_is_parked,
    keys_stay_in_order_after_message_loss_and_a_parked_version,
    new_pair_receives_no_history_until_it_is_backfilled,
    pruning_keeps_a_parked_message_and_a_new_ledger_redelivers_it,
    library_publishes_on_commit_and_the_sweep_finds_unpublished_rows,
    printed_setup_sql_is_sufficient_for_the_services,
);
