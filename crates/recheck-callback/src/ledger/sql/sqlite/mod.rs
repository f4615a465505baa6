//! The ledger's schema, SQL fragments and connection pools for SQLite.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use recheck_core::ConfigError;
use recheck_runtime::StartError;
use recheck_sql::{Schema, create_pool_options, run_db_operation};
use sqlx::{
    ConnectOptions, Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use super::dialect::SqlDialect;
use crate::ledger::CONFIG_KEY;

/// A SQLite ledger has one replica. A constant id lets it reacquire its leases immediately after a
/// crash.
pub(super) const REPLICA_ID: &str = "only";
const READER_POOL_SIZE: u32 = 4;

const SCHEMA: Schema =
    Schema { store: "ledger", migrations: &[include_str!("../../../../migrations/sqlite/1.sql")] };

pub(super) const DIALECT: SqlDialect = SqlDialect {
    now_millis: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    // A write transaction already locks the whole database.
    row_lock_clause: "",
    locked_pairs_source: "json_each($1)
        CROSS JOIN recheck_ledger_pairs ON topic = value->>0 AND consumer = value->>1",
    json_members_source: "json_each($1)",
    id_list_predicate: "id IN (SELECT value FROM json_each($2))",
    select_entries_as_json: "
        SELECT json_group_array(json_array(pair, l.id, state, at, since, reason, story))
        FROM json_each($1) p CROSS JOIN json_each(p.value) i
        CROSS JOIN recheck_ledger l ON pair = CAST(p.key AS INTEGER) AND l.id = i.value",
    // `OFFSET` prevents subquery flattening, which would parse a group's JSON again for each id.
    expand_entry_groups: "
        SELECT pair, state, at, since, reason, story, cause, i.value
        FROM (SELECT value->>0 AS pair, value->>1 AS state, value->>2 AS at, value->>3 AS since,
                     value->>4 AS reason, value->>5 AS story, value->>6 AS cause, value->7 AS ids
              FROM json_each($1) LIMIT -1 OFFSET 0) CROSS JOIN json_each(ids) i WHERE true",
};

pub(super) struct SqliteDatabase {
    /// Has one connection, because SQLite allows one writer at a time.
    writer_pool: SqlitePool,
    reader_pool: SqlitePool,
    /// Excludes other callback services until it is dropped.
    _lock_file: File,
}

impl SqliteDatabase {
    /// Acquires the lock file. The database file is opened or created on first use.
    pub(super) fn open(path: &Path) -> Result<Self, ConfigError> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("cache_size", "-8192")
            .disable_statement_logging();
        Ok(Self {
            _lock_file: acquire_lock_file(path)?,
            writer_pool: create_pool_options(1).connect_lazy_with(options.clone()),
            reader_pool: create_pool_options(READER_POOL_SIZE).connect_lazy_with(options),
        })
    }

    pub(super) async fn begin_read(&self) -> sqlx::Result<Transaction<'static, Sqlite>> {
        self.reader_pool.begin().await
    }

    pub(super) async fn begin_write(&self) -> sqlx::Result<Transaction<'static, Sqlite>> {
        self.writer_pool.begin_with("BEGIN IMMEDIATE").await
    }

    pub(super) async fn migrate_schema(&self) -> Result<(), StartError> {
        let initial_version =
            run_db_operation("migrate the ledger tables", self.apply_migrations())
                .await
                .map_err(|error| error.into_start_error(CONFIG_KEY))?;
        Ok(SCHEMA.check_schema_version(initial_version, CONFIG_KEY)?)
    }

    /// Applies the pending migrations, and returns the schema version from before them.
    async fn apply_migrations(&self) -> sqlx::Result<usize> {
        let mut transaction = self.begin_write().await?;
        let initial_version: u32 =
            sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut *transaction).await?;
        for migration in SCHEMA.migrations.iter().skip(initial_version as usize) {
            sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(initial_version as usize)
    }
}

fn acquire_lock_file(database_path: &Path) -> Result<File, ConfigError> {
    let create_error = |message: &str| {
        ConfigError::new(CONFIG_KEY, format!("{}: {message}", database_path.display()))
    };
    let convert_io_error = |error: io::Error| {
        create_error(&format!(
            "failed to acquire the lock file ({error}); the directory must exist and be writable"
        ))
    };
    let file =
        File::create(database_path.with_added_extension("lock")).map_err(convert_io_error)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(convert_io_error(error)),
        Err(TryLockError::WouldBlock) => Err(create_error(
            "another callback service is using it; several replicas require a PostgreSQL ledger",
        )),
    }
}
