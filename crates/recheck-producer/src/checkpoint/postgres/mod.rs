//! [`CheckpointStore`] on PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;
use recheck_core::{ConsumerName, Pair, Topic, settings::TopicSettings};
use recheck_sql::{DbError, run_db_operation};
use sqlx::PgPool;

use super::{Checkpoint, CheckpointStore, ConsumerCursor};
use crate::source::Cursor;

/// `xmax` is zero in a row that was inserted rather than updated.
const REGISTER_CONSUMERS_SQL: &str = "
    WITH topic AS (
        INSERT INTO recheck_topics AS t (topic, links_outbox) VALUES ($1, $4)
        ON CONFLICT (topic) DO UPDATE SET links_outbox = t.links_outbox OR $4
        RETURNING xmax = 0 AS added)
    INSERT INTO recheck_pairs (topic, consumer, cursor)
    SELECT $1, consumer, CASE WHEN added THEN '' ELSE $3 END FROM topic, unnest($2::text[]) consumer
    ON CONFLICT DO NOTHING";

const BEGIN_SAVE_SQL: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
                              SET LOCAL idle_in_transaction_session_timeout = '15s'";

/// The row lock is held until commit, so the exceptions of two ledgers are never interleaved.
const UPSERT_CURSOR_SQL: &str = "
    INSERT INTO recheck_pairs (topic, consumer, cursor, settled) VALUES ($1, $2, $3, true)
    ON CONFLICT (topic, consumer) DO UPDATE SET cursor = $3, settled = true";

const REPLACE_EXCEPTIONS_SQL: &str = r#"
    WITH old AS (SELECT id FROM recheck_exceptions WHERE topic = $1 AND consumer = $2),
    new AS (SELECT id COLLATE "C" FROM unnest($3::text[]) AS id),
    deleted AS (
        DELETE FROM recheck_exceptions WHERE topic = $1 AND consumer = $2
        AND id IN (TABLE old EXCEPT TABLE new))
    INSERT INTO recheck_exceptions (topic, consumer, id)
    SELECT $1, $2, id FROM (TABLE new EXCEPT TABLE old) added"#;

pub(crate) struct PostgresCheckpointStore {
    pub(crate) pool: PgPool,
}

#[async_trait]
impl CheckpointStore for PostgresCheckpointStore {
    async fn register_consumers(
        &self,
        topic: &TopicSettings,
        consumers: &[ConsumerName],
        end_cursor: &Cursor,
    ) -> Result<(), DbError> {
        let query = sqlx::query(REGISTER_CONSUMERS_SQL)
            .bind(topic.name.as_str())
            .bind(consumers.iter().map(ConsumerName::as_str).collect::<Vec<_>>())
            .bind(end_cursor.as_str())
            .bind(topic.ordered && topic.source.is_outbox());
        let operation = format!("register the consumers of topic {}", topic.name);
        run_db_operation(operation, query.execute(&self.pool)).await.map(drop)
    }

    async fn load_checkpoint(&self, pair: &Pair) -> Result<Checkpoint, DbError> {
        let query = sqlx::query_as(
            "SELECT cursor, settled,
                    ARRAY(SELECT id FROM recheck_exceptions WHERE topic = $1 AND consumer = $2)
             FROM recheck_pairs WHERE topic = $1 AND consumer = $2",
        )
        .bind(pair.topic.as_str())
        .bind(pair.consumer.as_str());
        let operation = format!("load the checkpoint of {pair}");
        let (cursor, is_settled, exceptions) =
            run_db_operation(operation, query.fetch_one(&self.pool)).await?;
        Ok(Checkpoint { cursor: Cursor(cursor), is_settled, exceptions })
    }

    async fn save_checkpoint(
        &self,
        pair: &Pair,
        cursor: &Cursor,
        exceptions: &[String],
    ) -> Result<(), DbError> {
        let bind_pair =
            |sql| sqlx::query(sql).bind(pair.topic.as_str()).bind(pair.consumer.as_str());
        run_db_operation(format!("save the checkpoint of {pair}"), async {
            let mut transaction = self.pool.begin_with(BEGIN_SAVE_SQL).await?;
            bind_pair(UPSERT_CURSOR_SQL).bind(cursor.as_str()).execute(&mut *transaction).await?;
            bind_pair(REPLACE_EXCEPTIONS_SQL)
                .bind(exceptions)
                .persistent(false)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await
        })
        .await
    }

    async fn delete_checkpoint(&self, pair: &Pair) -> Result<(), DbError> {
        let query = sqlx::query("DELETE FROM recheck_pairs WHERE topic = $1 AND consumer = $2")
            .bind(pair.topic.as_str())
            .bind(pair.consumer.as_str());
        let operation = format!("delete the checkpoint of {pair}");
        run_db_operation(operation, query.execute(&self.pool)).await.map(drop)
    }

    async fn list_consumer_cursors(&self, topic: &Topic) -> Result<Vec<ConsumerCursor>, DbError> {
        let query = sqlx::query_as("SELECT consumer, cursor FROM recheck_pairs WHERE topic = $1")
            .bind(topic.as_str());
        let operation = format!("list the checkpoints of topic {topic}");
        let rows = run_db_operation(operation, query.fetch_all(&self.pool)).await?;
        Ok(rows
            .into_iter()
            .map(|(consumer, cursor)| ConsumerCursor { consumer, cursor: Cursor(cursor) })
            .collect())
    }

    async fn acquire_relay_lease(
        &self,
        topic: &Topic,
        owner: &str,
        duration: Duration,
    ) -> Result<bool, DbError> {
        let query = sqlx::query(
            "UPDATE recheck_topics SET relay_owner = $2, relay_until = now() + $3 * interval '1 s'
             WHERE topic = $1 AND (relay_owner = $2
                OR relay_until NOT BETWEEN now() AND now() + 2 * $3 * interval '1 s')",
        )
        .bind(topic.as_str())
        .bind(owner)
        .bind(duration.as_secs_f64());
        let operation = format!("acquire the relay lease of topic {topic}");
        Ok(run_db_operation(operation, query.execute(&self.pool)).await?.rows_affected() == 1)
    }

    async fn release_relay_lease(&self, topic: &Topic, owner: &str) -> Result<(), DbError> {
        let query = sqlx::query(
            "UPDATE recheck_topics SET relay_owner = NULL, relay_until = '-infinity'
             WHERE topic = $1 AND relay_owner = $2",
        )
        .bind(topic.as_str())
        .bind(owner);
        let operation = format!("release the relay lease of topic {topic}");
        run_db_operation(operation, query.execute(&self.pool)).await.map(drop)
    }

    async fn load_relay_cursor(&self, topic: &Topic) -> Result<Cursor, DbError> {
        let query = sqlx::query_scalar("SELECT relay_cursor FROM recheck_topics WHERE topic = $1")
            .bind(topic.as_str());
        let operation = format!("load the relay cursor of topic {topic}");
        let cursor = run_db_operation(operation, query.fetch_optional(&self.pool)).await?;
        Ok(Cursor(cursor.unwrap_or_default()))
    }

    async fn save_relay_cursor(
        &self,
        topic: &Topic,
        owner: &str,
        cursor: &Cursor,
    ) -> Result<(), DbError> {
        let query = sqlx::query(
            "UPDATE recheck_topics SET relay_cursor = $3 WHERE topic = $1 AND relay_owner = $2",
        )
        .bind(topic.as_str())
        .bind(owner)
        .bind(cursor.as_str());
        let operation = format!("save the relay cursor of topic {topic}");
        run_db_operation(operation, query.execute(&self.pool)).await.map(drop)
    }
}
