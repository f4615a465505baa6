//! The source of a topic with `half = true`, which can load messages but cannot list them.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{BoxError, MessageId};
use recheck_runtime::Clock;

use super::{Cursor, Loaded, Page, Source};

/// The only cursor of a half source. It is stored, and must differ from the initial cursor.
const HALF_SOURCE_CURSOR: &str = "unswept";

/// The outcome of the transaction that prepared a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionOutcome {
    /// The transaction committed, and [`HalfSource::load`] returns the message.
    Committed,
    /// The transaction did not commit and no longer can. This outcome is final.
    RolledBack,
    /// The transaction may still commit. [`HalfSource::check_back`] is called again later.
    NotKnownYet,
}

/// The committed messages of a topic with `half = true`.
#[async_trait]
pub trait HalfSource: Send + Sync + 'static {
    /// Reads the messages with `ids`, under the contract of [`Source::load`].
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError>;

    /// Returns the outcome of the transaction that prepared message `id` at the time `prepared`.
    ///
    /// A message that is not found may belong to a transaction that is still open, in this replica
    /// or another. Return [`TransactionOutcome::RolledBack`] only after the maximum transaction
    /// duration has elapsed, or after writing a record that makes its commit fail.
    async fn check_back(
        &self,
        id: &MessageId,
        prepared: DateTime<Utc>,
    ) -> Result<TransactionOutcome, BoxError>;
}

/// Presents a [`HalfSource`] as a [`Source`] whose pages are always empty.
pub(crate) struct HalfSourceAdapter {
    pub(crate) source: Arc<dyn HalfSource>,
    pub(crate) clock: Clock,
}

#[async_trait]
impl Source for HalfSourceAdapter {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        self.source.load(ids).await
    }

    async fn list(&self, _after: &Cursor, _limit: usize) -> Result<Page, BoxError> {
        let cursor = self.end().await?;
        Ok(Page { cursor, complete_to: Some(self.clock.now()), ..Page::default() })
    }

    async fn end(&self) -> Result<Cursor, BoxError> {
        Ok(Cursor(HALF_SOURCE_CURSOR.to_owned()))
    }
}
