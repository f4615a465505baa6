//! Capture on MySQL and MariaDB: triggers insert each message into the outbox.
//!
//! Messages are never read from the business table. Cascading deletes and `TRUNCATE` fire no
//! trigger on these servers, so they would lose messages. Stamping the business row would also fire
//! the application's `ON UPDATE` columns and triggers.

mod column;
mod inspect;
mod table;
mod trigger;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{ConfigError, settings::TopicSettings};
use recheck_sql::{
    DbError, classify_error,
    mysql::{LossyText, SETUP_LOCK_NAME, execute_sql, fetch_rows, fetch_strings},
    run_db_operation,
};
use sqlx::{MySqlConnection, MySqlPool};

pub(crate) use self::{column::Column, inspect::load_table, table::CapturedTable};
use self::{
    column::quote_identifier,
    inspect::{TableLocation, validate_table},
    trigger::{
        ExpectedTrigger, build_link_trigger, build_name_prefix, build_table_triggers,
        is_topic_trigger,
    },
};
use super::{CaptureError, CaptureInstaller};

/// The application's statements queue behind a blocked `CREATE TRIGGER`, so each attempt waits only
/// one second for its lock.
const MAX_DDL_ATTEMPTS: u32 = 15;
const DDL_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InstalledTrigger {
    schema: String,
    name: String,
    /// False after `RENAME TABLE`, which moves a table's triggers with it.
    is_on_expected_table: bool,
}

impl InstalledTrigger {
    fn is_equivalent_to(&self, expected: &ExpectedTrigger) -> bool {
        self.is_on_expected_table && self.name == expected.name
    }

    fn build_drop_sql(&self) -> String {
        let schema = quote_identifier(&self.schema);
        format!("DROP TRIGGER IF EXISTS {schema}.{}", quote_identifier(&self.name))
    }
}

pub(crate) struct MySqlCaptureInstaller {
    pool: MySqlPool,
    topic: Arc<TopicSettings>,
}

impl MySqlCaptureInstaller {
    pub(crate) fn new(pool: MySqlPool, topic: Arc<TopicSettings>) -> Self {
        Self { pool, topic }
    }

    /// The link trigger comes first, so that an ordered table never produces an unlinked message.
    async fn build_expected_triggers(&self) -> Result<Vec<ExpectedTrigger>, CaptureError> {
        let mut triggers =
            Vec::from_iter(self.topic.ordered.then(|| build_link_trigger(&self.topic)));
        let Some(table) = load_table(&self.pool, &self.topic).await? else { return Ok(triggers) };
        validate_table(&self.pool, &self.topic, &table).await?;
        // A trigger resolves unqualified names in the schema of its table.
        let outbox_schema_prefix = if table.source.name.contains('.') {
            let query = fetch_strings(&self.pool, "SELECT database()");
            let database = run_db_operation("read the database name", query).await?.concat();
            quote_identifier(&database) + "."
        } else {
            String::new()
        };
        triggers.extend(build_table_triggers(&self.topic, &table, &outbox_schema_prefix));
        Ok(triggers)
    }

    async fn list_installed_triggers(&self) -> Result<BTreeSet<InstalledTrigger>, DbError> {
        let location = TableLocation::from_topic(&self.topic);
        let sql = format!(
            "CALL recheck_triggers(database()); CALL recheck_triggers({})",
            location.schema_expression
        );
        let operation = format!("list the triggers of topic {}", self.topic.name);
        let rows = run_db_operation(operation, fetch_rows(&self.pool, sql)).await?;
        let triggers =
            rows.into_iter().map(|(LossyText(schema), LossyText(name), LossyText(table))| {
                let is_on_expected_table = [location.table_name, "recheck_outbox"]
                    .iter()
                    .any(|expected| table.eq_ignore_ascii_case(expected));
                InstalledTrigger { schema, name, is_on_expected_table }
            });
        Ok(triggers.filter(|trigger| is_topic_trigger(&self.topic, &trigger.name)).collect())
    }

    /// The lock belongs to the session, so the connection is detached from the pool. Dropping it
    /// releases the lock.
    async fn acquire_setup_lock(&self) -> Result<MySqlConnection, DbError> {
        let connection = run_db_operation("connect to the database", self.pool.acquire()).await?;
        let mut connection = connection.detach();
        let sql = format!(
            "SET lock_wait_timeout = 1, wait_timeout = 60; DO get_lock({SETUP_LOCK_NAME}, 15)"
        );
        run_db_operation("acquire the setup lock", execute_sql(&mut connection, sql)).await?;
        Ok(connection)
    }
}

#[async_trait]
impl CaptureInstaller for MySqlCaptureInstaller {
    async fn install_triggers(&self) -> Result<(), CaptureError> {
        let mut connection = self.acquire_setup_lock().await?;
        let expected = self.build_expected_triggers().await?;
        let installed = self.list_installed_triggers().await?;
        for sql in plan_trigger_changes(&expected, &installed) {
            execute_ddl_with_retry(&mut connection, &sql).await.map_err(|source| {
                DbError::new(format!("update the triggers of topic {}", self.topic.name), source)
            })?;
        }
        Ok(())
    }

    async fn generate_setup_sql(&self) -> Result<Vec<String>, CaptureError> {
        let triggers = self.build_expected_triggers().await?;
        // The server parses a trigger in the character set of the session that creates it.
        let set_names = triggers.first().map(|_| "SET NAMES utf8mb4".to_owned());
        Ok(set_names
            .into_iter()
            .chain(triggers.into_iter().map(|trigger| trigger.create_sql))
            .collect())
    }

    async fn detect_drift(&self) -> Result<Option<ConfigError>, DbError> {
        let expected = match self.build_expected_triggers().await {
            Ok(expected) => expected,
            Err(CaptureError::InvalidTable(error)) => return Ok(Some(error)),
            Err(CaptureError::Database(error)) => return Err(error),
        };
        let installed = self.list_installed_triggers().await?;
        if installed.len() == expected.len()
            && expected.iter().all(|trigger| is_installed(trigger, &installed))
        {
            return Ok(None);
        }
        let problem = format!(
            "on table {}, Recheck's triggers are missing, or were installed for other settings or \
             types; run `recheck setup`",
            quote_identifier(TableLocation::from_topic(&self.topic).table_name)
        );
        let field = if self.topic.source.is_outbox() { "ordered" } else { "table" };
        Ok(Some(self.topic.to_field_error(field, problem)))
    }

    async fn was_installed(&self) -> Result<bool, DbError> {
        if self.topic.source.is_outbox() && !self.topic.ordered {
            return Ok(true);
        }
        let name_prefix = build_name_prefix(&self.topic);
        let installed = self.list_installed_triggers().await?;
        Ok(installed
            .iter()
            .any(|trigger| trigger.is_on_expected_table && trigger.name.starts_with(&name_prefix)))
    }
}

fn is_installed(expected: &ExpectedTrigger, installed: &BTreeSet<InstalledTrigger>) -> bool {
    installed.iter().any(|trigger| trigger.is_equivalent_to(expected))
}

/// Returns the DDL that turns `installed` into `expected`. Obsolete triggers are dropped last, so
/// that capture is never interrupted, unless a new trigger needs their name.
fn plan_trigger_changes(
    expected: &[ExpectedTrigger],
    installed: &BTreeSet<InstalledTrigger>,
) -> Vec<String> {
    let missing = expected.iter().filter(|trigger| !is_installed(trigger, installed));
    let (name_conflicts, obsolete): (Vec<_>, Vec<_>) = installed
        .iter()
        .filter(|old| !expected.iter().any(|new| old.is_equivalent_to(new)))
        .partition(|old| expected.iter().any(|new| new.name == old.name));
    name_conflicts
        .into_iter()
        .map(InstalledTrigger::build_drop_sql)
        .chain(missing.map(|trigger| trigger.create_sql.clone()))
        .chain(obsolete.into_iter().map(InstalledTrigger::build_drop_sql))
        .collect()
}

async fn execute_ddl_with_retry(connection: &mut MySqlConnection, sql: &str) -> sqlx::Result<u64> {
    for _ in 1..MAX_DDL_ATTEMPTS {
        match execute_sql(&mut *connection, sql).await {
            Err(error) if classify_error(&error).is_contention() => {
                tokio::time::sleep(DDL_RETRY_DELAY).await;
            }
            result => return result,
        }
    }
    execute_sql(connection, sql).await
}
