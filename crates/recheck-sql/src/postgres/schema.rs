//! Runs DDL on PostgreSQL, serialized across processes by an advisory lock.

use sqlx::{AssertSqlSafe, PgConnection, PgPool};

use crate::Schema;

/// The lock is scoped to the transaction, so it works behind PgBouncer and a failure releases it.
const BEGIN_WITH_MIGRATION_LOCK: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SELECT pg_advisory_xact_lock(hashtext('recheck_schema'))";

/// Executes `sql` in one transaction that holds the migration lock.
pub async fn execute_ddl(pool: &PgPool, sql: String) -> sqlx::Result<()> {
    let mut transaction = pool.begin_with(BEGIN_WITH_MIGRATION_LOCK).await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *transaction).await?;
    transaction.commit().await
}

/// Applies the pending migrations, and returns the schema version from before them.
pub(crate) async fn apply_migrations(pool: &PgPool, schema: &Schema) -> sqlx::Result<usize> {
    let mut transaction = pool.begin_with(BEGIN_WITH_MIGRATION_LOCK).await?;
    let initial_version = fetch_schema_version(&mut transaction, schema).await?;
    for migration in schema.migrations.iter().skip(initial_version) {
        sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(initial_version)
}

/// Returns 0 if no migration of `schema` has been applied.
pub(super) async fn fetch_schema_version(
    connection: &mut PgConnection,
    schema: &Schema,
) -> sqlx::Result<usize> {
    let table_exists = sqlx::query_scalar("SELECT to_regclass('recheck_schema') IS NOT NULL");
    if !table_exists.fetch_one(&mut *connection).await? {
        return Ok(0);
    }
    let version: Option<i32> =
        sqlx::query_scalar("SELECT max(version) FROM recheck_schema WHERE store = $1")
            .bind(schema.store)
            .fetch_one(connection)
            .await?;
    Ok(version.unwrap_or(0).unsigned_abs() as usize)
}
