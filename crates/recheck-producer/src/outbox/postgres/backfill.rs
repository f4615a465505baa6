//! Pages through every existing row, for a consumer that needs the messages from before it joined.

use recheck_sql::{DbError, run_db_operation};
use sqlx::AssertSqlSafe;

use super::PostgresOutboxStore;
use crate::{capture::postgres::load_key_types, outbox::BackfillPage};

/// Selects each row's message id and pagination key, which are the same in the outbox.
const OUTBOX_PAGE_SQL: &str = "
    SELECT id, id FROM recheck_outbox
    WHERE topic = $1 AND id > $2 AND deliver_at IS NULL ORDER BY id LIMIT $3";

pub(super) async fn count_backfill_rows(store: &PostgresOutboxStore) -> Result<u64, DbError> {
    let topic = &store.topic.name;
    let rows = match &store.table {
        Some(table) => {
            format!("{} r WHERE {}", table.format_name(), table.build_filter_predicate())
        }
        None => format!("recheck_outbox WHERE topic = '{topic}' AND deliver_at IS NULL"),
    };
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}")));
    let operation = format!("count the backfill rows of topic {topic}");
    run_db_operation(operation, query.fetch_one(&store.pool)).await.map(i64::unsigned_abs)
}

pub(super) async fn list_backfill_page(
    store: &PostgresOutboxStore,
    after: &str,
    limit: usize,
) -> Result<BackfillPage, DbError> {
    let topic = &store.topic.name;
    let sql = match &store.table {
        Some(table) => {
            table.build_backfill_query(&load_key_types(&store.pool, table).await?, after.is_empty())
        }
        None => OUTBOX_PAGE_SQL.to_owned(),
    };
    let query = sqlx::query_as(AssertSqlSafe(sql))
        .bind(topic.as_str())
        .bind(parse_cursor(after))
        .bind(limit as i64);
    let operation = format!("list a backfill page of topic {topic}");
    let rows: Vec<(String, String)> = run_db_operation(operation, async {
        let mut transaction = store.begin_transaction().await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    })
    .await?;
    Ok(BackfillPage {
        ids: rows.iter().filter_map(|(id, _)| id.parse().ok()).collect(),
        next_cursor: rows.last().filter(|_| rows.len() >= limit).map(|(_, key)| format_cursor(key)),
    })
}

/// The prefix is needed because `last_key` may be empty, and an empty cursor is the first page.
fn format_cursor(last_key: &str) -> String {
    format!(">{last_key}")
}

fn parse_cursor(cursor: &str) -> &str {
    cursor.strip_prefix('>').unwrap_or_default()
}

#[cfg(test)]
mod golden_tests {
    use super::*;

    #[test]
    fn stored_backfill_cursor_round_trips() {
        for (cursor, last_key) in [(">acme:7", "acme:7"), (">", ""), (">>", ">")] {
            assert_eq!(parse_cursor(cursor), last_key);
            assert_eq!(format_cursor(last_key), cursor);
        }
    }
}
