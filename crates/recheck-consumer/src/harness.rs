//! Runs a handler against its database in tests, without a broker.

use std::{
    marker::PhantomData,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use recheck_core::{Config, ConfigError, Draft, Event, Headers, settings::PairSettings};
use recheck_runtime::{Clock, StartError};
use recheck_sql::{AnyConnection, DefaultEngine, Engine, MessageSender, Receipt, SendError};
use recheck_transport::ReceivedMessage;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Binding, InboxDatabase,
    execution::Executor,
    failure::FailureKind,
    inbox::{Inbox, StoreFactory},
    outcome::ProcessingOutcome,
};

/// Runs a handler as a consumer does: in the inbox transaction, with a verified commit and with
/// deduplication. Messages that the handler sends are recorded for the test to inspect.
///
/// Each harness uses a unique consumer name, so tests can share a database and message ids.
pub struct Harness<DB = DefaultEngine> {
    executor: Executor,
    sender: Arc<RecordingSender>,
    clock: Clock,
    engine: PhantomData<fn(DB)>,
}

/// The result of delivering a message to a [`Harness`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler succeeded, and its transaction committed.
    Processed,
    /// The inbox already contained the id, so the handler did not run.
    Duplicate,
    /// The message had expired, so the handler did not run.
    Expired,
    /// The handler failed with this error, and a consumer would retry the message.
    Retry(String),
    /// The handler failed with this error, and a consumer would park the message.
    Permanent(String),
    /// A dependency is unavailable, and a consumer would pause the pair.
    Unavailable(String),
}

impl<DB: Engine> Harness<DB> {
    /// Creates a harness, and the inbox tables in the database of `pool` if they are missing.
    pub async fn new(pool: sqlx::Pool<DB>, binding: Binding<DB>) -> Result<Self, StartError> {
        let database = InboxDatabase::Sql(DB::wrap_pool(pool));
        database.migrate_schema("the harness's pool").await?;
        let settings = create_default_settings(&generate_unique_name())?;
        let sender = Arc::<RecordingSender>::default();
        let store = StoreFactory::new(&database, Some(sender.clone())).create_store(&settings);
        let clock = Clock::system();
        let executor =
            Executor::new(settings, Inbox::new(store), binding.handler, "harness", clock);
        Ok(Self { executor, sender, clock, engine: PhantomData })
    }

    /// Delivers `event` as attempt 1.
    pub async fn deliver<T: Event + Serialize>(&self, event: &T) -> Result<Outcome, SendError> {
        self.deliver_draft(Draft::of(event)?, 1).await
    }

    /// Delivers `draft` with the given `attempt` number, counted from 1.
    pub async fn deliver_draft(&self, draft: Draft, attempt: u32) -> Result<Outcome, SendError> {
        let envelope = draft.into_envelope(generate_unique_name, self.clock.now())?;
        let message = Arc::new(ReceivedMessage { envelope, attempt });
        Ok(match self.executor.process_batch(&[message]).await.remove(0) {
            ProcessingOutcome::Processed => Outcome::Processed,
            ProcessingOutcome::Duplicate | ProcessingOutcome::OutOfOrder => Outcome::Duplicate,
            ProcessingOutcome::Skipped(_) => Outcome::Expired,
            ProcessingOutcome::Failed(failure) => match failure.kind {
                FailureKind::Retry | FailureKind::ConcurrentDuplicate => {
                    Outcome::Retry(failure.text)
                }
                FailureKind::Permanent(_) => Outcome::Permanent(failure.text),
                FailureKind::Unavailable => Outcome::Unavailable(failure.text),
            },
        })
    }

    /// Returns the messages that the handler sent in committed transactions, in order. The draft
    /// for a table row has an empty body.
    pub fn sent(&self) -> Vec<Draft> {
        self.sender.lock_drafts().committed.clone()
    }

    /// Returns the decoded bodies of the [`Harness::sent`] messages whose topic is `T::TOPIC`.
    pub fn sent_events<T: Event + DeserializeOwned>(&self) -> Result<Vec<T>, serde_json::Error> {
        self.sent()
            .iter()
            .filter(|draft| draft.topic == T::TOPIC)
            .map(|draft| serde_json::from_slice(&draft.body))
            .collect()
    }
}

/// Returns the default settings for the pair of `consumer_name` and a topic named `test`.
fn create_default_settings(consumer_name: &str) -> Result<Arc<PairSettings>, ConfigError> {
    let toml = format!(
        r#"
        [broker]
        [producers.test]
        [topics.test]
        producer = "test"
        outbox = true
        [topics.test.to.{consumer_name}]
        "#
    );
    toml.parse::<Config>()?.resolve()?.get_handler_pair("test", consumer_name).cloned()
}

fn generate_unique_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Records drafts in memory instead of inserting and publishing them.
#[derive(Default)]
struct RecordingSender {
    drafts: Mutex<RecordedDrafts>,
    clock: Clock,
}

#[derive(Default)]
struct RecordedDrafts {
    /// Every draft that was sent, including those of transactions that rolled back.
    sent: Vec<Draft>,
    committed: Vec<Draft>,
}

impl RecordingSender {
    fn record_draft(&self, draft: Draft) -> Result<Receipt, SendError> {
        let id = draft.clone().into_envelope(generate_unique_name, self.clock.now())?.id;
        let topic = draft.topic.parse()?;
        self.lock_drafts().sent.push(draft.id(&id));
        Ok(Receipt { topic, id, trace: Headers::new() })
    }

    fn lock_drafts(&self) -> MutexGuard<'_, RecordedDrafts> {
        self.drafts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl MessageSender for RecordingSender {
    fn create_row_receipt(&self, topic: &str, id: &str) -> Result<Receipt, SendError> {
        self.record_draft(Draft::new(topic, "").id(id))
    }

    async fn insert_message(
        &self,
        _: AnyConnection<'_>,
        draft: Draft,
    ) -> Result<Receipt, SendError> {
        self.record_draft(draft)
    }

    fn publish_receipts(&self, receipts: Vec<Receipt>) {
        let RecordedDrafts { sent, committed } = &mut *self.lock_drafts();
        for Receipt { topic, id, .. } in receipts {
            let latest_draft = sent.iter().rfind(|draft| {
                draft.topic == topic.as_str() && draft.id.as_deref() == Some(id.as_str())
            });
            committed.extend(latest_draft.cloned());
        }
    }
}
