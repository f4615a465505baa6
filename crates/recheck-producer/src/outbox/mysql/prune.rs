//! Deletes settled messages and expired ordering links.
//!
//! Candidates are selected with a non-locking read, so pruning never waits for the application's
//! uncommitted rows.

use std::time::Duration;

use recheck_core::limits::BATCH_IDS;
use recheck_sql::{
    DbError, join_with_commas,
    mysql::{execute_sql, fetch_rows, fetch_strings, format_in_list},
    run_db_operation,
};

use super::{MySqlOutboxStore, list::stamp_batch, position::RowPosition};

const IS_NOT_EXCEPTION_SQL: &str =
    "NOT EXISTS (SELECT 1 FROM recheck_exceptions e WHERE e.topic = o.topic AND e.id = o.id)";

/// `last_settled_row` is the lowest checkpoint, or `None` if the topic has no pairs.
pub(super) async fn prune_messages(
    store: &MySqlOutboxStore,
    last_settled_row: Option<RowPosition>,
) -> Result<usize, DbError> {
    run_db_operation(format!("prune the outbox of topic {}", store.topic.name), async {
        // Only stamped rows are pruned, and without pairs no sweep stamps them.
        if last_settled_row.is_none() {
            stamp_batch(store, 0).await?;
        }
        let message_count = delete_settled_messages(store, last_settled_row).await?;
        Ok(message_count.max(delete_expired_links(store).await?))
    })
    .await
}

fn build_cutoff_expression(age: Duration) -> String {
    format!("utc_timestamp(6) - INTERVAL {} MICROSECOND", age.as_micros())
}

async fn delete_settled_messages(
    store: &MySqlOutboxStore,
    last_settled_row: Option<RowPosition>,
) -> sqlx::Result<usize> {
    let topic_predicate = &store.topic_predicate;
    let cutoff = build_cutoff_expression(store.topic.keep);
    let is_settled =
        last_settled_row.map_or("true".to_owned(), RowPosition::build_upper_bound_predicate);
    let select_sql = format!(
        "SELECT recheck_number FROM recheck_outbox o FORCE INDEX (by_stamp)
         WHERE {topic_predicate} AND recheck_stamp < timestampdiff(MICROSECOND, '1970-01-01', {cutoff})
           AND {is_settled} AND recheck_at < {cutoff} AND {IS_NOT_EXCEPTION_SQL}
         ORDER BY recheck_stamp LIMIT {BATCH_IDS}"
    );
    let row_numbers = fetch_strings(&store.pool, select_sql).await?;
    if !row_numbers.is_empty() {
        let delete_sql = format!(
            "DELETE o FROM recheck_outbox o FORCE INDEX (by_number) WHERE recheck_number IN ({})",
            join_with_commas(&row_numbers)
        );
        execute_sql(&store.pool, delete_sql).await?;
    }
    Ok(row_numbers.len())
}

/// A message older than `dedup_window` is never processed, so no successor waits for it unless it
/// is an exception. A key's row is deleted together with its last link.
async fn delete_expired_links(store: &MySqlOutboxStore) -> sqlx::Result<usize> {
    let topic_predicate = &store.topic_predicate;
    let cutoff = build_cutoff_expression(store.topic.dedup_window);
    let select_links_sql = format!(
        "SELECT id, `key` FROM recheck_links o
         WHERE {topic_predicate} AND at < {cutoff} AND {IS_NOT_EXCEPTION_SQL}
         ORDER BY at LIMIT {BATCH_IDS}"
    );
    let links: Vec<(Vec<u8>, Vec<u8>)> = fetch_rows(&store.pool, select_links_sql).await?;
    if links.is_empty() {
        return Ok(0);
    }
    let ids = format_in_list(links.iter().map(|(id, _)| id));
    let keys = format_in_list(links.iter().map(|(_, key)| key));
    let mut transaction = store.pool.begin().await?;
    let lock_keys_sql = format!(
        "SELECT `key` FROM recheck_keys
         WHERE {topic_predicate} AND `key` IN ({keys}) AND latest IN ({ids}) FOR UPDATE SKIP LOCKED"
    );
    let idle_keys: Vec<(Vec<u8>,)> = fetch_rows(&mut *transaction, lock_keys_sql).await?;
    let idle_keys = format_in_list(idle_keys.iter().map(|(key,)| key));
    let delete_sql = format!(
        "DELETE k FROM recheck_keys k FORCE INDEX (PRIMARY)
         WHERE {topic_predicate} AND `key` IN ({idle_keys});
         DELETE l FROM recheck_links l FORCE INDEX (PRIMARY) WHERE {topic_predicate} AND id IN ({ids})"
    );
    execute_sql(&mut *transaction, delete_sql).await?;
    transaction.commit().await?;
    Ok(links.len())
}
