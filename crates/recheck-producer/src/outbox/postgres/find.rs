//! Looks up messages by id or key, for `recheck show`.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use recheck_core::{MessageId, limits::VERSIONS};
use recheck_sql::{DbError, run_db_operation};
use sqlx::{AssertSqlSafe, Postgres, postgres::PgArguments, query::QueryAs};

use super::{PostgresOutboxStore, is_caused_by_value};
use crate::{capture::postgres::load_key_types, source::Found};

/// The columns `id`, `created` and `deliver_at` of a [`Found`].
type FoundRow = (String, Option<DateTime<Utc>>, Option<DateTime<Utc>>);

/// Excludes backfill copies, which are messages only for the consumer that was backfilled.
const FIND_IN_OUTBOX_SQL: &str = "
    SELECT id, coalesce(due_at, recheck_at), deliver_at FROM recheck_outbox
    WHERE topic = $1 AND id = $2 AND NOT backfill
    UNION ALL (
        SELECT id, coalesce(due_at, recheck_at), deliver_at FROM recheck_outbox
        WHERE topic = $1 AND key = $2 AND id <> $2 AND NOT backfill
        ORDER BY recheck_at DESC LIMIT $3)";

pub(super) async fn find_messages(
    store: &PostgresOutboxStore,
    id_or_key: &MessageId,
) -> Result<Vec<Found>, DbError> {
    let search_text = id_or_key.as_str();
    let query = sqlx::query_as(FIND_IN_OUTBOX_SQL)
        .bind(store.topic.name.as_str())
        .bind(search_text)
        .bind(VERSIONS as i64);
    let mut messages = fetch_matches(store, query).await?;
    if let Some(table) = &store.table {
        let sql = table.build_find_query(&load_key_types(&store.pool, table).await?);
        let keys_of_id = table.extract_keys(&[search_text]).into_iter();
        // One query per key, because a key that is invalid for the column type fails its query.
        for key in std::iter::once(search_text).chain(keys_of_id.filter(|key| *key != search_text))
        {
            let query = sqlx::query_as(AssertSqlSafe(&*sql)).bind(key);
            let mut rows = match fetch_matches(store, query).await {
                Err(error) if is_caused_by_value(&error) => continue,
                result => result?,
            };
            rows.retain(|row| key == search_text || row.id == *id_or_key);
            rows.retain(|row| messages.iter().all(|message| message.id != row.id));
            messages.extend(rows);
        }
    }
    messages.sort_by_key(|message| (message.id != *id_or_key, Reverse(message.created)));
    messages.truncate(VERSIONS);
    Ok(messages)
}

async fn fetch_matches(
    store: &PostgresOutboxStore,
    query: QueryAs<'_, Postgres, FoundRow, PgArguments>,
) -> Result<Vec<Found>, DbError> {
    let operation = format!("find a message of topic {} by id or key", store.topic.name);
    let rows = async { query.fetch_all(&mut *store.begin_transaction().await?).await };
    let to_found = |(id, created, deliver_at): FoundRow| {
        Some(Found { id: id.parse().ok()?, created, deliver_at })
    };
    Ok(run_db_operation(operation, rows).await?.into_iter().filter_map(to_found).collect())
}
