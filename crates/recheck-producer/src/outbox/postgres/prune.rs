//! Deletes settled messages and expired ordering links.

use recheck_core::limits::BATCH_IDS;
use recheck_sql::{DbError, run_db_operation};

use super::{
    PostgresOutboxStore,
    position::{Position, RowPosition},
};

/// Reads both ends of the index. The oldest rows have the lowest xids, except restored rows, which
/// may have the highest.
const SELECT_CANDIDATES_SQL: &str = "
    WITH prunable AS NOT MATERIALIZED (
        SELECT recheck_xid AS xid, recheck_at AS at, id FROM recheck_outbox o
        WHERE topic = $1 AND recheck_xid > 0 AND deliver_at IS NULL AND NOT EXISTS (
            SELECT FROM recheck_exceptions e WHERE e.topic = $1 AND e.id = o.id OFFSET 0))
    SELECT * FROM (
        (SELECT * FROM prunable ORDER BY xid LIMIT $2)
        UNION (SELECT * FROM prunable ORDER BY xid DESC LIMIT $2)) candidates
    WHERE at < now() - $3 * interval '1 second'";

/// A message older than `dedup_window` is never processed, so no successor waits for it unless it
/// is an exception. A key's row is deleted together with its last link.
const DELETE_LINKS_SQL: &str = "
    WITH deleted AS (
        DELETE FROM recheck_links WHERE topic = $1 AND id = ANY(ARRAY(
            SELECT id FROM recheck_links l
            WHERE topic = $1 AND key >= '' AND at < now() - $3 * interval '1 second' AND NOT EXISTS (
                SELECT FROM recheck_exceptions e WHERE e.topic = $1 AND e.id = l.id OFFSET 0)
            ORDER BY at LIMIT $2))
        RETURNING key, id),
    deleted_keys AS (
        DELETE FROM recheck_keys WHERE ctid = ANY(ARRAY(
            SELECT k.ctid FROM deleted
            JOIN recheck_keys k ON (k.topic, k.key, k.last) = ($1, deleted.key, deleted.id)
            FOR UPDATE OF k SKIP LOCKED)))
    SELECT count(*) FROM deleted";

pub(super) async fn prune_messages(
    store: &PostgresOutboxStore,
    checkpoints: &[Position],
) -> Result<usize, DbError> {
    let topic = store.topic.name.as_str();
    let is_settled = |row: &RowPosition| {
        checkpoints.iter().all(|checkpoint| checkpoint.has_listed_row(row, store.clock_margin))
    };
    run_db_operation(format!("prune the outbox of topic {topic}"), async {
        let mut transaction = store.begin_transaction().await?;
        let candidates: Vec<RowPosition> = sqlx::query_as(SELECT_CANDIDATES_SQL)
            .bind(topic)
            .bind(BATCH_IDS as i64)
            .bind(store.topic.keep.as_secs_f64())
            .fetch_all(&mut *transaction)
            .await?;
        let settled_ids: Vec<_> =
            candidates.into_iter().filter(is_settled).map(|row| row.id).collect();
        sqlx::query("DELETE FROM recheck_outbox WHERE topic = $1 AND id = ANY($2)")
            .bind(topic)
            .bind(&settled_ids)
            .execute(&mut *transaction)
            .await?;
        let link_count: i64 = sqlx::query_scalar(DELETE_LINKS_SQL)
            .bind(topic)
            .bind(BATCH_IDS as i64)
            .bind(store.topic.dedup_window.as_secs_f64())
            .fetch_one(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(settled_ids.len().max(link_count as usize))
    })
    .await
}
