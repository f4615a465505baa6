//! Selects the ledger implementation from the configuration.

use std::{path::PathBuf, sync::Arc};

use recheck_core::{ConfigError, settings::Settings};
use recheck_runtime::StartError;
use recheck_sql::{DatabaseDiagnostics, Pool};
use secrecy::ExposeSecret;

use super::{
    CONFIG_KEY, Ledger,
    sql::{POSTGRES_SCHEMA, SqlLedger},
};

const POSTGRES_POOL_SIZE: u32 = 8;

enum LedgerLocation {
    /// At the URL in `callback.ledger`.
    Postgres,
    Sqlite(PathBuf),
}

fn resolve_location(settings: &Settings) -> Result<LedgerLocation, ConfigError> {
    let directory = &settings.base_directory;
    if !settings.callback.ledger.is_set() {
        let file_name = format!("{}-ledger.db", settings.broker.namespace);
        return Ok(LedgerLocation::Sqlite(directory.join(file_name)));
    }
    let url = settings.callback.ledger.resolve_one()?;
    Ok(match url.expose_secret().strip_prefix("sqlite:") {
        Some(path) => {
            LedgerLocation::Sqlite(directory.join(path.strip_prefix("//").unwrap_or(path)))
        }
        None => LedgerLocation::Postgres,
    })
}

/// Opens the configured ledger. It connects on first use.
pub(crate) fn open_ledger(settings: &Settings) -> Result<Arc<dyn Ledger>, ConfigError> {
    let configured_pairs = settings.pairs.keys().cloned().collect();
    Ok(Arc::new(match resolve_location(settings)? {
        LedgerLocation::Postgres => {
            let url = &settings.callback.ledger;
            let pool = recheck_sql::postgres::create_pool(url, POSTGRES_POOL_SIZE)?;
            SqlLedger::from_postgres_pool(pool, configured_pairs)
        }
        LedgerLocation::Sqlite(path) => SqlLedger::open_sqlite_file(&path, configured_pairs)?,
    }))
}

/// Returns the SQL that creates a PostgreSQL ledger, for users who run their own migrations.
pub fn generate_setup_sql() -> String {
    POSTGRES_SCHEMA.to_sql()
}

/// Creates or upgrades the tables of a PostgreSQL ledger. It does nothing for a SQLite ledger,
/// which the callback service creates when it starts.
pub async fn migrate_ledger(settings: &Settings) -> Result<(), StartError> {
    match resolve_location(settings)? {
        LedgerLocation::Postgres => open_ledger(settings)?.migrate_schema().await,
        LedgerLocation::Sqlite(_) => Ok(()),
    }
}

/// Inspects a PostgreSQL ledger without changing it. Returns `None` for a SQLite ledger, which
/// only the callback service may open.
pub async fn diagnose_ledger(
    settings: &Settings,
) -> Result<Option<DatabaseDiagnostics>, StartError> {
    match resolve_location(settings)? {
        LedgerLocation::Postgres => {
            let pool = recheck_sql::postgres::create_pool(&settings.callback.ledger, 1)?;
            let pool = Pool::Postgres(pool);
            DatabaseDiagnostics::collect(&pool, &POSTGRES_SCHEMA, CONFIG_KEY).await.map(Some)
        }
        LedgerLocation::Sqlite(_) => Ok(None),
    }
}
