//! The Java and Python examples, which depend only on the protocol in `docs/protocol.md`.
//! `scripts/clients` installs their launchers.

use std::{path::Path, process::Command, time::Duration};

use recheck_testkit::Process;
use recheck_tests::*;
use reqwest::Url;
use serde_json::json;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

/// The table has no unique key, so a duplicate effect is visible. Its constraint rejects the 20th
/// order of a batch.
const CREATE_INVOICES_SQL: &str = "CREATE TABLE invoices (order_id bigint, sku text,
    CONSTRAINT rejected_sku CHECK (sku <> 'sku-20'))";
const PAUSE_QUEUE: &str = "pause.orders.billing";

fn build_example_command(system: &TestSystem, launcher: &str, source_path: &str) -> Command {
    let mut command = Command::new(launcher);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(source_path));
    command.envs(&system.env).env("RECHECK_NAMESPACE", &system.namespace);
    command
}

fn spawn_java_consumer(system: &TestSystem) -> Process {
    let database_url = Url::parse(&system.env["BILLING_DB"]).unwrap();
    let jdbc_url = format!(
        "jdbc:mariadb://127.0.0.1:{}{}?allowPublicKeyRetrieval=true",
        database_url.port().unwrap(),
        database_url.path()
    );
    let mut command = build_example_command(system, "example-java", "java/Billing.java");
    command.env("JDBC_URL", jdbc_url).env("JDBC_USER", database_url.username());
    command.env("JDBC_PASSWORD", database_url.password().unwrap_or_default());
    Process::spawn(&mut command, &system.get_path("java consumer.log")).unwrap()
}

fn spawn_python_consumer(system: &TestSystem) -> Process {
    let mut command = build_example_command(system, "example-python", "python/consumer.py");
    Process::spawn(&mut command, &system.get_path("python consumer.log")).unwrap()
}

fn spawn_python_producer(system: &TestSystem, arguments: &[&str]) -> Process {
    let mut command = build_example_command(system, "example-python", "python/producer.py");
    command.args(arguments);
    command.env("SHOP_FILE", system.get_path("shop.db")).env("SHOP_TOKEN", "shop-token");
    Process::spawn(&mut command, &system.get_path("python producer.log")).unwrap()
}

async fn insert_python_orders(system: &TestSystem, order_count: usize) {
    let skus: Vec<_> = (1..=order_count).map(|index| format!("sku-{index}")).collect();
    let mut arguments = vec!["order"];
    arguments.extend(skus.iter().map(String::as_str));
    let mut process = spawn_python_producer(system, &arguments);
    let status = process.wait_for_exit(Duration::from_mins(1)).await.unwrap();
    assert!(status.success(), "{}", process.read_output());
}

fn configure_external_consumer(system: &mut TestSystem) {
    system.remove_config_key("topics.orders.to.billing.sql");
    system.merge_config("topics.orders.to.billing.max_attempts = 3");
}

/// Kills `consumer` and purges its reports. The callback service must not have started yet.
async fn discard_confirmations(system: &TestSystem, consumer: Process) {
    // Pausing lets the consumer send its remaining acks, so that no delivery is requeued.
    system.publish_json(PAUSE_QUEUE, json!({})).await;
    system.wait_for_queue_stats(WORK_QUEUE, QueueStats::IDLE).await;
    drop(consumer);
    system.wait_and_purge_queue(PAUSE_QUEUE, 1).await;
    assert!(system.purge_queue("status").await > 0);
}

/// Expects 10 orders with lost confirmations and 20 lost orders, one of which always fails.
async fn assert_orders_are_repaired(system: &TestSystem) {
    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.reason, Reason::Exhausted);
    assert_eq!(parked.attempts, 3);
    assert_contains(&parked.error, "rejected_sku");
    system.wait_for_count(BILLING, Counter::Confirmed, 29).await;
    let status = system.get_status(BILLING).await;
    assert_eq!(status.pending, 0);
    assert!(status.duplicates >= 10, "expected at least 10 duplicates: {status:?}");
    let database = &system.billing_db;
    assert_eq!(database.fetch_scalar("SELECT count(*) FROM invoices").await, 29);
    assert_eq!(database.fetch_scalar("SELECT count(DISTINCT order_id) FROM invoices").await, 29);
}

#[tokio::test]
async fn java_consumer_on_mysql_processes_each_message_once_despite_loss_and_failures() {
    let mut system = TestSystem::with_engine(Engine::MySql).await;
    configure_external_consumer(&mut system);
    system.run_setup().await;
    system.billing_db.execute(CREATE_INVOICES_SQL).await;
    let _producer = system.start_service(PRODUCER).await;

    let consumer = spawn_java_consumer(&system);
    system.insert_orders(10).await;
    wait_for_row_count(&system.billing_db, "invoices", 10).await;
    discard_confirmations(&system, consumer).await;
    system.insert_orders(20).await;
    system.wait_and_purge_queue(WORK_QUEUE, 20).await;

    let _consumer = spawn_java_consumer(&system);
    let _callback = system.start_service(CALLBACK).await;
    assert_orders_are_repaired(&system).await;
}

#[tokio::test]
async fn python_messages_without_tickets_or_headers_are_repaired_by_id() {
    let mut system = TestSystem::new().await;
    configure_external_consumer(&mut system);
    remove_table_source(&mut system);
    system.remove_config_key("producers.shop.database");
    system.merge_config("topics.orders.custom = true");
    system.run_setup().await;
    system.billing_db.execute(CREATE_INVOICES_SQL).await;
    let listen_address = system.env["SHOP_URL"].trim_start_matches("http://");
    let _producer = spawn_python_producer(&system, &["serve", listen_address]);

    let consumer = spawn_python_consumer(&system);
    insert_python_orders(&system, 10).await;
    wait_for_row_count(&system.billing_db, "invoices", 10).await;
    discard_confirmations(&system, consumer).await;
    insert_python_orders(&system, 20).await;
    system.wait_and_purge_queue(WORK_QUEUE, 20).await;

    let _consumer = spawn_python_consumer(&system);
    let _callback = system.start_service(CALLBACK).await;
    assert_orders_are_repaired(&system).await;
    system.run_successful_command("audit orders").await;
}
