//! Every kind of handler failure, and its result.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use recheck::{BatchHandler, Binding, Bytes, Failure, Handler, Message, Tx};
use recheck_testkit::Proxy;
use recheck_tests::*;
use sqlx::PgPool;
use tokio::sync::Semaphore;

use crate::{BILLING, fixtures::*};

/// Delivers three orders to `handler`, which must fail order 2, and returns that parked message.
async fn park_second_order(pair_config: &str, handler: &ScriptedHandler) -> ParkedMessage {
    let mut system = TestSystem::new().await;
    system
        .merge_config(&format!("topics.orders.to.billing = {{ max_attempts = 3, {pair_config} }}"));
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer(handler).await;
    system.insert_orders(3).await;
    let parked = system.wait_for_parked_message(BILLING).await;
    system.assert_processed_once(BILLING, 2).await;
    assert_eq!(parked.id, "2");
    parked
}

/// Creates a handler that returns `failure` for order 2.
fn create_failing_handler(failure: Failure) -> ScriptedHandler {
    ScriptedHandler::from_fn(
        move |message| {
            if has_id(message, "2") { Err(failure.clone()) } else { Ok(()) }
        },
    )
}

/// Creates a handler that executes `sql` for order 2, and returns success even if that fails.
fn create_sql_handler(sql: &'static str) -> ScriptedHandler {
    ScriptedHandler::new(move |tx, message| {
        Box::pin(async move {
            if has_id(message, "2") {
                sqlx::query(sql).execute(&mut **tx).await.ok();
            }
            Ok(())
        })
    })
}

#[tokio::test]
async fn failing_message_backs_off_and_is_parked_after_max_attempts() {
    let handler = create_failing_handler(Failure::retry("no stock"));
    let parked = park_second_order(r#"backoff = "400ms""#, &handler).await;
    assert_eq!(parked.reason, Reason::Exhausted);
    assert_eq!(parked.attempts, 3);
    assert_eq!(parked.error, "no stock");
    let calls = handler.get_calls("2");
    assert_eq!(calls.iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(calls[1].started_at - calls[0].started_at >= Duration::from_millis(400));
    assert!(calls[2].started_at - calls[1].started_at >= Duration::from_millis(800));
}

#[tokio::test]
async fn permanent_failure_is_parked_immediately_with_a_sanitized_error() {
    let error_text = format!("a\0b{}", "é".repeat(150 * 1024));
    let handler = create_failing_handler(Failure::permanent(error_text));
    let parked = park_second_order("", &handler).await;
    assert_eq!(parked.reason, Reason::Permanent);
    assert_eq!(handler.get_calls("2").len(), 1);
    assert!(parked.error.starts_with("a\u{fffd}béé"));
    assert!(parked.error.len() <= 4096);
}

#[tokio::test]
async fn handler_that_ignores_a_sql_error_is_not_confirmed() {
    let parked = park_second_order("", &create_sql_handler("SELECT 1 / 0")).await;
    assert_contains(&parked.error, "after one of its statements failed");
}

#[tokio::test]
async fn handler_that_rolls_back_the_transaction_is_not_confirmed() {
    let parked = park_second_order("", &create_sql_handler("ROLLBACK")).await;
    assert_contains(&parked.error, "ended the inbox transaction");
}

#[tokio::test]
async fn panic_counts_as_a_failed_attempt() {
    let handler = ScriptedHandler::from_fn(|message| {
        if has_id(message, "2") { panic!("injected panic") } else { Ok(()) }
    });
    let parked = park_second_order("", &handler).await;
    assert_eq!(parked.error, "the handler panicked: injected panic");
}

#[tokio::test]
async fn timeout_counts_as_a_failed_attempt() {
    let handler = create_sql_handler("SELECT pg_sleep(60)");
    let parked = park_second_order(r#"timeout = "1s""#, &handler).await;
    assert_eq!(parked.error, "the handler did not finish in 1s");
}

/// Expects a JSON array, so the body of an order fails to decode.
struct ArrayHandler;

impl Handler<Vec<u8>> for ArrayHandler {
    async fn handle(&self, _: &mut Tx, _: &Message<Vec<u8>>) -> Result<(), Failure> {
        Ok(())
    }
}

#[tokio::test]
async fn undecodable_body_is_a_permanent_failure() {
    let system = TestSystem::new().await;
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer_with_binding(Binding::json(ArrayHandler)).await;
    system.insert_orders(1).await;
    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.reason, Reason::Permanent);
    assert!(parked.error.starts_with("cannot decode the body"), "{parked:?}");
}

#[tokio::test]
async fn dependency_outage_longer_than_the_retry_budget_consumes_no_attempts() {
    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing = { max_attempts = 1, unanswered_after = '1s' }");
    let is_available = Arc::new(AtomicBool::new(false));
    let handler = ScriptedHandler::from_fn({
        let is_available = is_available.clone();
        move |_| {
            let is_available = is_available.load(Ordering::Relaxed);
            if is_available { Ok(()) } else { Err(Failure::unavailable("the bank is down")) }
        }
    });
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer(&handler).await;
    system.insert_orders(100).await;
    sleep_seconds(6.0).await;
    // The paused consumer has unsubscribed and requeued every delivery.
    wait_for_backlog(&system, 100).await;

    is_available.store(true, Ordering::Relaxed);
    system.assert_processed_once(BILLING, 100).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Parked, Counter::Redelivered]).await, [0, 0]);
}

/// Fails every batch that contains order 57.
#[derive(Clone, Default)]
struct FailingBatchHandler {
    batch_sizes: Arc<Mutex<Vec<usize>>>,
}

impl BatchHandler<Bytes> for FailingBatchHandler {
    async fn handle(&self, tx: &mut Tx, batch: &[Message<Bytes>]) -> Result<(), Failure> {
        self.batch_sizes.lock().unwrap().push(batch.len());
        for message in batch {
            RecordingHandler::new("orders", "billing").handle(tx, message).await?;
        }
        if batch.iter().any(|message| has_id(message, "57")) {
            return Err(Failure::retry("order 57 is rejected"));
        }
        Ok(())
    }
}

#[tokio::test]
async fn failing_batch_is_bisected_and_only_the_failing_message_consumes_an_attempt() {
    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing.max_attempts = 1");
    let _services = system.start_without_consumer().await;
    system.insert_orders(200).await;
    wait_for_backlog(&system, 200).await;
    let handler = FailingBatchHandler::default();
    let _consumer = system.start_consumer_with_binding(Binding::bytes_batch(handler.clone())).await;

    assert_eq!(system.wait_for_parked_message(BILLING).await.id, "57");
    system.assert_processed_once(BILLING, 199).await;
    assert!(handler.batch_sizes.lock().unwrap().iter().any(|&batch_size| batch_size > 10));
}

#[tokio::test]
async fn poison_message_is_parked_and_the_other_messages_are_confirmed() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.remove_config_key("topics.orders.to.billing.sql");
    system.remove_config_key("topics.payments.to.billing.sql");
    let _services = system.start_without_consumer().await;
    let orders_sql = "INSERT INTO orders (sku)
        SELECT CASE n WHEN 20 THEN 'poison' END FROM generate_series(1, 100) n";
    system.shop_db.execute(orders_sql).await;
    let payments_sql = "INSERT INTO recheck_outbox (topic, id, payload)
        SELECT 'payments', n, '' FROM generate_series(1, 100) n";
    system.shop_db.execute(payments_sql).await;

    let is_parked = |status: &PairStatus| status.parked == 1;
    let application =
        restart_application_until(&system, "billing orders payments", is_parked).await;
    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "20");
    assert_eq!(parked.reason, Reason::Crashed);
    assert_eq!(application.exit_count, 4);
    system.assert_processed_once(BILLING, 99).await;
    system.assert_processed_once("payments/billing", 100).await;
}

#[tokio::test]
async fn duplicate_does_not_wait_for_an_in_flight_delivery() {
    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing.concurrency = 2");
    let permits = Arc::new(Semaphore::new(0));
    let handler = ScriptedHandler::new({
        let permits = permits.clone();
        move |_, message| {
            let permits = permits.clone();
            Box::pin(async move {
                if has_id(message, "1") {
                    drop(permits.acquire().await?);
                }
                Ok(())
            })
        }
    });
    let _services = system.start_without_consumer().await;
    let _consumer = system.start_consumer(&handler).await;
    system.insert_orders(1).await;
    wait_until("the handler to start on order 1", async || handler.get_calls("1").len() == 1).await;
    publish_work_message(&system, "1", "duplicate").await;
    system.insert_orders(5).await;

    system.assert_processed_once(BILLING, 5).await;
    permits.add_permits(1);
    system.assert_processed_once(BILLING, 6).await;
    assert_eq!(handler.get_calls("1").len(), 1);
}

#[tokio::test]
async fn repeated_database_outages_during_one_message_are_not_counted_as_crashes() {
    let system = TestSystem::new().await;
    let proxy = Arc::new(Proxy::start(&system.env["BILLING_DB"]).await.unwrap());
    let handler = ScriptedHandler::from_fn({
        let proxy = proxy.clone();
        move |_| {
            proxy.drop_connections();
            Ok(())
        }
    });
    let _services = system.start_without_consumer().await;
    let proxied_pool = PgPool::connect(proxy.get_url()).await.unwrap();
    let consumer =
        system.start_consumer_on_pool(proxied_pool, Binding::bytes(handler.clone())).await;
    system.insert_orders(1).await;
    for outage_count in 1..=6 {
        wait_until("the next outage", async || handler.get_calls("1").len() == outage_count).await;
        wait_for_backlog(&system, 1).await;
        proxy.restore_connections();
    }
    consumer.shutdown().await.unwrap();

    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 1).await;
}

#[tokio::test]
async fn sql_sink_pauses_for_a_missing_table_but_fails_a_message_that_names_one() {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"[topics.orders.to.billing]
        max_attempts = 2
        sql = "INSERT INTO effects VALUES ('orders', 'billing', $1, ($2::json->>'sku')::regclass)""#,
    );
    let _services = system.start_all_services().await;
    system.billing_db.execute("ALTER TABLE effects RENAME TO renamed_effects").await;
    system.shop_db.execute("INSERT INTO orders (sku) VALUES ('pg_class'), ('no_such_table')").await;
    let expected_finding = "paused: a dependency of the handler is unavailable: \
        relation \"effects\" does not exist";
    wait_until("the pause finding", async || {
        system.run_successful_command("status").await.trim_end().ends_with(expected_finding)
    })
    .await;
    sleep_seconds(2.0).await;
    assert_eq!(system.get_count(BILLING, Counter::Parked).await, 0);

    system.billing_db.execute("ALTER TABLE renamed_effects RENAME TO effects").await;
    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "2");
    assert_eq!(parked.reason, Reason::Exhausted);
    system.assert_processed_once(BILLING, 1).await;
    assert_eq!(system.get_status(BILLING).await.findings, [""; 0]);
}
