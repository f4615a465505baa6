//! The public traits through which the producer reads committed messages.

mod cursor;
mod half;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{BoxError, Envelope, MessageId};

#[cfg(test)]
pub(crate) use self::cursor::generate_corrupted_cursor;
pub use self::{
    cursor::Cursor,
    half::{HalfSource, TransactionOutcome},
};
pub(crate) use self::{cursor::InvalidCursorError, half::HalfSourceAdapter};

/// The result of [`Source::load`] for one id.
#[derive(Debug, Clone)]
pub enum Loaded {
    /// The message.
    Message(Envelope),
    /// The id of a message that can never be published, and the error text.
    Unpublishable(MessageId, String),
    /// The id of a message omitted to limit the size of the result. It is requested again.
    Deferred(MessageId),
}

impl Loaded {
    pub(crate) fn id(&self) -> &MessageId {
        match self {
            Self::Message(message) => &message.id,
            Self::Unpublishable(id, _) | Self::Deferred(id) => id,
        }
    }
}

/// One entry of a [`Page`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    /// The message id.
    pub id: MessageId,
    /// The time at which the message was written.
    pub created: DateTime<Utc>,
    /// The error text, if the message is already known to be unpublishable.
    pub fault: Option<String>,
}

/// One page of the message ids that follow a cursor.
#[derive(Debug, Clone, Default)]
pub struct Page {
    /// The entries of this page.
    pub messages: Vec<Listed>,
    /// The cursor to pass for the next page.
    pub cursor: Cursor,
    /// Whether the next page is available immediately.
    pub more: bool,
    /// A watermark: every message committed before this time precedes `cursor`. The ledger prunes
    /// no confirmation that is newer.
    pub complete_to: Option<DateTime<Utc>>,
}

/// One result of [`Source::find`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    /// The message id.
    pub id: MessageId,
    /// The time at which the message was written, or `None` for a row that is not a message.
    pub created: Option<DateTime<Utc>>,
    /// The due time of a message that is still delayed.
    pub deliver_at: Option<DateTime<Utc>>,
}

/// The committed messages of one topic.
///
/// Recheck's guarantees require that a source returns only committed messages, returns the same
/// body for an id on every call, and never advances a cursor past an id that may still commit.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Reads the messages with `ids`, in any order, and omits unknown ids.
    ///
    /// After the first few megabytes of bodies it should return [`Loaded::Deferred`] for the
    /// remaining ids. It must not defer all of `ids`.
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError>;

    /// Lists up to `limit` ids that follow `after`. An id may be listed more than once.
    async fn list(&self, after: &Cursor, limit: usize) -> Result<Page, BoxError>;

    /// Returns the cursor that follows every message committed so far. A new pair starts there.
    async fn end(&self) -> Result<Cursor, BoxError>;

    /// Rewinds a `cursor` from [`Source::end`], so that the messages written since the given time
    /// also follow it.
    fn reach_back(&self, cursor: Cursor, _since: DateTime<Utc>) -> Result<Cursor, BoxError> {
        Ok(cursor)
    }

    /// Like [`Source::list`], for an audit that starts at the default cursor. It may omit the
    /// messages written before `since`.
    async fn list_since(
        &self,
        _since: DateTime<Utc>,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page, BoxError> {
        self.list(after, limit).await
    }

    /// Returns the message whose id is `id_or_key`, or else the newest messages with that key,
    /// newest first.
    async fn find(&self, id_or_key: &MessageId) -> Result<Vec<Found>, BoxError> {
        let to_found = |loaded| match loaded {
            Loaded::Message(message) => {
                Found { id: message.id, created: Some(message.created), deliver_at: None }
            }
            Loaded::Unpublishable(id, _) | Loaded::Deferred(id) => {
                Found { id, created: None, deliver_at: None }
            }
        };
        Ok(self.load(std::slice::from_ref(id_or_key)).await?.into_iter().map(to_found).collect())
    }

    /// Describes each problem of the source that could cause messages to be missed.
    async fn findings(&self) -> Result<Vec<String>, BoxError> {
        Ok(Vec::new())
    }
}
