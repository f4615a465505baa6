//! The interface through which a transaction calls the producer.

use async_trait::async_trait;
use recheck_core::{
    Draft, DraftError, Headers, InvalidName, MessageId, MessageValidationError, Topic,
};

use super::AnyConnection;

/// Identifies a message that may be published once its transaction has committed.
#[derive(Debug, Clone)]
pub struct Receipt {
    /// The message's topic.
    pub topic: Topic,
    /// The message's id.
    pub id: MessageId,
    /// The trace context of the first delivery, for a source that cannot store headers.
    #[doc(hidden)]
    pub trace: Headers,
}

/// The reason why a message was rejected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// No producer runs in this process.
    #[error("cannot send messages, because this Recheck was built without `.producer(NAME)`")]
    NoProducer,
    /// The topic belongs to another producer, or its kind of source does not support the call.
    #[error("cannot send to topic {topic:?}: {problem}")]
    Topic {
        /// The topic name that the caller passed.
        topic: String,
        /// Why the topic was rejected.
        problem: String,
    },
    /// The message id is invalid.
    #[error(transparent)]
    Id(#[from] InvalidName),
    /// The message exceeds a limit.
    #[error(transparent)]
    Validation(#[from] MessageValidationError),
    /// The event cannot be serialized as JSON.
    #[error("failed to serialize the event as JSON")]
    Encode(#[source] serde_json::Error),
    /// The insert into the outbox failed, for example because the id already exists.
    #[error("failed to insert the message into the outbox")]
    Insert(#[source] sqlx::Error),
    /// The broker did not confirm a half message's ticket. The business transaction must not
    /// commit.
    #[error("failed to prepare the half message: {0}")]
    Prepare(String),
}

impl From<DraftError> for SendError {
    fn from(error: DraftError) -> Self {
        match error {
            DraftError::InvalidId(error) => Self::Id(error),
            DraftError::InvalidMessage(error) => Self::Validation(error),
            DraftError::Encode(error) => Self::Encode(error),
        }
    }
}

/// The producer operations that a [`Tx`](super::Tx) uses.
#[async_trait]
pub trait MessageSender: Send + Sync {
    /// Creates the receipt for the row `id` of a table source or a custom source.
    fn create_row_receipt(&self, topic: &str, id: &str) -> Result<Receipt, SendError>;

    /// Inserts `draft` into the outbox, in the transaction that is open on `connection`.
    async fn insert_message(
        &self,
        connection: AnyConnection<'_>,
        draft: Draft,
    ) -> Result<Receipt, SendError>;

    /// Queues `receipts` for publishing, without blocking. Only committed messages are published.
    fn publish_receipts(&self, receipts: Vec<Receipt>);
}
