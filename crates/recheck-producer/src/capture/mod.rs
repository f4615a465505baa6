//! Installs the triggers that turn a table's rows into messages, and detects when they drift from
//! the configuration.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;

use async_trait::async_trait;
use recheck_core::{
    ConfigError,
    settings::{TableSource, TopicSettings},
};
use recheck_runtime::StartError;
use recheck_sql::DbError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaptureError {
    /// The table cannot be captured with the topic's configuration.
    #[error(transparent)]
    InvalidTable(#[from] ConfigError),
    #[error(transparent)]
    Database(#[from] DbError),
}

impl CaptureError {
    /// `config_key` is the key of the database URL, such as `producers.shop.database`.
    pub(crate) fn into_start_error(self, config_key: &str) -> StartError {
        match self {
            Self::InvalidTable(error) => error.into(),
            Self::Database(error) => error.into_start_error(config_key),
        }
    }
}

/// Manages the database objects that capture one topic's messages.
#[async_trait]
pub(crate) trait CaptureInstaller: Send + Sync {
    /// Creates the missing objects, without rewriting the table or blocking its writers for long.
    async fn install_triggers(&self) -> Result<(), CaptureError>;

    /// Returns the equivalent statements, for users who manage their own migrations.
    async fn generate_setup_sql(&self) -> Result<Vec<String>, CaptureError>;

    /// Describes how the table or its triggers differ from the configuration.
    async fn detect_drift(&self) -> Result<Option<ConfigError>, DbError>;

    /// Whether triggers were installed for this configuration, even if they have since drifted.
    async fn was_installed(&self) -> Result<bool, DbError>;
}

/// Checks that every column that `table` configures is among `column_names`, which is empty if the
/// table does not exist.
fn check_columns_exist<'a>(
    topic: &TopicSettings,
    table: &TableSource,
    quoted_table_name: &str,
    column_names: impl Iterator<Item = &'a str>,
) -> Result<(), ConfigError> {
    let column_names: Vec<_> = column_names.filter(|name| !name.starts_with("recheck_")).collect();
    if column_names.is_empty() {
        let problem = format!(
            "the database has no table {quoted_table_name}; create it, or correct the name"
        );
        return Err(topic.to_field_error("table", problem));
    }
    for (field, columns) in [
        ("key", &table.key[..]),
        ("version", table.version.as_slice()),
        ("columns", &table.columns),
    ] {
        if let Some(column) = columns.iter().find(|name| !column_names.contains(&name.as_str())) {
            let problem = format!(
                "table {quoted_table_name} has no column {column:?}; choose from {}",
                column_names.join(", ")
            );
            return Err(topic.to_field_error(field, problem));
        }
    }
    Ok(())
}

fn create_non_unique_key_error(
    topic: &TopicSettings,
    table: &TableSource,
    quoted_table_name: &str,
) -> ConfigError {
    let key = table.key.join(", ");
    let problem = format!("no unique index of {quoted_table_name} covers {key:?}; create one");
    topic.to_field_error("key", problem)
}
