//! Runs migrations on MySQL, serialized across processes by a named lock.

use sqlx::{Connection, MySqlConnection, MySqlPool};

use super::{execute_sql, fetch_scalar};
use crate::{DbErrorKind, Schema, classify_error};

/// A SQL expression for the name of the lock that serializes changes to one database's tables and
/// triggers. It hashes the database name, because lock names are global to the server and limited
/// to 64 characters.
pub const SETUP_LOCK_NAME: &str = "concat('recheck ', sha2(database(), 224))";

/// Applies the pending migrations, and returns the schema version from before them.
pub(crate) async fn apply_migrations(pool: &MySqlPool, schema: &Schema) -> sqlx::Result<usize> {
    // The lock lasts until the session ends, so the connection must not return to the pool.
    let mut connection = pool.acquire().await?.detach();
    let acquire_lock = format!("SET autocommit = 1; DO get_lock({SETUP_LOCK_NAME}, 60)");
    execute_sql(&mut connection, acquire_lock).await?;
    let initial_version = fetch_schema_version(&mut connection, schema).await?;
    for migration in schema.migrations.iter().skip(initial_version) {
        execute_sql(&mut connection, *migration).await?;
    }
    connection.close().await?;
    Ok(initial_version)
}

/// Returns 0 if no migration of `schema` has been applied.
pub(super) async fn fetch_schema_version(
    connection: &mut MySqlConnection,
    schema: &Schema,
) -> sqlx::Result<usize> {
    let sql = format!(
        "SELECT coalesce(max(version), 0) FROM recheck_schema WHERE store = '{}'",
        schema.store
    );
    match fetch_scalar(connection, sql).await {
        Err(error) if classify_error(&error) == DbErrorKind::UndefinedTable => Ok(0),
        version => Ok(version?.unsigned_abs() as usize),
    }
}
