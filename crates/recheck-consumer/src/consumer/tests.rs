//! Tests of the public API, on `MemoryTransport` and real databases.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use recheck_core::{Draft, settings::ConfigValue};
use recheck_runtime::{Clock, Tasks};
use recheck_sql::{Pool, Tx};
use recheck_testkit::{Engine, create_shared_database};
use recheck_transport::{
    CallbackContent, CallbackQueue, OutgoingMessage, PublisherFactory, Subscriber, TopologyManager,
    memory::MemoryTransport,
};
use sqlx::{Executor, PgPool};
use tokio::time::timeout;

use crate::{
    Binding, Consumer, Failure, Handler, Harness, InboxDatabase, Message, Outcome,
    test_support::{CREATION_TIME, create_message, create_settings, get_pair_settings},
};

const SQL_SINK: &str = "sql = 'INSERT INTO effects (body, id) VALUES ($2, $1)'";

/// Sends a follow-up message, and then fails if the body is `fail`.
struct ForwardingHandler;

impl Handler<Bytes> for ForwardingHandler {
    async fn handle(&self, tx: &mut Tx, message: &Message<Bytes>) -> Result<(), Failure> {
        tx.send_draft(Draft::new("invoices", message.body().clone())).await?;
        if message.body() == "fail" { Err(Failure::permanent("invalid order")) } else { Ok(()) }
    }
}

#[tokio::test]
async fn harness_deduplicates_and_records_only_committed_sends() {
    let pool = PgPool::connect(&create_shared_database(Engine::Postgres).await).await.unwrap();
    let harness = Harness::new(pool, Binding::bytes(ForwardingHandler)).await.unwrap();
    let deliver_order = async |id, body: &'static str| {
        harness.deliver_draft(Draft::new("orders", body).id(id), 1).await.unwrap()
    };
    assert_eq!(deliver_order("1", "paid").await, Outcome::Processed);
    assert_eq!(deliver_order("1", "paid").await, Outcome::Duplicate);
    assert_eq!(deliver_order("2", "fail").await, Outcome::Permanent("invalid order".into()));
    assert_eq!(Vec::from_iter(harness.sent().into_iter().map(|draft| draft.body)), ["paid"]);
}

#[test]
fn invalid_bindings_are_rejected() {
    let get_binding_error = |pair_toml, topic| {
        let mut consumer =
            Consumer::new(&create_settings("", pair_toml), "billing", InboxDatabase::None);
        consumer.bind_handler(topic, Binding::bytes(ForwardingHandler)).unwrap_err().to_string()
    };
    assert!(get_binding_error("", "refunds").starts_with("topics.refunds.to.billing"));
    assert!(
        get_binding_error(SQL_SINK, "orders").contains("already has a handler, `sql` or `url`")
    );
    assert!(get_binding_error("", "orders").contains("it has no transactions"));
}

#[tokio::test]
async fn sql_sink_is_checked_and_parks_only_the_message_that_violates_a_constraint() {
    for engine in Engine::ALL {
        timeout(Duration::from_mins(2), check_sql_sink(engine)).await.unwrap();
    }
}

async fn check_sql_sink(engine: Engine) {
    let url = create_shared_database(engine).await;
    let url = ConfigValue::new("database", Some(url.as_str().into()), Path::new(""));
    let pool = Pool::from_config(&url, 4).unwrap();
    let settings = create_settings("", SQL_SINK);
    let mut consumer = Consumer::new(&settings, "billing", InboxDatabase::Sql(pool.clone()))
        .with_clock(Clock::simulated(CREATION_TIME));
    assert_eq!(consumer.bind_sinks().unwrap(), 1);
    let error = consumer.initialize_inbox().await.unwrap_err().to_string();
    assert!(error.starts_with("topics.orders.to.billing.sql"), "{engine:?}: {error}");

    let ddl =
        "CREATE TABLE effects (id varchar(9), body text, CHECK (id <> '2' AND body = 'body'))";
    match &pool {
        Pool::Postgres(pool) => pool.execute(ddl).await.map(drop).unwrap(),
        Pool::MySql(pool) => pool.execute(ddl).await.map(drop).unwrap(),
    }
    consumer.initialize_inbox().await.unwrap();
    assert!(consumer.diagnose_database().await.unwrap().is_schema_current);

    let transport = MemoryTransport::new(&settings);
    transport.create_topology().await.unwrap();
    let batch = ["1", "2", "3"]
        .map(|id| OutgoingMessage::new(create_message(id, None).envelope, 1).unwrap());
    let publisher = transport.create_topic_publisher(&get_pair_settings(&settings).topic);
    publisher.publish_batch(&batch).await.unwrap();
    let mut tasks = Tasks::default();
    consumer.start(&mut tasks, Arc::new(transport.clone()), None);
    let expected = ["1: confirmed", "2: permanent", "3: confirmed"];
    assert_eq!(receive_outcomes(&transport, 3).await, expected, "{engine:?}");
}

/// Waits for `count` outcomes, and returns them sorted, each formatted as `{id}: {outcome}`.
async fn receive_outcomes(transport: &MemoryTransport, count: usize) -> Vec<String> {
    let subscription = transport.subscribe_to_callback_queue(CallbackQueue::Reports, 1000);
    let mut subscription = subscription.await.unwrap();
    let mut outcomes = Vec::new();
    while outcomes.len() < count {
        subscription.wait_for_deliveries().await.unwrap();
        for delivery in subscription.take_deliveries().await.unwrap() {
            if let Ok(CallbackContent::Report(report)) = delivery.content {
                outcomes.extend(report.ids.iter().map(|id| format!("{id}: confirmed")));
                let failures = report.failures.iter();
                outcomes
                    .extend(failures.map(|failure| format!("{}: {}", failure.id, failure.reason)));
            }
        }
    }
    outcomes.sort();
    outcomes
}
