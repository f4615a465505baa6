//! [`OutboxCatalog`] on PostgreSQL.

use async_trait::async_trait;
use recheck_core::Topic;
use recheck_sql::{DbError, join_with_commas, run_db_operation};
use sqlx::{AssertSqlSafe, PgPool, Row};

use crate::outbox::OutboxCatalog;

const FORCE_INDEX_SCAN_SQL: &str = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off";

/// The recursion emulates a loose index scan, which reads one entry for each distinct topic.
const UNREGISTERED_TOPICS_SQL: &str = "
    WITH RECURSIVE seen (topic) AS (
        SELECT min(topic) FROM recheck_outbox
        UNION ALL
        SELECT (SELECT min(topic) FROM recheck_outbox WHERE topic > seen.topic)
        FROM seen WHERE topic IS NOT NULL)
    SELECT left(topic, 60) FROM seen
    WHERE topic IS NOT NULL AND topic NOT IN (SELECT topic FROM recheck_topics) LIMIT 10";

pub(crate) struct PostgresOutboxCatalog {
    pub(crate) pool: PgPool,
}

#[async_trait]
impl OutboxCatalog for PostgresOutboxCatalog {
    async fn list_unregistered_topics(&self) -> Result<Vec<String>, DbError> {
        run_db_operation("list the unregistered topics in the outbox", async {
            let begin_sql = AssertSqlSafe(format!("BEGIN; {FORCE_INDEX_SCAN_SQL}"));
            let mut transaction = self.pool.begin_with(begin_sql).await?;
            sqlx::query_scalar(UNREGISTERED_TOPICS_SQL).fetch_all(&mut *transaction).await
        })
        .await
    }

    async fn list_due_topics(&self, topics: &[&Topic]) -> Result<Vec<String>, DbError> {
        let topic_literals = join_with_commas(topics.iter().map(|topic| format!("'{topic}'")));
        let sql = format!(
            "{FORCE_INDEX_SCAN_SQL};
             SELECT name FROM unnest(ARRAY[{topic_literals}]) name
             WHERE (SELECT min(deliver_at) FROM recheck_outbox WHERE topic = name) <= now()"
        );
        run_db_operation("list the topics with due delayed messages", async {
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&self.pool).await?;
            rows.iter().map(|row| row.try_get(0)).collect()
        })
        .await
    }
}
