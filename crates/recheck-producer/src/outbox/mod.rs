//! Inserts, loads, lists, releases and prunes the messages in the producer's database.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod row;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{Envelope, MessageId, Topic};
use recheck_sql::{AnyConnection, DbError};

use crate::source::{Cursor, Found, InvalidCursorError, Loaded, Page};

#[derive(Debug, thiserror::Error)]
pub(crate) enum OutboxError {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    InvalidCursor(#[from] InvalidCursorError),
    #[cfg(feature = "mysql")]
    #[error("failed to paginate table {table_name} for a backfill: a row's key or version is NULL")]
    NullBackfillKey { table_name: String },
}

/// How far [`OutboxStore::list_for_sweep`] may list.
pub(crate) enum SweepBound {
    /// Up to the last commit. An embedded producer has no relay.
    LastCommit,
    /// Up to the relay's cursor, so that the sweep never reports an unpublished message as lost.
    Relay(Cursor),
}

pub(crate) struct BackfillPage {
    pub(crate) ids: Vec<MessageId>,
    /// `None` on the last page.
    pub(crate) next_cursor: Option<String>,
}

/// The committed messages of one table topic or outbox topic.
#[async_trait]
pub(crate) trait OutboxStore: Send + Sync {
    /// Has the contract of [`Source::load`](crate::Source::load). Delayed messages are omitted.
    async fn load_messages(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, DbError>;

    /// Has the contract of [`Source::find`](crate::Source::find).
    async fn find_messages(&self, id_or_key: &MessageId) -> Result<Vec<Found>, DbError>;

    /// Lists up to `limit` committed ids that follow `after`, for the relay and for audits.
    async fn list_committed(&self, after: &Cursor, limit: usize) -> Result<Page, OutboxError>;

    /// Lists up to `limit` ids between `after` and `bound`.
    async fn list_for_sweep(
        &self,
        after: &Cursor,
        bound: SweepBound,
        limit: usize,
    ) -> Result<Page, OutboxError>;

    /// Returns the cursor that follows every message committed so far.
    async fn get_end_cursor(&self) -> Result<Cursor, DbError>;

    /// Returns a cursor that precedes every message written at or after `since`.
    async fn get_cursor_at_time(&self, since: DateTime<Utc>) -> Result<Cursor, DbError>;

    /// Makes the messages written at or after `since` follow `cursor`.
    fn rewind_cursor(
        &self,
        cursor: &Cursor,
        since: DateTime<Utc>,
    ) -> Result<Cursor, InvalidCursorError>;

    /// Returns a time before which every committed message precedes `cursor`.
    fn get_watermark(&self, cursor: &Cursor) -> Result<Option<DateTime<Utc>>, InvalidCursorError>;

    /// Lists about `limit` existing rows after the backfill cursor `after`, which is empty for the
    /// first page. A row that could not be loaded otherwise is copied to the outbox. No [`Cursor`]
    /// lists that copy, so the other consumers do not receive it.
    async fn list_backfill_page(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<BackfillPage, OutboxError>;

    async fn count_backfill_rows(&self) -> Result<u64, DbError>;

    /// Makes one batch of due delayed messages loadable and listable, and returns their ids.
    async fn release_due_messages(&self) -> Result<Vec<String>, DbError>;

    /// Deletes one batch of the messages that are older than `keep`, precede all
    /// `checkpoint_cursors` and are not exceptions, and one batch of expired ordering links.
    /// Returns the size of the larger batch.
    async fn prune_messages(&self, checkpoint_cursors: &[Cursor]) -> Result<usize, OutboxError>;
}

/// Queries that span all topics in the outbox.
#[async_trait]
pub(crate) trait OutboxCatalog: Send + Sync {
    /// Returns up to 10 topics that have outbox rows but that no producer has registered.
    async fn list_unregistered_topics(&self) -> Result<Vec<String>, DbError>;

    /// Returns those of `topics` that have due delayed messages. `topics` must not be empty.
    async fn list_due_topics(&self, topics: &[&Topic]) -> Result<Vec<String>, DbError>;
}

/// Inserts `message` into the outbox, in the application's transaction on `connection`.
pub(crate) async fn insert_message(
    connection: AnyConnection<'_>,
    topic: &Topic,
    message: &Envelope,
    deliver_at: Option<DateTime<Utc>>,
) -> sqlx::Result<()> {
    match connection {
        #[cfg(feature = "postgres")]
        AnyConnection::Postgres(connection) => {
            postgres::insert_message(connection, topic, message, deliver_at).await
        }
        #[cfg(feature = "mysql")]
        AnyConnection::MySql(connection) => {
            mysql::insert_message(connection, topic, message, deliver_at).await
        }
    }
}
