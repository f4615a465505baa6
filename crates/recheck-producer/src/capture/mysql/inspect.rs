//! Reads a business table's definition from `information_schema`, and validates it for capture.

use recheck_core::settings::TopicSettings;
use recheck_sql::{
    DbError, format_db_error,
    mysql::{LossyText, execute_sql, fetch_rows, fetch_strings, format_in_list, tokenize_sql},
    run_db_operation,
};
use sqlx::MySqlPool;

use super::{
    column::{Column, format_string_literal, quote_identifier},
    table::CapturedTable,
};
use crate::capture::{CaptureError, check_columns_exist, create_non_unique_key_error};

/// The location of a topic's table, which is `recheck_outbox` for an outbox topic.
pub(super) struct TableLocation<'a> {
    /// A SQL expression for the schema name.
    pub(super) schema_expression: String,
    pub(super) table_name: &'a str,
}

impl<'a> TableLocation<'a> {
    pub(super) fn from_topic(topic: &'a TopicSettings) -> Self {
        let name = topic.source.as_table().map_or("recheck_outbox", |table| &table.name);
        match name.split_once('.') {
            Some((schema, table_name)) => {
                Self { schema_expression: format_string_literal(schema), table_name }
            }
            None => Self { schema_expression: "database()".to_owned(), table_name: name },
        }
    }

    /// Builds the predicate that selects this table in an `information_schema` view.
    fn build_predicate(&self) -> String {
        let table_name = format_string_literal(self.table_name);
        format!("table_schema = {} AND table_name = {table_name}", self.schema_expression)
    }
}

/// Returns the table of `topic` with its current columns, or `None` for an outbox topic.
pub(crate) async fn load_table(
    pool: &MySqlPool,
    topic: &TopicSettings,
) -> Result<Option<CapturedTable>, DbError> {
    let Some(source) = topic.source.as_table() else { return Ok(None) };
    let mut table =
        CapturedTable { source: source.clone(), topic: topic.name.clone(), columns: Vec::new() };
    let operation = format!("read the columns of table {}", table.format_name());
    let sql = format!(
        "SELECT column_name, data_type FROM information_schema.columns
         WHERE {} ORDER BY ordinal_position",
        TableLocation::from_topic(topic).build_predicate()
    );
    let columns: Vec<(LossyText, LossyText)> =
        run_db_operation(operation.clone(), fetch_rows(pool, sql)).await?;
    // MariaDB stores JSON as `longtext` with a CHECK constraint. An account that can only read the
    // table sees that constraint nowhere but in `SHOW CREATE TABLE`.
    let mut definition = String::new();
    if columns.iter().any(|(_, LossyText(data_type))| data_type == "longtext") {
        let query = fetch_rows(pool, format!("SHOW CREATE TABLE {}", table.format_name()));
        for (LossyText(_), LossyText(sql)) in run_db_operation(operation, query).await? {
            definition += &sql.replace('"', "`");
        }
    }
    for (LossyText(name), LossyText(data_type)) in columns {
        let is_json =
            definition.contains(&format!("CHECK (json_valid({}))", quote_identifier(&name)));
        table.columns.push(Column::new(name, if is_json { "json" } else { &data_type }));
    }
    Ok(Some(table))
}

/// Checks the columns, the storage engine, the filter and the unique key of `table`.
pub(super) async fn validate_table(
    pool: &MySqlPool,
    topic: &TopicSettings,
    table: &CapturedTable,
) -> Result<(), CaptureError> {
    let name = table.format_name();
    let column_names = table.columns.iter().map(|column| column.name.as_str());
    check_columns_exist(topic, &table.source, &name, column_names)?;

    let table_predicate = TableLocation::from_topic(topic).build_predicate();
    let sql = format!(
        "SELECT coalesce(engine, 'a view') FROM information_schema.tables WHERE {table_predicate}"
    );
    let operation = format!("read the storage engine of table {name}");
    if run_db_operation(operation, fetch_strings(pool, sql)).await? != ["InnoDB"] {
        let problem = format!("{name} is not an InnoDB table, so its writes cannot be rolled back");
        return Err(topic.to_field_error("table", problem).into());
    }
    validate_filter(pool, topic, table).await?;
    if !is_key_unique(pool, table, &table_predicate).await? {
        return Err(create_non_unique_key_error(topic, &table.source, &name).into());
    }
    Ok(())
}

async fn validate_filter(
    pool: &MySqlPool,
    topic: &TopicSettings,
    table: &CapturedTable,
) -> Result<(), CaptureError> {
    let name = table.format_name();
    let filter = table.build_filter_predicate();
    if tokenize_sql(&filter).any(|token| token.eq_ignore_ascii_case("select")) {
        let problem = "the predicate may use the row's own columns, and no subquery";
        return Err(topic.to_field_error("where", problem).into());
    }
    let sql = format!("SELECT 1 FROM {name} recheck_row WHERE {filter} LIMIT 0");
    let operation = format!("validate the `where` predicate on table {name}");
    match run_db_operation(operation, execute_sql(pool, sql)).await {
        Ok(_) => Ok(()),
        Err(error) if error.is_unavailable() || table.source.filter.is_none() => Err(error.into()),
        Err(error) => Err(topic.to_field_error("where", format_db_error(&error.source)).into()),
    }
}

/// A partitioned table's unique index must include the partition columns, so there the key only has
/// to be a prefix of the index.
async fn is_key_unique(
    pool: &MySqlPool,
    table: &CapturedTable,
    table_predicate: &str,
) -> Result<bool, DbError> {
    let key_columns = format_in_list(&table.source.key);
    let version_column = format_in_list(table.source.version.as_slice());
    let key_count = table.source.key.len();
    let sql = format!(
        "SELECT index_name FROM information_schema.statistics
         WHERE {table_predicate} AND non_unique = 0 GROUP BY index_name
         HAVING sum(CAST(column_name AS BINARY) IN ({key_columns}) AND seq_in_index <= {key_count})
                = {key_count}
            AND (count(*) = {key_count}
                    + sum(coalesce(CAST(column_name AS BINARY) IN ({version_column}), 0))
                 OR EXISTS (SELECT 1 FROM information_schema.partitions
                            WHERE {table_predicate} AND partition_name IS NOT NULL))"
    );
    let operation = format!("read the unique indexes of table {}", table.format_name());
    Ok(!run_db_operation(operation, fetch_strings(pool, sql)).await?.is_empty())
}
