//! The read-only database checks of `recheck doctor`.

use chrono::{DateTime, TimeDelta, Utc};
use recheck_runtime::StartError;

use crate::{Pool, Schema, run_db_operation};

const READ_ONLY_FINDING: &str = "it is a standby, or read-only; point the URL at the primary";

/// The state of a database that holds one of Recheck's stores.
#[derive(Debug)]
pub struct DatabaseDiagnostics {
    /// The server's product name and version, such as "PostgreSQL 18.1".
    pub server_version: String,
    /// The server's time minus this host's time.
    pub clock_offset: TimeDelta,
    /// Whether the store's tables exist and have this release's version.
    pub is_schema_current: bool,
    /// The server settings that would violate a guarantee, each with its fix.
    pub findings: Vec<&'static str>,
}

/// The result of a driver's diagnostic queries.
pub(crate) struct ServerStatus {
    pub(crate) schema_version: usize,
    pub(crate) server_version: String,
    pub(crate) server_time: DateTime<Utc>,
    pub(crate) is_read_only: bool,
    /// Names the settings to change, if commits are not durable.
    pub(crate) durability_finding: Option<&'static str>,
}

impl DatabaseDiagnostics {
    /// Inspects the database that `config_key` configures, without changing it.
    pub async fn collect(
        pool: &Pool,
        schema: &Schema,
        config_key: &str,
    ) -> Result<Self, StartError> {
        let query = run_db_operation("query the server version and settings", async {
            match pool {
                #[cfg(feature = "postgres")]
                Pool::Postgres(pool) => crate::postgres::fetch_server_status(pool, schema).await,
                #[cfg(feature = "mysql")]
                Pool::MySql(pool) => crate::mysql::fetch_server_status(pool, schema).await,
            }
        });
        let status = query.await.map_err(|error| error.into_start_error(config_key))?;
        schema.check_schema_version(status.schema_version, config_key)?;
        let read_only_finding = status.is_read_only.then_some(READ_ONLY_FINDING);
        Ok(Self {
            server_version: status.server_version,
            clock_offset: status.server_time - Utc::now(),
            is_schema_current: status.schema_version == schema.migrations.len(),
            findings: read_only_finding.into_iter().chain(status.durability_finding).collect(),
        })
    }
}
