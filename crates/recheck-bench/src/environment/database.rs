//! Statements on the shop and billing databases that are not part of a measured workload.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use recheck_sql::{Pool, mysql};
use sqlx::{AssertSqlSafe, Executor, PgPool, pool::PoolOptions};

use super::Environment;

impl Environment {
    pub(crate) fn get_postgres_shop_pool(&self) -> Result<PgPool> {
        let Pool::Postgres(pool) = &self.shop_pool else {
            bail!("this case requires the shop database to be on PostgreSQL")
        };
        Ok(pool.clone())
    }

    /// Returns the WAL insert position in bytes, or `None` on MySQL and MariaDB.
    pub(crate) async fn fetch_wal_position(&self) -> Result<Option<i64>> {
        let Pool::Postgres(pool) = &self.shop_pool else { return Ok(None) };
        let query = sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint");
        Ok(query.fetch_one(pool).await?)
    }

    /// Inserts one order for each of `ids`, in one statement.
    pub(crate) async fn insert_orders(
        &self,
        ids: RangeInclusive<u64>,
        note_bytes: usize,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO orders SELECT n, 0, repeat('n', {note_bytes}) \
             FROM generate_series({}, {}) n",
            ids.start(),
            ids.end()
        );
        execute_sql(&self.shop_pool, sql).await
    }

    pub(super) async fn verify_row_counts(
        &self,
        expected_order_count: u64,
        expected_invoice_count: u64,
    ) -> Result<()> {
        for (pool, sql, expected_count) in [
            (&self.shop_pool, "SELECT count(*) FROM orders", expected_order_count),
            (&self.billing_pool, "SELECT count(*) FROM invoices", expected_invoice_count),
            (
                &self.billing_pool,
                "SELECT count(DISTINCT order_id) FROM invoices",
                expected_invoice_count,
            ),
        ] {
            let count = fetch_count(pool, sql).await?;
            ensure!(count == expected_count, "`{sql}` returned {count}, expected {expected_count}");
        }
        Ok(())
    }

    /// The checkpoint prevents this run's dirty pages from being flushed during the next run.
    pub(super) async fn drop_postgres_tables(&self) -> Result<()> {
        if matches!(self.shop_pool, Pool::Postgres(_)) {
            execute_sql(&self.billing_pool, "DROP SCHEMA public CASCADE").await?;
            execute_sql(&self.shop_pool, "DROP SCHEMA public CASCADE").await?;
            execute_sql(&self.shop_pool, "CHECKPOINT").await?;
        }
        Ok(())
    }
}

/// Opens a pool of exactly `connection_count` connections, and creates a table.
pub(super) async fn initialize_database(
    url: &str,
    table_definition: &str,
    connection_count: u32,
) -> Result<Pool> {
    let pool = if url.starts_with("mysql") {
        Pool::MySql(create_pool_options(connection_count).connect(url).await?)
    } else {
        Pool::Postgres(create_pool_options(connection_count).connect(url).await?)
    };
    execute_sql(&pool, format!("CREATE TABLE {table_definition}")).await?;
    Ok(pool)
}

fn create_pool_options<DB: sqlx::Database>(connection_count: u32) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(connection_count)
        .min_connections(connection_count)
        .test_before_acquire(false)
}

pub(super) async fn execute_sql(pool: &Pool, sql: impl Into<String>) -> Result<()> {
    match pool {
        Pool::Postgres(pool) => pool.execute(AssertSqlSafe(sql.into())).await.map(drop)?,
        Pool::MySql(pool) => mysql::execute_sql(pool, sql).await.map(drop)?,
    }
    Ok(())
}

async fn fetch_count(pool: &Pool, sql: &'static str) -> Result<u64> {
    let count: i64 = match pool {
        Pool::Postgres(pool) => sqlx::query_scalar(sql).fetch_one(pool).await?,
        Pool::MySql(pool) => mysql::fetch_scalar(pool, sql).await?,
    };
    Ok(count.unsigned_abs())
}
