//! Loads messages by id.

use chrono::{DateTime, Utc};
use recheck_core::{MessageId, limits::BATCH_IDS};
use recheck_sql::{
    DbError,
    mysql::{LossyText, fetch_rows, format_in_list},
    run_db_operation,
};
use sqlx::{FromRow, Row, mysql::MySqlRow, types::Json};

use super::MySqlOutboxStore;
use crate::{
    outbox::row::{LOAD_BUDGET_BYTES, MessageRow},
    source::Loaded,
};

/// Decodes the binary text columns lossily, so that invalid UTF-8 does not fail the whole batch.
struct DecodedRow(MessageRow);

impl FromRow<'_, MySqlRow> for DecodedRow {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let get_text = |column: &str| -> sqlx::Result<Option<String>> {
            Ok(row.try_get::<Option<LossyText>, _>(column)?.map(|LossyText(text)| text))
        };
        let LossyText(id) = row.try_get("id")?;
        Ok(Self(MessageRow {
            id,
            created_at: row.try_get::<DateTime<Utc>, _>("created_at")?,
            key: get_text("key")?,
            headers: get_text("headers")?
                .and_then(|json| serde_json::from_str(&json).ok())
                .map(Json),
            publish_error: get_text("fault")?,
            expires_at: row.try_get("expires_at")?,
            predecessor_id: get_text("predecessor_id")?,
            body_size: row.try_get("body_size")?,
            body: row.try_get("body")?,
        }))
    }
}

/// The first query returns the small bodies with their rows. A second query returns as many of the
/// large bodies as fit in the load budget.
pub(super) async fn load_messages(
    store: &MySqlOutboxStore,
    ids: &[MessageId],
) -> Result<Vec<Loaded>, DbError> {
    let topic_predicate = &store.topic_predicate;
    let max_inline_bytes = LOAD_BUDGET_BYTES / ids.len().clamp(1, BATCH_IDS);
    // A link's time is always later than its predecessor's commit. A row's own time may not be.
    let (link_columns, link_join) = if store.topic.ordered {
        (
            "coalesce(l.at, recheck_at) AS created_at, l.`after` AS predecessor_id",
            "LEFT JOIN recheck_links l USING (topic, id)",
        )
    } else {
        ("recheck_at AS created_at, NULL AS predecessor_id", "")
    };
    let sql = format!(
        "SELECT id, {link_columns}, o.`key`, headers, fault, expires_at, length(payload) AS body_size,
                if(length(payload) <= {max_inline_bytes}, payload, NULL) AS body
         FROM recheck_outbox o FORCE INDEX (PRIMARY) {link_join}
         WHERE {topic_predicate} AND id IN ({}) AND deliver_at IS NULL",
        format_in_list(ids.iter().map(MessageId::as_str))
    );
    let operation = format!("load messages of topic {} from the outbox", store.topic.name);
    let rows = run_db_operation(operation, fetch_rows(&store.pool, sql)).await?;
    let mut rows: Vec<_> = rows.into_iter().map(|DecodedRow(row)| row).collect();
    load_large_bodies(store, &mut rows).await?;
    Ok(rows.into_iter().filter_map(MessageRow::into_loaded).collect())
}

async fn load_large_bodies(
    store: &MySqlOutboxStore,
    rows: &mut [MessageRow],
) -> Result<(), DbError> {
    let mut ids = Vec::new();
    let mut total_bytes = 0;
    for row in rows.iter().filter(|row| row.body.is_none()) {
        if total_bytes >= LOAD_BUDGET_BYTES {
            break;
        }
        total_bytes += row.get_body_size();
        ids.push(&row.id);
    }
    if ids.is_empty() {
        return Ok(());
    }
    let operation = format!("load large bodies of topic {} from the outbox", store.topic.name);
    let sql = format!(
        "SELECT id, payload FROM recheck_outbox FORCE INDEX (PRIMARY) WHERE {} AND id IN ({})",
        store.topic_predicate,
        format_in_list(ids)
    );
    for (LossyText(id), body) in run_db_operation(operation, fetch_rows(&store.pool, sql)).await? {
        if let Some(row) = rows.iter_mut().find(|row| row.id == id) {
            row.body = Some(body);
        }
    }
    Ok(())
}
