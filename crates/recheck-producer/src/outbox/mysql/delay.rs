//! Releases delayed messages that are due.

use recheck_core::{Topic, limits::BATCH_IDS};
use recheck_sql::{
    DbError, join_with_commas,
    mysql::{LossyText, execute_sql, fetch_rows},
    run_db_operation,
};

use super::MySqlOutboxStore;

/// Builds the `FROM` and `WHERE` clauses that select the due delayed messages of `topic`.
pub(super) fn build_due_rows_clause(topic: &Topic) -> String {
    format!(
        "FROM recheck_outbox FORCE INDEX (by_stamp)
         WHERE topic = '{topic}' AND recheck_stamp IS NULL AND deliver_at <= utc_timestamp(6)"
    )
}

pub(super) async fn release_due_messages(store: &MySqlOutboxStore) -> Result<Vec<String>, DbError> {
    let topic = &store.topic.name;
    let select_sql = format!(
        "SELECT recheck_number, id {} ORDER BY deliver_at LIMIT {BATCH_IDS} FOR UPDATE SKIP LOCKED",
        build_due_rows_clause(topic)
    );
    run_db_operation(format!("release the delayed messages of topic {topic}"), async {
        let mut transaction = store.pool.begin().await?;
        let rows: Vec<(i64, LossyText)> = fetch_rows(&mut *transaction, select_sql).await?;
        // No row has number 0, which keeps the list valid when `rows` is empty.
        let row_numbers =
            join_with_commas(rows.iter().map(|(row_number, _)| *row_number).chain([0]));
        let update_sql = format!(
            "UPDATE recheck_outbox FORCE INDEX (by_number)
             SET recheck_at = greatest(deliver_at, recheck_at), deliver_at = NULL
             WHERE recheck_number IN ({row_numbers})"
        );
        execute_sql(&mut *transaction, update_sql).await?;
        transaction.commit().await?;
        Ok(rows.into_iter().map(|(_, LossyText(id))| id).collect())
    })
    .await
}
