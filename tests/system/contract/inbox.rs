//! The SQL inbox and the `sql` sink.

use std::{any::Any, sync::Arc};

use recheck::{Binding, Bytes, Failure, Handler, Message, Tx};
use recheck_tests::*;
use sqlx::{AssertSqlSafe, Executor};
use tokio::sync::Semaphore;

use crate::{BILLING, fixtures::*};

async fn duplicates_are_reconfirmed_without_effects_and_shed_messages_stay_shed(
    mut system: TestSystem,
) {
    system.add_sql_sink("orders", "charts");
    system.merge_config("topics.orders.to.charts.sample = 0.5");
    system.run_setup().await;
    let _services = tokio::join!(
        system.start_service(PRODUCER),
        system.start_service(CONSUMER),
        system.start_service("consumer charts")
    );
    system.insert_orders(300).await;
    wait_for_row_count(&system.billing_db, "recheck_inbox", 600).await;
    // The consumers publish their reports shortly after they commit.
    sleep_seconds(0.3).await;
    system.purge_queue("status").await;

    let _callback = system.start_service(CALLBACK).await;
    system.assert_processed_once(BILLING, 300).await;
    let sampled_count = system.count_effects("orders/charts").await.total;
    system.wait_for_count("orders/charts", Counter::Shed, 300 - sampled_count).await;
    system.assert_processed_once("orders/charts", sampled_count).await;
    assert!(system.get_count(BILLING, Counter::Duplicates).await > 0);
    assert!((100..200).contains(&sampled_count), "sampled {sampled_count} of 300 messages");
}

async fn ids_with_sql_metacharacters_are_stored_verbatim(system: TestSystem) {
    system.run_setup().await;
    let _consumer = system.start_service(CONSUMER).await;
    let mut ids = ["NULL", "a'b", r"a\", r"\'", r#"a","b"#, "{a, b}", " a", "é$$"];
    for id in ids.iter().chain(&ids).chain(&["last"]) {
        publish_work_message(&system, id, "{}").await;
    }
    wait_until("one effect for each of 9 ids", async || {
        system.count_effects(BILLING).await == EffectCounts::exactly_once(9)
    })
    .await;

    let mut stored_ids =
        system.billing_db.fetch_rows("SELECT id FROM recheck_inbox WHERE id <> 'last'").await;
    stored_ids.sort();
    ids.sort_unstable();
    assert_eq!(stored_ids, ids);
}

async fn sql_sink_classifies_errors_as_permanent_retryable_or_unavailable(mut system: TestSystem) {
    system.merge_config(
        r#"topics.orders.to.billing.sql = """
            INSERT INTO effects (topic, consumer, id, body, cart)
            VALUES ('orders', 'billing', $1, concat('$1?', $2), nullif(length($1), 1))""""#,
    );
    // Order 3 violates the check. Orders with two-digit ids violate the foreign key.
    let database = &system.billing_db;
    let schema_sql = "CREATE TABLE carts (n bigint PRIMARY KEY);
        ALTER TABLE effects ADD CHECK (id <> '3');
        ALTER TABLE effects ADD cart bigint, ADD FOREIGN KEY (cart) REFERENCES carts (n)";
    database.execute(schema_sql).await;
    let _services = system.start_all_services().await;
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 8).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.id, "3");
    wait_until("a second attempt at order 10", async || {
        system.get_delivery_status("orders 10", "billing").await.attempts > 1
    })
    .await;
    database.execute("INSERT INTO carts VALUES (2)").await;
    system.assert_processed_once(BILLING, 9).await;

    database.execute("ALTER TABLE effects RENAME TO renamed_effects").await;
    system.insert_orders(1).await;
    system.wait_for_finding(BILLING, "a consumer paused").await;
    database.execute("ALTER TABLE renamed_effects RENAME TO effects").await;
    system.assert_processed_once(BILLING, 10).await;
    assert_eq!(system.get_delivery_status("orders 11", "billing").await.attempts, 0);
    assert!(system.fetch_effects().await[0].body.starts_with("$1?{"));
}

/// Records the effect, executes the message body as SQL and ignores any error, records a second
/// effect, and then waits for a permit.
struct ErrorIgnoringHandler {
    permits: Arc<Semaphore>,
}

macro_rules! impl_error_ignoring_handler {
    ($engine:ty) => {
        impl Handler<Bytes, $engine> for ErrorIgnoringHandler {
            async fn handle(
                &self,
                tx: &mut Tx<$engine>,
                message: &Message<Bytes>,
            ) -> Result<(), Failure> {
                RecordingHandler::new("orders", "billing").handle(tx, message).await?;
                let sql = String::from_utf8_lossy(message).into_owned();
                tx.execute(AssertSqlSafe(sql)).await.ok();
                RecordingHandler::new("orders", "after").handle(tx, message).await.ok();
                drop(self.permits.acquire().await?);
                Ok(())
            }
        }
    };
}

impl_error_ignoring_handler!(sqlx::Postgres);
impl_error_ignoring_handler!(sqlx::MySql);

/// The consumer runs until the returned value is dropped.
async fn start_error_ignoring_consumer(
    system: &TestSystem,
    permits: Arc<Semaphore>,
) -> Box<dyn Any> {
    let handler = ErrorIgnoringHandler { permits };
    match system.billing_db.clone() {
        TestDatabase::Postgres(pool) => {
            Box::new(system.start_consumer_on_pool(pool, Binding::bytes(handler)).await)
        }
        TestDatabase::MySql(pool) => {
            Box::new(system.start_consumer_on_pool(pool, Binding::bytes(handler)).await)
        }
    }
}

async fn handler_that_ignores_a_deadlock_is_not_confirmed_and_commits_nothing(
    mut system: TestSystem,
) {
    system.merge_config("topics.orders.to.billing.max_attempts = 1");
    let database = &system.billing_db;
    database.execute("CREATE TABLE stock (id integer PRIMARY KEY, n integer)").await;
    database.execute("INSERT INTO stock VALUES (1, 0), (2, 0)").await;
    let _services = system.start_without_consumer().await;
    let _consumer = start_error_ignoring_consumer(&system, Arc::new(Semaphore::new(9))).await;

    // The handler must be the deadlock victim. MySQL aborts the transaction that changed fewer
    // rows, and PostgreSQL aborts the one whose `deadlock_timeout` elapses first.
    let timeout_sql = database.select_dialect_sql("SET LOCAL deadlock_timeout = '1min';", "");
    let extra_rows: String = (10..200).map(|id| format!(", ({id}, 0)")).collect();
    let mut other_transaction = database.begin().await.unwrap();
    let insert_sql = format!("{timeout_sql} INSERT INTO stock VALUES (9, 0){extra_rows}");
    other_transaction.execute(&insert_sql).await.unwrap();
    other_transaction.execute("UPDATE stock SET n = 1 WHERE id = 2").await.unwrap();

    let sleep_sql = database.select_dialect_sql("SELECT pg_sleep(1)", "DO sleep(1)");
    let handler_sql = format!(
        "UPDATE stock SET n = 5 WHERE id = 1; {sleep_sql}; UPDATE stock SET n = 5 WHERE id = 2"
    );
    publish_work_message(&system, "1", &handler_sql).await;
    wait_until("the handler to lock row 1", async || {
        let unlocked_sql = "SELECT id FROM stock WHERE id = 1 FOR UPDATE SKIP LOCKED";
        database.fetch_rows(unlocked_sql).await.is_empty()
    })
    .await;
    other_transaction.execute("UPDATE stock SET n = 1 WHERE id = 1").await.unwrap();
    other_transaction.commit().await.unwrap();

    let parked = system.wait_for_parked_message(BILLING).await;
    assert_contains(&parked.error, "after one of its statements failed");
    assert_eq!(database.fetch_scalar("SELECT count(*) FROM effects").await, 0);
    assert_eq!(database.fetch_scalar("SELECT count(*) FROM recheck_inbox").await, 0);
}

async fn duplicate_neither_waits_for_nor_runs_alongside_an_in_flight_delivery(system: TestSystem) {
    let permits = Arc::new(Semaphore::new(0));
    let _services = system.start_without_consumer().await;
    let _consumer = start_error_ignoring_consumer(&system, permits.clone()).await;
    for id in ["1", "1", "1", "1", "2", "2"] {
        publish_work_message(&system, id, "SELECT 1").await;
    }
    // InnoDB checks for lock timeouts once a second, so the duplicates of each id may wait for two.
    sleep_seconds(6.0).await;
    assert_eq!(system.get_count(BILLING, Counter::Confirmed).await, 0);

    permits.add_permits(9);
    system.assert_processed_once(BILLING, 2).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Duplicates, Counter::Pending]).await, [0, 0]);
}

async fn poison_message_is_parked_and_the_inbox_is_pruned(mut system: TestSystem) {
    system.remove_config_key("topics.orders.to.billing.sql");
    let _services = system.start_without_consumer().await;
    drop(park_poison_message(&system).await);

    system.merge_config("topics.orders.dedup_window = '200ms'");
    let _application = system.prepare_service("application billing orders").spawn();
    wait_for_row_count(&system.billing_db, "recheck_inbox", 0).await;
    assert_eq!(system.count_effects(BILLING).await, EffectCounts::exactly_once(2));
}

on_each_engine!(
    ids_with_sql_metacharacters_are_stored_verbatim,
    duplicates_are_reconfirmed_without_effects_and_shed_messages_stay_shed,
    sql_sink_classifies_errors_as_permanent_retryable_or_unavailable,
    handler_that_ignores_a_deadlock_is_not_confirmed_and_commits_nothing,
    duplicate_neither_waits_for_nor_runs_alongside_an_in_flight_delivery,
    poison_message_is_parked_and_the_inbox_is_pruned,
);
