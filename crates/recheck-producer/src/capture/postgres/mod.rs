//! Capture on PostgreSQL: stamp columns, triggers and an index on the business table.

mod table;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{ConfigError, settings::TopicSettings};
use recheck_sql::{
    DbError, DbErrorKind, classify_error, format_db_error, postgres::execute_ddl, run_db_operation,
};
use sqlx::{AssertSqlSafe, PgPool};

use self::table::Fingerprint;
pub(crate) use self::table::{BODY_SETTINGS, StampedTable};
use super::{CaptureError, CaptureInstaller, check_columns_exist, create_non_unique_key_error};

/// The application's statements queue behind a blocked `ALTER TABLE`, so each attempt is short.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_DDL_ATTEMPTS: u32 = 30;

#[derive(sqlx::FromRow)]
struct Column {
    name: String,
    type_name: String,
    generated: bool,
}

pub(crate) struct PostgresCaptureInstaller {
    pool: PgPool,
    topic: Arc<TopicSettings>,
    table: Option<StampedTable>,
}

#[async_trait]
impl CaptureInstaller for PostgresCaptureInstaller {
    async fn install_triggers(&self) -> Result<(), CaptureError> {
        if !(self.topic.ordered && self.topic.source.is_outbox()) {
            // Only setup disables ordering. A replica with an older configuration must not.
            let query =
                sqlx::query("UPDATE recheck_topics SET links_outbox = false WHERE topic = $1")
                    .bind(self.topic.name.as_str());
            let operation = format!("disable ordering of topic {}", self.topic.name);
            run_db_operation(operation, query.execute(&self.pool)).await?;
        }
        let Some(table) = &self.table else { return Ok(()) };
        if let Some(error) = self.validate_table(table).await? {
            return Err(error.into());
        }
        if !self.has_triggers(table).await? {
            if self.would_change_ids(table).await? {
                let problem = "changing key or version would resend the rows under new ids; \
                               give the topic a new name";
                return Err(self.topic.to_field_error("key", problem).into());
            }
            let operation =
                format!("add the columns and triggers to table {}", table.format_name());
            let result = self.execute_ddl_with_retry(&table.build_triggers_sql()).await;
            result.map_err(|source| DbError::new(operation, source))?;
        }
        if !self.has_index(table).await? {
            let operation = format!("build the index on table {}", table.format_name());
            self.create_index(table).await.map_err(|source| DbError::new(operation, source))?;
        }
        Ok(())
    }

    async fn generate_setup_sql(&self) -> Result<Vec<String>, CaptureError> {
        Ok(self.table.iter().map(StampedTable::build_setup_sql).collect())
    }

    async fn detect_drift(&self) -> Result<Option<ConfigError>, DbError> {
        let Some(table) = &self.table else { return Ok(None) };
        if let Some(error) = self.validate_table(table).await? {
            return Ok(Some(error));
        }
        let drift = match (self.has_triggers(table).await?, self.has_index(table).await?) {
            (true, true) => return Ok(None),
            (false, _) => "triggers are missing, disabled or installed for other settings",
            (true, false) => "index is missing",
        };
        let problem =
            format!("on table {}, Recheck's {drift}; run `recheck setup`", table.format_name());
        Ok(Some(self.topic.to_field_error("table", problem)))
    }

    async fn was_installed(&self) -> Result<bool, DbError> {
        let Some(table) = &self.table else { return Ok(true) };
        Ok(self.load_fingerprint(table).await? == Some(table.build_fingerprint()))
    }
}

impl PostgresCaptureInstaller {
    pub(crate) fn new(pool: PgPool, topic: Arc<TopicSettings>) -> Self {
        Self { pool, table: StampedTable::from_topic(&topic), topic }
    }

    async fn validate_table(&self, table: &StampedTable) -> Result<Option<ConfigError>, DbError> {
        let columns = load_columns(&self.pool, table).await?;
        let config = &table.config;
        let name = table.format_name();
        let column_names = columns.iter().map(|column| column.name.as_str());
        if let Err(error) = check_columns_exist(&self.topic, config, &name, column_names) {
            return Ok(Some(error));
        }
        for Column { name, .. } in columns.iter().filter(|column| column.generated) {
            let is_in_filter = config.filter.iter().any(|filter| {
                filter.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
            });
            let field_uses = [
                ("key", config.key.contains(name)),
                ("version", config.version.as_ref() == Some(name)),
                ("where", is_in_filter),
            ];
            if let Some((field, _)) = field_uses.into_iter().find(|(_, is_used)| *is_used) {
                return Ok(Some(self.topic.to_field_error(
                    field,
                    format!(
                        "column {name:?} is generated, which triggers cannot read; use another"
                    ),
                )));
            }
        }
        let sql = format!("SELECT FROM {name} r WHERE {} LIMIT 0", table.build_filter_predicate());
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        let operation = format!("validate the `where` predicate on table {name}");
        match run_db_operation(operation, query.execute(&self.pool)).await {
            Err(error) if error.is_unavailable() || config.filter.is_none() => return Err(error),
            Err(error) => {
                return Ok(Some(
                    self.topic.to_field_error("where", format_db_error(&error.source)),
                ));
            }
            Ok(_) => {}
        }
        let is_key_unique = self.is_key_unique(table).await?;
        Ok((!is_key_unique).then(|| create_non_unique_key_error(&self.topic, config, &name)))
    }

    /// Two rows with the same id would be deduplicated. A partitioned table's unique index must
    /// include the partition columns, so there the key only has to be a prefix of the index.
    async fn is_key_unique(&self, table: &StampedTable) -> Result<bool, DbError> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (
                SELECT FROM pg_index JOIN pg_class t ON t.oid = indrelid, LATERAL (
                    SELECT array_agg(coalesce(attname::text, '') ORDER BY place) AS names
                    FROM unnest(indkey) WITH ORDINALITY AS k (number, place)
                    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
                    WHERE place <= indnkeyatts) indexed
                WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid
                  AND indpred IS NULL AND names[1:cardinality($2::text[])] @> $2 AND (t.relkind = 'p' OR names <@ ($2 || $3::text)))",
        );
        let query =
            query.bind(table.format_name()).bind(&table.config.key).bind(&table.config.version);
        let operation = format!("read the unique indexes of table {}", table.format_name());
        run_db_operation(operation, query.fetch_one(&self.pool)).await
    }

    async fn has_triggers(&self, table: &StampedTable) -> Result<bool, DbError> {
        let query = sqlx::query_scalar(
            "SELECT count(*) = $3 FROM pg_trigger \
             WHERE tgrelid = to_regclass($1) AND tgenabled IN ('A', 'O') AND left(tgname, -1) = $2",
        );
        let query = query.bind(table.format_name()).bind(format!("~recheck_{}_", self.topic.name));
        let query = query.bind(4 + i64::from(table.config.filter.is_some()));
        let operation = format!("list the triggers of table {}", table.format_name());
        let are_enabled: bool = run_db_operation(operation, query.fetch_one(&self.pool)).await?;
        Ok(are_enabled && self.load_fingerprint(table).await? == Some(table.build_fingerprint()))
    }

    async fn load_fingerprint(&self, table: &StampedTable) -> Result<Option<Fingerprint>, DbError> {
        let query = sqlx::query_scalar("SELECT obj_description(to_regproc($1), 'pg_proc')");
        let operation = format!("read the trigger fingerprint of table {}", table.format_name());
        let comment: Option<String> = run_db_operation(
            operation,
            query.bind(table.format_object_name("keep")).fetch_one(&self.pool),
        )
        .await?;
        Ok(comment.and_then(|comment| serde_json::from_str(&comment).ok()))
    }

    /// A key column whose old name no longer exists was renamed, and produces the same ids.
    async fn would_change_ids(&self, table: &StampedTable) -> Result<bool, DbError> {
        let Some(old) = self.load_fingerprint(table).await? else { return Ok(false) };
        let new = &table.config;
        let columns = load_columns(&self.pool, table).await?;
        let has_column = |name: &str| columns.iter().any(|column| column.name == name);
        let is_replaced = |old: &String, new: &String| old != new && has_column(old);
        let has_changed = old.key.len() != new.key.len()
            || old.key.iter().zip(&new.key).any(|(old, new)| is_replaced(old, new))
            || match (&old.version, &new.version) {
                (Some(old), Some(new)) => is_replaced(old, new),
                (old, new) => old != new,
            };
        if !has_changed || !has_column(&format!("recheck_{}_xid", self.topic.name)) {
            return Ok(false);
        }
        let sql = format!("SELECT EXISTS (SELECT FROM {} r)", table.build_positions_query());
        let operation = format!("check table {} for stamped rows", table.format_name());
        run_db_operation(operation, sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&self.pool))
            .await
    }

    async fn has_index(&self, table: &StampedTable) -> Result<bool, DbError> {
        let operation = format!("read the indexes of table {}", table.format_name());
        let relations = run_db_operation(operation, self.list_unindexed_relations(table)).await?;
        Ok(relations.is_empty())
    }

    /// Lists the table and its partitions that lack a valid index, leaves first. Each row has the
    /// name, whether it is a leaf, and the invalid indexes left by an interrupted build.
    async fn list_unindexed_relations(
        &self,
        table: &StampedTable,
    ) -> Result<Vec<(String, bool, Vec<String>)>, sqlx::Error> {
        sqlx::query_as(
            "SELECT t.oid::regclass::text, t.relkind <> 'p',
                    array_remove(array_agg(indexrelid::regclass::text), NULL)
             FROM pg_class t
             LEFT JOIN pg_attribute ON attrelid = t.oid AND attname = $2
             LEFT JOIN pg_index ON indrelid = t.oid AND indkey[0] = attnum
             WHERE t.oid = to_regclass($1)
                OR t.oid IN (SELECT relid FROM pg_partition_tree(to_regclass($1)) WHERE isleaf)
             GROUP BY t.oid, t.relkind HAVING bool_or(indisvalid) IS NOT TRUE ORDER BY 2 DESC",
        )
        .bind(table.format_name())
        .bind(format!("recheck_{}_xid", self.topic.name))
        .fetch_all(&self.pool)
        .await
    }

    /// A partitioned table cannot be indexed concurrently, but adopts its partitions' indexes.
    async fn create_index(&self, table: &StampedTable) -> Result<(), sqlx::Error> {
        let execute_sql = |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool);
        for (relation, is_leaf, invalid_indexes) in self.list_unindexed_relations(table).await? {
            let definition = format!("ON {relation} {}", table.build_index_definition());
            if is_leaf {
                for index in invalid_indexes {
                    execute_sql(format!("DROP INDEX CONCURRENTLY {index}")).await?;
                }
                execute_sql(format!("CREATE INDEX CONCURRENTLY {definition}")).await?;
            } else {
                self.execute_ddl_with_retry(&format!("CREATE INDEX {definition}")).await?;
            }
        }
        Ok(())
    }

    async fn execute_ddl_with_retry(&self, sql: &str) -> Result<(), sqlx::Error> {
        let sql = format!("SET LOCAL lock_timeout = {};\n{sql}", LOCK_TIMEOUT.as_millis());
        for _ in 1..MAX_DDL_ATTEMPTS {
            match execute_ddl(&self.pool, sql.clone()).await {
                Err(error) if classify_error(&error) == DbErrorKind::LockTimeout => {
                    tokio::time::sleep(LOCK_TIMEOUT).await
                }
                result => return result,
            }
        }
        execute_ddl(&self.pool, sql).await
    }
}

/// Returns the SQL type of each key column. A missing column defaults to `text`: the query that
/// uses it then fails with an error that names the column.
pub(crate) async fn load_key_types(
    pool: &PgPool,
    table: &StampedTable,
) -> Result<Vec<String>, DbError> {
    let columns = load_columns(pool, table).await?;
    let get_type = |key: &String| {
        let column = columns.iter().find(|column| column.name == *key);
        column.map_or("text", |column| &column.type_name).to_owned()
    };
    Ok(table.config.key.iter().map(get_type).collect())
}

async fn load_columns(pool: &PgPool, table: &StampedTable) -> Result<Vec<Column>, DbError> {
    let query = sqlx::query_as(
        "SELECT attname::text AS name, format_type(atttypid, -1) AS type_name, \
                    attgenerated <> '' AS generated \
             FROM pg_attribute \
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
    );
    let operation = format!("read the columns of table {}", table.format_name());
    run_db_operation(operation, query.bind(table.format_name()).fetch_all(pool)).await
}
