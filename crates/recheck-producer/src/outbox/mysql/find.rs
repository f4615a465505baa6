//! Looks up messages by id or key, for `recheck show`.

use recheck_core::{MessageId, limits::VERSIONS};
use recheck_sql::{
    DbError,
    mysql::{LossyText, fetch_rows, fetch_strings, format_hex_literal},
    run_db_operation,
};

use super::MySqlOutboxStore;
use crate::{capture::mysql::load_table, source::Found};

/// Searches the outbox and, if it has no match, the business table for rows that are not messages.
pub(super) async fn find_messages(
    store: &MySqlOutboxStore,
    id_or_key: &MessageId,
) -> Result<Vec<Found>, DbError> {
    let messages = find_in_outbox(store, id_or_key).await?;
    let table = load_table(&store.pool, &store.topic).await?;
    let Some(table) = table.filter(|_| messages.is_empty()) else { return Ok(messages) };
    let operation = format!("find a row of table {} by id or key", table.format_name());
    let query = fetch_strings(&store.pool, table.build_find_query(id_or_key.as_str()));
    let ids = run_db_operation(operation, query).await?;
    let to_found =
        |id: String| Some(Found { id: id.parse().ok()?, created: None, deliver_at: None });
    Ok(ids.into_iter().filter_map(to_found).collect())
}

async fn find_in_outbox(
    store: &MySqlOutboxStore,
    id_or_key: &MessageId,
) -> Result<Vec<Found>, DbError> {
    let literal = format_hex_literal(id_or_key.as_str());
    // Stamp 0 marks a backfill copy, which is a message only for the consumer that was backfilled.
    let select_messages = format!(
        "SELECT id, recheck_at, deliver_at FROM recheck_outbox
         WHERE {} AND NOT (recheck_stamp <=> 0)",
        store.topic_predicate
    );
    let sql = format!(
        "{select_messages} AND id = {literal};
         {select_messages} AND `key` = {literal} AND id <> {literal}
         ORDER BY recheck_number DESC LIMIT {VERSIONS}"
    );
    let operation = format!("find a message of topic {} by id or key", store.topic.name);
    let rows = run_db_operation(operation, fetch_rows(&store.pool, sql)).await?;
    let to_found = |(LossyText(id), created, deliver_at)| {
        Some(Found { id: id.parse().ok()?, created, deliver_at })
    };
    Ok(rows.into_iter().filter_map(to_found).collect())
}
