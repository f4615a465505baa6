//! Half messages and check-back.

use std::{
    assert_matches,
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use recheck::{
    MessageId, Recheck, SendError,
    source::{BoxError, Envelope, HalfSource, Loaded, TransactionOutcome, async_trait},
};
use recheck_testkit::Proxy;
use recheck_tests::*;

use crate::fixtures::*;

const BOOKINGS: &str = "bookings/billing";

/// Returns `NotKnownYet` for every id without a recorded outcome.
#[derive(Clone, Default)]
struct MemoryHalfSource {
    outcomes: Arc<Mutex<BTreeMap<String, TransactionOutcome>>>,
    checked_ids: Arc<Mutex<Vec<String>>>,
}

impl MemoryHalfSource {
    fn set_outcome(&self, id: &str, outcome: TransactionOutcome) {
        self.outcomes.lock().unwrap().insert(id.to_owned(), outcome);
    }

    fn get_outcome(&self, id: &MessageId) -> TransactionOutcome {
        let outcomes = self.outcomes.lock().unwrap();
        outcomes.get(id.as_str()).copied().unwrap_or(TransactionOutcome::NotKnownYet)
    }

    fn count_check_backs(&self, id: &str) -> usize {
        self.checked_ids.lock().unwrap().iter().filter(|checked_id| *checked_id == id).count()
    }

    async fn start_producer(&self, system: &TestSystem) -> Recheck {
        let builder = system.create_producer_builder().half_source("bookings", self.clone());
        builder.set_up_tables().start().await.unwrap()
    }
}

#[async_trait]
impl HalfSource for MemoryHalfSource {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        Ok(ids
            .iter()
            .filter(|id| self.get_outcome(id) == TransactionOutcome::Committed)
            .map(|id| Loaded::Message(Envelope::new(id.clone(), "{}", Utc::now())))
            .collect())
    }

    async fn check_back(
        &self,
        id: &MessageId,
        prepared_at: DateTime<Utc>,
    ) -> Result<TransactionOutcome, BoxError> {
        // `recheck_after` is one second.
        assert!((Utc::now() - prepared_at).num_milliseconds() >= 900);
        self.checked_ids.lock().unwrap().push(id.to_string());
        Ok(self.get_outcome(id))
    }
}

async fn create_system() -> TestSystem {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("bookings");
    system.merge_config("topics.bookings = { outbox = false, half = true }");
    system
}

#[tokio::test]
async fn check_back_resolves_messages_after_a_crash_and_retries_unknown_outcomes() {
    let system = create_system().await;
    let source = MemoryHalfSource::default();
    let producer = source.start_producer(&system).await;
    let _services = start_consumer_and_callback(&system).await;
    let ids = ["committed", "rolled-back", "crashed-after-commit", "crashed-before-commit", "slow"];
    let mut prepared = try_join_all(ids.map(|id| producer.prepare("bookings", id))).await.unwrap();
    source.set_outcome("committed", TransactionOutcome::Committed);
    prepared.remove(0).commit();
    prepared.remove(0).rollback().await;
    system.assert_processed_once(BOOKINGS, 1).await;
    producer.shutdown().await.unwrap();
    source.set_outcome("crashed-after-commit", TransactionOutcome::Committed);
    source.set_outcome("crashed-before-commit", TransactionOutcome::RolledBack);

    let producer = source.start_producer(&system).await;
    system.assert_processed_once(BOOKINGS, 2).await;
    wait_until("a second check-back", async || source.count_check_backs("slow") >= 2).await;
    let counters = [Counter::Closed, Counter::Pending, Counter::Parked];
    assert_eq!(system.get_counts(BOOKINGS, counters).await, [2, 1, 0]);
    source.set_outcome("slow", TransactionOutcome::Committed);
    system.assert_processed_once(BOOKINGS, 3).await;

    // The application retries with the same id, and this time crashes after its commit.
    let retried = producer.prepare("bookings", "crashed-before-commit").await.unwrap();
    source.set_outcome("crashed-before-commit", TransactionOutcome::Committed);
    drop(retried);
    system.assert_processed_once(BOOKINGS, 4).await;
    let rolled_back = system.get_delivery_status("bookings rolled-back", "billing").await;
    assert_eq!(rolled_back.reason, Some(Reason::RolledBack));
}

#[tokio::test]
async fn message_whose_outcome_stays_unknown_is_parked() {
    let mut system = create_system().await;
    system
        .merge_config("topics.bookings.to.billing = { max_attempts = 1, unanswered_after = '1s' }");
    let producer = MemoryHalfSource::default().start_producer(&system).await;
    let _services = start_consumer_and_callback(&system).await;
    drop(producer.prepare("bookings", 1).await.unwrap());
    assert_eq!(system.wait_for_parked_message(BOOKINGS).await.reason, Reason::Undecided);
}

#[tokio::test]
async fn half_message_cannot_be_sent_without_a_confirmed_ticket() {
    let mut system = create_system().await;
    system.run_setup().await;
    system.assert_command_fails(PRODUCER, 2, "give it the source with `.half_source(").await;

    let proxy = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    system.env.insert("AMQP_URL", proxy.get_url().to_owned());
    proxy.drop_connections();
    let producer = MemoryHalfSource::default().start_producer(&system).await;
    assert_contains(&producer.row("bookings", 1).unwrap_err().to_string(), "use `prepare`");
    let error = producer.prepare("orders", 1).await.err().unwrap();
    assert_contains(&error.to_string(), "use `send_row`");
    assert_matches!(producer.prepare("bookings", 1).await.err(), Some(SendError::Prepare(_)));
}
