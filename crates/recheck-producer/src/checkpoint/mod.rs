//! Stores each pair's checkpoint, and each relay's lease and cursor, in the producer's database.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;

use std::time::Duration;

use async_trait::async_trait;
use recheck_core::{ConsumerName, Pair, Topic, settings::TopicSettings};
use recheck_sql::DbError;

use crate::source::Cursor;

/// The position from which a ledger with no state for a pair resumes it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub(crate) cursor: Cursor,
    /// Whether a ledger has saved this checkpoint, as opposed to it being the initial one.
    pub(crate) is_settled: bool,
    /// The ids before `cursor` that are still pending or parked.
    pub(crate) exceptions: Vec<String>,
}

/// The checkpoint cursor of one of a topic's consumers, which may no longer be configured.
pub(crate) struct ConsumerCursor {
    pub(crate) consumer: String,
    pub(crate) cursor: Cursor,
}

#[async_trait]
pub(crate) trait CheckpointStore: Send + Sync {
    /// Creates a checkpoint for each of `consumers` that has none. It is the initial cursor if
    /// `topic` is new, and otherwise `end_cursor`.
    async fn register_consumers(
        &self,
        topic: &TopicSettings,
        consumers: &[ConsumerName],
        end_cursor: &Cursor,
    ) -> Result<(), DbError>;

    /// Fails if `pair` is not registered.
    async fn load_checkpoint(&self, pair: &Pair) -> Result<Checkpoint, DbError>;

    /// Replaces the `cursor` and the `exceptions` of `pair` atomically.
    async fn save_checkpoint(
        &self,
        pair: &Pair,
        cursor: &Cursor,
        exceptions: &[String],
    ) -> Result<(), DbError>;

    async fn delete_checkpoint(&self, pair: &Pair) -> Result<(), DbError>;

    async fn list_consumer_cursors(&self, topic: &Topic) -> Result<Vec<ConsumerCursor>, DbError>;

    /// Acquires or renews the relay lease of `topic`, and returns whether `owner` now holds it.
    ///
    /// A lease that expires more than twice `duration` from now was granted before the clock
    /// stepped back, and counts as expired.
    async fn acquire_relay_lease(
        &self,
        topic: &Topic,
        owner: &str,
        duration: Duration,
    ) -> Result<bool, DbError>;

    /// Does nothing unless `owner` holds the lease.
    async fn release_relay_lease(&self, topic: &Topic, owner: &str) -> Result<(), DbError>;

    /// Returns the initial cursor if no relay has saved one.
    async fn load_relay_cursor(&self, topic: &Topic) -> Result<Cursor, DbError>;

    /// Does nothing unless `owner` holds the lease.
    async fn save_relay_cursor(
        &self,
        topic: &Topic,
        owner: &str,
        cursor: &Cursor,
    ) -> Result<(), DbError>;
}
