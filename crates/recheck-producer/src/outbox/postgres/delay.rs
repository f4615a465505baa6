//! Releases delayed messages that are due.

use recheck_core::limits::BATCH_IDS;
use recheck_sql::{DbError, run_db_operation};

use super::PostgresOutboxStore;

/// Resetting the xid and the time places each released row after every existing cursor.
const RELEASE_SQL: &str = "
    UPDATE recheck_outbox SET deliver_at = NULL, due_at = greatest(deliver_at, recheck_at),
        recheck_xid = DEFAULT, recheck_at = DEFAULT
    WHERE topic = $1 AND id = ANY(ARRAY(
        SELECT id FROM recheck_outbox WHERE topic = $1 AND deliver_at <= now()
        ORDER BY deliver_at LIMIT $2 FOR UPDATE SKIP LOCKED))
    RETURNING id";

pub(super) async fn release_due_messages(
    store: &PostgresOutboxStore,
) -> Result<Vec<String>, DbError> {
    let topic = &store.topic.name;
    let query = sqlx::query_scalar(RELEASE_SQL).bind(topic.as_str()).bind(BATCH_IDS as i64);
    run_db_operation(format!("release the delayed messages of topic {topic}"), async {
        let mut transaction = store.begin_transaction().await?;
        let released_ids = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(released_ids)
    })
    .await
}
