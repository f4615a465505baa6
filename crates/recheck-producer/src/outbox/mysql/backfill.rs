//! Pages through every existing row, for a consumer that needs the messages from before it joined.
//!
//! The cursor of an outbox topic is the last id. The cursor of a table is a JSON array of the last
//! row's key and version.

use recheck_sql::{
    DbError, join_with_commas,
    mysql::{execute_sql, fetch_scalar, fetch_strings, format_hex_literal},
    run_db_operation,
};

use super::MySqlOutboxStore;
use crate::{
    capture::mysql::{CapturedTable, Column, load_table},
    outbox::{BackfillPage, OutboxError},
};

pub(super) async fn count_backfill_rows(store: &MySqlOutboxStore) -> Result<u64, DbError> {
    let rows = match load_table(&store.pool, &store.topic).await? {
        Some(table) => {
            format!("{} r WHERE {}", table.format_name(), table.build_filter_predicate())
        }
        None => format!("recheck_outbox WHERE {} AND deliver_at IS NULL", store.topic_predicate),
    };
    let operation = format!("count the backfill rows of topic {}", store.topic.name);
    let query = fetch_scalar(&store.pool, format!("SELECT count(*) FROM {rows}"));
    run_db_operation(operation, query).await.map(i64::unsigned_abs)
}

pub(super) async fn list_backfill_page(
    store: &MySqlOutboxStore,
    after: &str,
    limit: usize,
) -> Result<BackfillPage, OutboxError> {
    if let Some(table) = load_table(&store.pool, &store.topic).await? {
        return list_table_page(store, &table, after, limit).await;
    }
    let sql = format!(
        "SELECT id FROM recheck_outbox WHERE {} AND id > {} AND deliver_at IS NULL
         ORDER BY id LIMIT {limit}",
        store.topic_predicate,
        format_hex_literal(after)
    );
    let operation = format!("list a backfill page of topic {}", store.topic.name);
    let ids = run_db_operation(operation, fetch_strings(&store.pool, sql)).await?;
    Ok(BackfillPage {
        ids: ids.iter().filter_map(|id| id.parse().ok()).collect(),
        next_cursor: ids.last().filter(|_| ids.len() == limit).cloned(),
    })
}

async fn list_table_page(
    store: &MySqlOutboxStore,
    table: &CapturedTable,
    after: &str,
    limit: usize,
) -> Result<BackfillPage, OutboxError> {
    let table_name = table.format_name();
    let column_names = table.source.key.iter().chain(&table.source.version);
    let sort_columns: Vec<_> =
        column_names.map(|name| table.get_column(name).into_sort_column()).collect();
    let order_by = join_with_commas(sort_columns.iter().map(|column| column.format_reference("r")));
    let sort_values = sort_columns.iter().map(|column| column.build_text_expression("r"));
    let cursor_expression = format!("json_array({})", join_with_commas(sort_values));
    let is_after_start = build_keyset_predicate(&sort_columns, after).unwrap_or("true".to_owned());
    let remaining_rows = format!(
        "FROM {table_name} r WHERE {is_after_start} AND {}",
        table.build_filter_predicate()
    );

    let last_row_sql = format!(
        "SELECT {cursor_expression} {remaining_rows} ORDER BY {order_by} LIMIT 1 OFFSET {}",
        limit - 1
    );
    let operation = format!("find the end of a backfill page in table {table_name}");
    let next_cursor =
        run_db_operation(operation, fetch_strings(&store.pool, last_row_sql)).await?.pop();
    let is_after_end = match &next_cursor {
        Some(cursor) => build_keyset_predicate(&sort_columns, cursor)
            .ok_or_else(|| OutboxError::NullBackfillKey { table_name: table_name.clone() })?,
        None => "false".to_owned(),
    };

    let page_rows = format!("{remaining_rows} AND NOT ({is_after_end})");
    let operation = format!("copy a backfill page of table {table_name} to the outbox");
    let copy = copy_rows_to_outbox(store, table, &page_rows, &cursor_expression);
    let ids = run_db_operation(operation, copy).await?;
    Ok(BackfillPage { ids: ids.iter().filter_map(|id| id.parse().ok()).collect(), next_cursor })
}

/// Copies the rows that the `FROM` and `WHERE` clauses `page_rows` select. The copy and the listing
/// cannot share a snapshot, so it returns the ids of the rows that have a message after the copy.
async fn copy_rows_to_outbox(
    store: &MySqlOutboxStore,
    table: &CapturedTable,
    page_rows: &str,
    cursor_expression: &str,
) -> sqlx::Result<Vec<String>> {
    let id = table.build_id_expression("r");
    let key = table.build_key_expression("r");
    let build_page_relation = |body: &str| {
        format!(
            "(SELECT {id} AS recheck_id, {key} AS recheck_key, {body} AS recheck_body,
                     NULL AS recheck_problem, sha2({cursor_expression}, 224) AS row_hash
              {page_rows}) page"
        )
    };
    let insert_sql = format!(
        "INSERT INTO recheck_outbox (topic, id, `key`, payload, fault, recheck_stamp)
         SELECT {}, 0 FROM {}
         ON DUPLICATE KEY UPDATE recheck_outbox.topic = recheck_outbox.topic",
        table.build_outbox_values("row_hash"),
        build_page_relation(&table.build_body_expression("r"))
    );
    execute_sql(&store.pool, insert_sql).await?;
    let select_sql = format!(
        "SELECT id FROM {} STRAIGHT_JOIN recheck_outbox ON {} AND id =
             if(length(recheck_id) BETWEEN 1 AND 255, recheck_id, concat('unreadable:', row_hash))",
        build_page_relation("NULL"),
        store.topic_predicate
    );
    fetch_strings(&store.pool, select_sql).await
}

/// Builds the predicate for the rows after `cursor`, expanded so that it can use an index. Returns
/// `None` if `cursor` is not an array of valid values of `sort_columns`.
fn build_keyset_predicate(sort_columns: &[Column], cursor: &str) -> Option<String> {
    let values: Vec<String> = serde_json::from_str(cursor).ok()?;
    sort_columns.iter().zip(&values).rev().try_fold(
        "false".to_owned(),
        |tiebreak, (column, value)| {
            let literal = column.format_value_literal(value)?;
            let column = column.format_reference("r");
            Some(format!("({column} > {literal} OR ({column} = {literal} AND {tiebreak}))"))
        },
    )
}

#[cfg(test)]
mod golden_tests {
    use super::*;

    #[test]
    fn stored_backfill_cursor_becomes_a_keyset_predicate() {
        let columns =
            [Column::new("tenant".to_owned(), "varchar"), Column::new("id".to_owned(), "bigint")];
        assert_eq!(
            build_keyset_predicate(&columns, r#"["acme", "7"]"#).unwrap(),
            "(r.`tenant` > 'acme' OR (r.`tenant` = 'acme' AND (r.`id` > 7 OR (r.`id` = 7 AND false))))"
        );
        assert_eq!(build_keyset_predicate(&columns, ""), None);
    }
}
