//! [`OutboxStore`] on MySQL and MariaDB, where a table's triggers insert every message into
//! `recheck_outbox`.

mod backfill;
mod catalog;
mod delay;
mod find;
mod insert;
mod list;
mod load;
mod position;
mod prune;

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{MessageId, settings::TopicSettings};
use recheck_sql::DbError;
use sqlx::MySqlPool;

pub(crate) use self::catalog::MySqlOutboxCatalog;
pub(super) use self::insert::insert_message;
use self::position::Position;
use super::{BackfillPage, OutboxError, OutboxStore, SweepBound};
use crate::source::{Cursor, Found, InvalidCursorError, Loaded, Page};

pub(crate) struct MySqlOutboxStore {
    pool: MySqlPool,
    topic: Arc<TopicSettings>,
    /// The SQL predicate that selects the topic's rows in any of Recheck's tables.
    topic_predicate: String,
}

impl MySqlOutboxStore {
    pub(crate) fn new(pool: MySqlPool, topic: Arc<TopicSettings>) -> Self {
        Self { pool, topic_predicate: format!("topic = '{}'", topic.name), topic }
    }
}

#[async_trait]
impl OutboxStore for MySqlOutboxStore {
    async fn load_messages(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, DbError> {
        load::load_messages(self, ids).await
    }

    async fn find_messages(&self, id_or_key: &MessageId) -> Result<Vec<Found>, DbError> {
        find::find_messages(self, id_or_key).await
    }

    async fn list_committed(&self, after: &Cursor, limit: usize) -> Result<Page, OutboxError> {
        Ok(list::list_page(self, Position::from_cursor(after)?, None, limit).await?)
    }

    async fn list_for_sweep(
        &self,
        after: &Cursor,
        bound: SweepBound,
        limit: usize,
    ) -> Result<Page, OutboxError> {
        let upper_bound = match bound {
            SweepBound::LastCommit => None,
            SweepBound::Relay(relay_cursor) => Some(Position::from_cursor(&relay_cursor)?),
        };
        Ok(list::list_page(self, Position::from_cursor(after)?, upper_bound, limit).await?)
    }

    async fn get_end_cursor(&self) -> Result<Cursor, DbError> {
        Ok(list::get_end_position(self).await?.to_cursor())
    }

    async fn get_cursor_at_time(&self, since: DateTime<Utc>) -> Result<Cursor, DbError> {
        Ok(Position::from_time(since).to_cursor())
    }

    fn rewind_cursor(
        &self,
        cursor: &Cursor,
        since: DateTime<Utc>,
    ) -> Result<Cursor, InvalidCursorError> {
        Ok(Position::from_cursor(cursor)?.rewind_to_time(since).to_cursor())
    }

    fn get_watermark(&self, cursor: &Cursor) -> Result<Option<DateTime<Utc>>, InvalidCursorError> {
        Ok(Position::from_cursor(cursor)?.watermark)
    }

    async fn list_backfill_page(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<BackfillPage, OutboxError> {
        backfill::list_backfill_page(self, after, limit).await
    }

    async fn count_backfill_rows(&self) -> Result<u64, DbError> {
        backfill::count_backfill_rows(self).await
    }

    async fn release_due_messages(&self) -> Result<Vec<String>, DbError> {
        delay::release_due_messages(self).await
    }

    async fn prune_messages(&self, checkpoint_cursors: &[Cursor]) -> Result<usize, OutboxError> {
        let positions: Vec<_> =
            checkpoint_cursors.iter().map(Position::from_cursor).collect::<Result<_, _>>()?;
        let last_settled_row = positions.iter().map(|position| position.last_row).min();
        Ok(prune::prune_messages(self, last_settled_row).await?)
    }
}
