//! Loads messages by id.

use std::sync::{MutexGuard, PoisonError};

use recheck_core::{MessageId, limits::BODY_BYTES};
use recheck_runtime::Bisection;
use recheck_sql::{CachedTransaction, DbError, ReuseDeadline, run_db_operation};
use sqlx::SqlStr;

use super::{PostgresOutboxStore, into_shared_sql, is_caused_by_value};
use crate::{
    capture::postgres::load_key_types,
    outbox::row::{LOAD_BUDGET_BYTES, MessageRow},
    source::Loaded,
};

#[derive(sqlx::FromRow)]
struct LoadedRow {
    #[sqlx(flatten)]
    message: MessageRow,
    is_in_outbox: bool,
}

/// One id that is invalid for the key's type, or one row that cannot be rendered as JSON, fails the
/// whole query. The batch is then bisected to isolate that id.
pub(super) async fn load_messages(
    store: &PostgresOutboxStore,
    ids: &[MessageId],
) -> Result<Vec<Loaded>, DbError> {
    match fetch_messages(store, ids).await {
        // The key's type may have changed since the query was built.
        Err(error) if !error.is_unavailable() => *lock_load_sql(store) = None,
        result => return result,
    }
    let mut messages = Vec::new();
    let mut bisection = Bisection::new(ids);
    while let Some(chunk) = bisection.next() {
        match (fetch_messages(store, chunk).await, chunk) {
            (Ok(chunk_messages), _) => messages.extend(chunk_messages),
            (Err(error), _) if !is_caused_by_value(&error) => return Err(error),
            (Err(error), [id]) => {
                messages.push(Loaded::Unpublishable(id.clone(), error.to_string()))
            }
            (Err(_), _) => bisection.split_chunk(chunk),
        }
        if sum_body_sizes(&messages) > LOAD_BUDGET_BYTES {
            messages.extend(bisection.flatten().cloned().map(Loaded::Deferred));
            break;
        }
    }
    Ok(messages)
}

fn sum_body_sizes(messages: &[Loaded]) -> usize {
    let get_body_size = |loaded: &Loaded| match loaded {
        Loaded::Message(message) => message.body.len(),
        Loaded::Unpublishable(..) | Loaded::Deferred(_) => 0,
    };
    messages.iter().map(get_body_size).sum()
}

async fn fetch_messages(
    store: &PostgresOutboxStore,
    ids: &[MessageId],
) -> Result<Vec<Loaded>, DbError> {
    let topic = &store.topic.name;
    let ids: Vec<&str> = ids.iter().map(MessageId::as_str).collect();
    let mut query = sqlx::query_as(get_load_sql(store).await?).bind(topic.as_str()).bind(&ids);
    if let Some(table) = &store.table {
        query = query.bind(table.extract_keys(&ids));
    }
    let operation = format!("load messages of topic {topic} from the source");
    let mut rows: Vec<LoadedRow> = run_db_operation(operation, async {
        // Under READ COMMITTED, each statement of a reused transaction takes a new snapshot.
        let CachedTransaction { mut transaction, deadline } =
            match store.read_transactions.take_transaction() {
                Some(cached) => cached,
                None => CachedTransaction {
                    transaction: store.begin_transaction().await?,
                    deadline: ReuseDeadline::from_now(),
                },
            };
        let rows = query.fetch_all(&mut *transaction).await?;
        store.read_transactions.cache_transaction(transaction, deadline);
        Ok(rows)
    })
    .await?;
    // If a table row also has a copy in the outbox, the copy sorts last and takes precedence.
    rows.sort_by_key(|row| row.is_in_outbox);
    Ok(rows.into_iter().filter_map(|row| row.message.into_loaded()).collect())
}

async fn get_load_sql(store: &PostgresOutboxStore) -> Result<SqlStr, DbError> {
    if let Some(sql) = lock_load_sql(store).clone() {
        return Ok(sql);
    }
    let table_union = match &store.table {
        Some(table) => {
            format!(
                "UNION ALL {}",
                table.build_load_query(&load_key_types(&store.pool, table).await?)
            )
        }
        None => String::new(),
    };
    let sql = into_shared_sql(build_load_sql(&table_union, store.topic.ordered));
    *lock_load_sql(store) = Some(sql.clone());
    Ok(sql)
}

fn build_load_sql(table_union: &str, is_ordered: bool) -> String {
    // A link's time is always later than its predecessor's commit. A row's own time may not be.
    let (link_columns, link_join) = if is_ordered {
        (
            "coalesce(l.at, found.at) AS created_at, l.after AS predecessor_id",
            "LEFT JOIN LATERAL (
                SELECT at, after FROM recheck_links WHERE topic = $1 AND id = found.id LIMIT 1) l ON true",
        )
    } else {
        ("at AS created_at, NULL::text AS predecessor_id", "")
    };
    format!(
        "SELECT id, {link_columns}, key, headers, fault AS publish_error, expires_at, is_in_outbox,
                octet_length(body) AS body_size,
                CASE WHEN octet_length(body) <= {BODY_BYTES}
                      AND sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING)
                          - octet_length(body) < {LOAD_BUDGET_BYTES}
                     THEN body END AS body
         FROM (SELECT id, coalesce(due_at, recheck_at) AS at, key, headers, fault,
                      expires_at, true AS is_in_outbox, payload AS body
               FROM recheck_outbox WHERE topic = $1 AND id = ANY($2) AND deliver_at IS NULL
               {table_union} OFFSET 0) found {link_join}"
    )
}

fn lock_load_sql(store: &PostgresOutboxStore) -> MutexGuard<'_, Option<SqlStr>> {
    store.cached_load_sql.lock().unwrap_or_else(PoisonError::into_inner)
}
