//! [`OutboxStore`] on PostgreSQL.
//!
//! A topic's messages are its rows in `recheck_outbox`, plus the stamped rows of its business table
//! if it has one.

mod backfill;
mod catalog;
mod delay;
mod find;
mod insert;
mod list;
mod load;
mod position;
mod prune;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{MessageId, settings::TopicSettings};
use recheck_sql::{DbError, DbErrorKind, TransactionCache};
use sqlx::{AssertSqlSafe, PgPool, Postgres, SqlSafeStr, SqlStr, Transaction};

pub(crate) use self::catalog::PostgresOutboxCatalog;
pub(super) use self::insert::insert_message;
use self::position::Position;
use super::{BackfillPage, OutboxError, OutboxStore, SweepBound};
use crate::{
    capture::postgres::{BODY_SETTINGS, StampedTable},
    source::{Cursor, Found, InvalidCursorError, Loaded, Page},
};

/// Forces index scans. Statistics lag behind a fast-growing table, and a plan that was chosen while
/// the table was small stays cached.
const PLANNER_SETTINGS: [&str; 5] = [
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_sort = off",
    "jit = off",
    "plan_cache_mode = force_generic_plan",
];

/// With `row_security` off, a policy that would hide messages raises an error instead.
const SAFETY_SETTINGS: [&str; 3] = [
    "row_security = off",
    "statement_timeout = '20s'",
    "idle_in_transaction_session_timeout = '20s'",
];

/// Open read transactions, shared by all topics of a producer.
pub(crate) type ReadTransactionCache = TransactionCache<Transaction<'static, Postgres>>;

pub(crate) struct PostgresOutboxStore {
    pool: PgPool,
    topic: Arc<TopicSettings>,
    table: Option<StampedTable>,
    clock_margin: Duration,
    begin_sql: SqlStr,
    read_transactions: Arc<ReadTransactionCache>,
    /// Built on first use, because it contains the type of the table's key.
    cached_load_sql: Mutex<Option<SqlStr>>,
}

impl PostgresOutboxStore {
    pub(crate) fn new(
        pool: PgPool,
        read_transactions: Arc<ReadTransactionCache>,
        topic: Arc<TopicSettings>,
        clock_margin: Duration,
    ) -> Self {
        let settings = BODY_SETTINGS.iter().chain(&PLANNER_SETTINGS).chain(&SAFETY_SETTINGS);
        let set_statements: String =
            settings.map(|setting| format!("; SET LOCAL {setting}")).collect();
        Self {
            pool,
            table: StampedTable::from_topic(&topic),
            topic,
            clock_margin,
            begin_sql: into_shared_sql(format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED{set_statements}"
            )),
            read_transactions,
            cached_load_sql: Mutex::default(),
        }
    }

    /// Begins a transaction whose settings do not depend on those of the application's pool.
    async fn begin_transaction(&self) -> sqlx::Result<Transaction<'static, Postgres>> {
        self.pool.begin_with(self.begin_sql.clone()).await
    }
}

/// Makes `sql` cheap to clone. Every identifier in it must already be quoted.
fn into_shared_sql(sql: String) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str()
}

/// Whether `error` is a data exception, a domain constraint violation, or a value that exceeds one
/// of PostgreSQL's limits.
fn is_caused_by_value(error: &DbError) -> bool {
    error.kind().is_invalid_data() || error.kind() == DbErrorKind::LimitExceeded
}

#[async_trait]
impl OutboxStore for PostgresOutboxStore {
    async fn load_messages(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, DbError> {
        load::load_messages(self, ids).await
    }

    async fn find_messages(&self, id_or_key: &MessageId) -> Result<Vec<Found>, DbError> {
        find::find_messages(self, id_or_key).await
    }

    async fn list_committed(&self, after: &Cursor, limit: usize) -> Result<Page, OutboxError> {
        // After a crash this rescans with no clock margin, which would republish minutes of
        // messages. The sweep applies the margin, and redelivers only unconfirmed messages.
        list::list_page(self, after, SweepBound::LastCommit, Duration::ZERO, limit).await
    }

    async fn list_for_sweep(
        &self,
        after: &Cursor,
        bound: SweepBound,
        limit: usize,
    ) -> Result<Page, OutboxError> {
        list::list_page(self, after, bound, self.clock_margin, limit).await
    }

    async fn get_end_cursor(&self) -> Result<Cursor, DbError> {
        Ok(Position::from_snapshot(list::take_snapshot(&self.pool).await?).to_cursor())
    }

    async fn get_cursor_at_time(&self, since: DateTime<Utc>) -> Result<Cursor, DbError> {
        if since <= DateTime::UNIX_EPOCH {
            return Ok(Cursor::default());
        }
        let end_position = Position::from_snapshot(list::take_snapshot(&self.pool).await?);
        Ok(end_position.rewind_to_time(since).to_cursor())
    }

    fn rewind_cursor(
        &self,
        cursor: &Cursor,
        since: DateTime<Utc>,
    ) -> Result<Cursor, InvalidCursorError> {
        Ok(Position::from_cursor(cursor)?.rewind_to_time(since).to_cursor())
    }

    fn get_watermark(&self, cursor: &Cursor) -> Result<Option<DateTime<Utc>>, InvalidCursorError> {
        Ok(Position::from_cursor(cursor)?.get_watermark())
    }

    async fn list_backfill_page(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<BackfillPage, OutboxError> {
        Ok(backfill::list_backfill_page(self, after, limit).await?)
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
        Ok(prune::prune_messages(self, &positions).await?)
    }
}
