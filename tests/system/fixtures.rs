//! Setup steps and waits that several test modules share.

use lapin::BasicProperties;
use recheck::{Bytes, Message};
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

pub(crate) fn has_id(message: &Message<Bytes>, id: &str) -> bool {
    message.id().as_str() == id
}

/// Publishes a message directly to the work queue, without any of Recheck's headers.
pub(crate) async fn publish_work_message(system: &TestSystem, id: &str, body: &str) {
    let properties = BasicProperties::default().with_message_id(id.into());
    system.publish_raw(WORK_QUEUE, properties, body.as_bytes()).await;
}

/// Waits until the work queue has exactly `message_count` ready messages and no consumer.
pub(crate) async fn wait_for_backlog(system: &TestSystem, message_count: u32) {
    system.wait_for_queue_stats(WORK_QUEUE, QueueStats { message_count, consumer_count: 0 }).await;
}

/// Waits until `table_name` has exactly `expected` rows.
pub(crate) async fn wait_for_row_count(database: &TestDatabase, table_name: &str, expected: i64) {
    let sql = format!("SELECT count(*) FROM {table_name}");
    let description = format!("{expected} rows in {table_name}");
    wait_until(&description, async || database.fetch_scalar(&sql).await == expected).await;
}

pub(crate) async fn wait_for_no_findings(system: &TestSystem) {
    system.wait_for_status(BILLING, "no findings", |status| status.findings.is_empty()).await;
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, expected_fragment: &str) {
    assert!(text.contains(expected_fragment), "expected {expected_fragment:?} in {text:?}");
}

/// Removes the table source of the topic `orders`, so that a test can configure another source.
pub(crate) fn remove_table_source(system: &mut TestSystem) {
    for key in ["table", "key", "columns"] {
        system.remove_config_key(&format!("topics.orders.{key}"));
    }
}

/// Starts the consumer and the callback service concurrently.
pub(crate) async fn start_consumer_and_callback(system: &TestSystem) -> [Service; 2] {
    tokio::join!(system.start_service(CONSUMER), system.start_service(CALLBACK)).into()
}

/// A process of `bin/application.rs` that is restarted each time it exits.
pub(crate) struct RestartedApplication {
    pub(crate) service: Service,
    pub(crate) exit_count: u32,
}

/// Runs the application with `arguments`, and restarts it after each exit, until the status of
/// `orders/billing` satisfies `predicate`.
pub(crate) async fn restart_application_until(
    system: &TestSystem,
    arguments: &str,
    predicate: impl Fn(&PairStatus) -> bool,
) -> RestartedApplication {
    let spawn_application = || system.prepare_service(&format!("application {arguments}")).spawn();
    let mut application = RestartedApplication { service: spawn_application(), exit_count: 0 };
    wait_until("the poison message to be parked", async || {
        if application.service.get_exit_status().is_some() {
            application.service = spawn_application();
            application.exit_count += 1;
        }
        system.try_get_status(BILLING).await.is_some_and(|status| predicate(&status))
    })
    .await;
    application
}

/// Inserts three orders, of which the second aborts the application. Restarts the application
/// until that order is parked and the other two are confirmed.
pub(crate) async fn park_poison_message(system: &TestSystem) -> Service {
    system.shop_db.execute("INSERT INTO orders (sku) VALUES ('a'), ('poison'), ('b')").await;
    let is_complete = |status: &PairStatus| status.confirmed == 2 && status.parked == 1;
    let application = restart_application_until(system, "billing orders", is_complete).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.reason, Reason::Crashed);
    application.service
}
