//! The Rust API, embedded in the test process.

use std::{
    assert_matches,
    sync::{Arc, Mutex},
};

use chrono::Utc;
use recheck::{
    Draft, Event, MessageId, Recheck, SendError, Tx,
    source::{BoxError, Cursor, Envelope, Listed, Loaded, Page, Source, async_trait},
};
use recheck_testkit::Proxy;
use recheck_tests::*;

use crate::{BILLING, fixtures::*};

const PAYMENTS: &str = "payments/billing";

#[derive(serde::Serialize)]
struct Paid(i64);

impl Event for Paid {
    const TOPIC: &str = "payments";
}

/// Returns an open transaction that has sent one order row and one payment event.
async fn begin_order(producer: &Recheck) -> Tx {
    let mut tx = producer.begin().await.unwrap();
    let insert = sqlx::query_scalar("INSERT INTO orders (sku) VALUES ('teapot') RETURNING id");
    let order_id: i64 = insert.fetch_one(&mut *tx).await.unwrap();
    tx.send_row("orders", order_id).unwrap();
    tx.send(&Paid(order_id)).await.unwrap();
    tx
}

async fn commit_orders(producer: &Recheck, order_count: usize) {
    for _ in 0..order_count {
        begin_order(producer).await.commit().await.unwrap();
    }
}

async fn create_system_with_payments() -> TestSystem {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system
}

async fn start_embedded_producer(system: &TestSystem) -> Recheck {
    system.create_producer_builder().set_up_tables().start().await.unwrap()
}

#[tokio::test]
async fn only_a_committed_transaction_publishes_and_needs_no_callback_service() {
    let system = create_system_with_payments().await;
    let producer = start_embedded_producer(&system).await;
    drop(begin_order(&producer).await);
    commit_orders(&producer, 1).await;
    let _consumer = system.start_service(CONSUMER).await;

    wait_for_row_count(&system.billing_db, "effects", 2).await;
    let mut bodies = system.billing_db.fetch_rows("SELECT body FROM effects").await;
    bodies.sort();
    assert_eq!(bodies, ["2", r#"{"id":2,"sku":"teapot"}"#]);
}

#[tokio::test]
async fn application_starts_and_commits_while_the_broker_hangs() {
    let mut system = create_system_with_payments().await;
    let proxy = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    proxy.freeze_connections();
    let direct_url = system.env.insert("AMQP_URL", proxy.get_url().to_owned()).unwrap();
    let producer = start_embedded_producer(&system).await;
    commit_orders(&producer, 50).await;
    let readiness_url = format!("{}/readyz", system.env["SHOP_URL"]);
    assert_eq!(get_http_client().get(readiness_url).send().await.unwrap().status(), 200);

    system.env.insert("AMQP_URL", direct_url);
    let _services = start_consumer_and_callback(&system).await;
    system.wait_for_count(BILLING, Counter::Pending, 50).await;
    proxy.restore_connections();
    system.assert_processed_once(BILLING, 50).await;
    system.assert_processed_once(PAYMENTS, 50).await;
}

#[tokio::test]
async fn caller_owned_transaction_delivers_committed_messages_even_if_unpublished() {
    let system = create_system_with_payments().await;
    let producer = start_embedded_producer(&system).await;
    let _services = start_consumer_and_callback(&system).await;
    for (id, should_commit, should_publish) in
        [("published", true, true), ("rolled-back", false, true), ("unpublished", true, false)]
    {
        let mut tx = system.shop_pool.begin().await.unwrap();
        let receipt = producer.insert(&mut tx, Draft::new("payments", id).id(id)).await.unwrap();
        if should_commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        producer.publish(should_publish.then_some(receipt));
    }

    system.assert_processed_once(PAYMENTS, 2).await;
    let expected = ["published", "unpublished"].map(|id| EffectRow::new(id, id));
    assert_eq!(system.fetch_effects().await, expected);
    system.wait_for_count(PAYMENTS, Counter::Redelivered, 1).await;
    assert_eq!(system.get_counts(PAYMENTS, [Counter::Pending, Counter::Parked]).await, [0, 0]);
}

#[tokio::test]
async fn invalid_draft_is_rejected_without_aborting_the_transaction() {
    let system = create_system_with_payments().await;
    let producer = start_embedded_producer(&system).await;
    let mut tx = producer.begin().await.unwrap();
    let create_draft = || Draft::new("payments", "");
    for (draft, expected_fragment) in [
        (create_draft().id("x".repeat(256)), "1 to 255 bytes"),
        (Draft::new("payments", vec![0; 15 * 1024 * 1024 + 1]), "the body has 15728641 bytes"),
        (create_draft().header("note", "x".repeat(64 * 1024)), "the headers have"),
        (create_draft().header("CC", "x"), "cannot name a header"),
        (Draft::new("paymnets", ""), "the configuration has orders, payments"),
        (Draft::new("orders", ""), "use `send_row`"),
    ] {
        assert_contains(&tx.send_draft(draft).await.unwrap_err().to_string(), expected_fragment);
    }
    assert_matches!(tx.send_row("payments", 1), Err(SendError::Topic { .. }));
    tx.send_draft(create_draft()).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(system.shop_db.fetch_scalar("SELECT count(*) FROM recheck_outbox").await, 1);
}

#[tokio::test]
async fn id_key_headers_and_binary_body_reach_the_handler_unchanged() {
    let mut system = TestSystem::new().await;
    remove_table_source(&mut system);
    system.merge_config("topics.orders.outbox = true");
    let received_messages = Arc::new(Mutex::new(Vec::new()));
    let handler = ScriptedHandler::from_fn({
        let received_messages = received_messages.clone();
        move |message| {
            received_messages.lock().unwrap().push(message.clone());
            Ok(())
        }
    });
    let producer = system.create_producer_builder().start().await.unwrap();
    let _consumer = system.start_consumer(&handler).await;
    let id = "é'\"\\ %";
    let body = vec![0xff; 15 * 1024 * 1024];
    let mut tx = producer.begin().await.unwrap();
    let draft = Draft::new("orders", body.clone()).id(id).key("k").header("tenant", "a\nb");
    tx.send_draft(draft).await.unwrap();
    tx.commit().await.unwrap();

    let message =
        wait_for_value("the message", async || received_messages.lock().unwrap().pop()).await;
    assert_eq!(message.id().as_str(), id);
    assert_eq!(message.key(), Some("k"));
    assert_eq!(message.headers()["tenant"], "a\nb");
    // `assert_eq!` would print 15 MiB on failure.
    assert!(*message.body() == body, "the received body differs from the sent body");
}

/// An append-only log in memory. Its cursor is the number of entries that have been listed.
#[derive(Clone, Default)]
struct MemoryLogSource {
    entries: Arc<Mutex<Vec<Envelope>>>,
}

#[async_trait]
impl Source for MemoryLogSource {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        let entries = self.entries.lock().unwrap();
        let matching_entries = entries.iter().filter(|entry| ids.contains(&entry.id));
        Ok(matching_entries.cloned().map(Loaded::Message).collect())
    }

    async fn list(&self, after: &Cursor, limit: usize) -> Result<Page, BoxError> {
        let entries = self.entries.lock().unwrap();
        let start_index = after.0.parse().unwrap_or(0);
        let messages: Vec<_> = entries
            .iter()
            .skip(start_index)
            .take(limit)
            .map(|entry| Listed { id: entry.id.clone(), created: entry.created, fault: None })
            .collect();
        let end_index = start_index + messages.len();
        Ok(Page {
            messages,
            cursor: Cursor(end_index.to_string()),
            more: end_index < entries.len(),
            complete_to: None,
        })
    }

    async fn end(&self) -> Result<Cursor, BoxError> {
        Ok(Cursor(self.entries.lock().unwrap().len().to_string()))
    }
}

#[tokio::test]
async fn custom_source_supports_publishing_and_sweeping() {
    let mut system = TestSystem::new().await;
    remove_table_source(&mut system);
    system.merge_config("topics.orders.custom = true");
    let source = MemoryLogSource::default();
    let builder = system.create_producer_builder().source("orders", source.clone());
    let producer = builder.start().await.unwrap();
    for id in ["published", "unpublished"] {
        source.entries.lock().unwrap().push(Envelope::new(id.parse().unwrap(), id, Utc::now()));
    }
    producer.publish([producer.row("orders", "published").unwrap()]);
    wait_for_backlog(&system, 1).await;

    let _services = start_consumer_and_callback(&system).await;
    system.assert_processed_once(BILLING, 2).await;
}

#[tokio::test]
async fn relay_that_replaces_the_embedded_producer_resends_no_history() {
    let system = create_system_with_payments().await;
    let producer = start_embedded_producer(&system).await;
    let _services = start_consumer_and_callback(&system).await;
    commit_orders(&producer, 20).await;
    system.assert_processed_once(BILLING, 20).await;
    // The relay starts at the settled position, which needs a few sweeps to pass these orders.
    sleep_seconds(2.0).await;
    producer.shutdown().await.unwrap();

    let _relay = system.start_service(PRODUCER).await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 21).await;
    assert_eq!(system.get_count(BILLING, Counter::Duplicates).await, 0);
}
