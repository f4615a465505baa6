//! SQL helpers. Every `execute` function accepts multiple statements.

use sqlx::{
    AssertSqlSafe, Executor, MySql, MySqlPool, PgPool, Postgres, Row, Transaction,
    pool::PoolOptions,
};

const MAX_CONNECTIONS: u32 = 12;

/// Executes `sql` on PostgreSQL.
pub async fn execute_sql(executor: impl Executor<'_, Database = Postgres>, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(executor).await.unwrap();
}

/// Runs a PostgreSQL query that returns a single `bigint`.
pub async fn fetch_scalar(pool: &PgPool, sql: &str) -> i64 {
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(pool).await.unwrap()
}

/// A connection pool for tests that run on every SQL engine.
#[derive(Clone)]
pub enum TestDatabase {
    Postgres(PgPool),
    /// MySQL or MariaDB.
    MySql(MySqlPool),
}

/// An open transaction on a [`TestDatabase`].
pub enum TestTransaction {
    Postgres(Transaction<'static, Postgres>),
    MySql(Transaction<'static, MySql>),
}

/// Expands `$body` once for each variant of `Self`, with `$inner` bound to the variant's value.
macro_rules! match_dialect {
    ($value:expr, $inner:ident => $body:expr) => {
        match $value {
            Self::Postgres($inner) => $body,
            Self::MySql($inner) => $body,
        }
    };
}

impl TestDatabase {
    /// Creates a pool that connects on first use. The scheme of `url` selects the dialect.
    pub fn from_url(url: &str) -> Self {
        if url.starts_with("mysql") {
            Self::MySql(create_lazy_pool(url))
        } else {
            Self::Postgres(create_lazy_pool(url))
        }
    }

    /// Returns the argument that matches this database's dialect.
    pub fn select_dialect_sql<'a>(&self, postgres_sql: &'a str, mysql_sql: &'a str) -> &'a str {
        match self {
            Self::Postgres(_) => postgres_sql,
            Self::MySql(_) => mysql_sql,
        }
    }

    pub async fn try_execute(&self, sql: &str) -> sqlx::Result<()> {
        match_dialect!(self, pool => pool.execute(AssertSqlSafe(sql)).await.map(drop))
    }

    pub async fn execute(&self, sql: &str) {
        self.try_execute(sql).await.unwrap();
    }

    /// Returns one string for each row: its values in the server's text format, space-separated.
    pub async fn try_fetch_rows(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        match_dialect!(self, pool => {
            let rows = pool.fetch_all(AssertSqlSafe(sql)).await?;
            Ok(rows.iter().map(format_row).collect())
        })
    }

    /// Like [`Self::try_fetch_rows`], but panics on an error.
    pub async fn fetch_rows(&self, sql: &str) -> Vec<String> {
        self.try_fetch_rows(sql).await.unwrap()
    }

    /// Runs a query that returns a single integer.
    pub async fn fetch_scalar(&self, sql: &str) -> i64 {
        self.fetch_rows(sql).await[0].parse().unwrap()
    }

    pub async fn begin(&self) -> sqlx::Result<TestTransaction> {
        match self {
            Self::Postgres(pool) => pool.begin().await.map(TestTransaction::Postgres),
            Self::MySql(pool) => pool.begin().await.map(TestTransaction::MySql),
        }
    }

    /// Returns the PostgreSQL pool or, on MySQL, a placeholder on which every query fails.
    pub(crate) fn get_postgres_pool(&self) -> PgPool {
        match self {
            Self::Postgres(pool) => pool.clone(),
            Self::MySql(_) => create_lazy_pool("postgres://%2Fnonexistent/requires-postgresql"),
        }
    }
}

impl TestTransaction {
    pub async fn execute(&mut self, sql: &str) -> sqlx::Result<()> {
        match_dialect!(self, tx => tx.execute(AssertSqlSafe(sql)).await.map(drop))
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        match_dialect!(self, tx => tx.commit().await)
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        match_dialect!(self, tx => tx.rollback().await)
    }
}

fn create_lazy_pool<DB: sqlx::Database>(url: &str) -> sqlx::Pool<DB> {
    PoolOptions::new().max_connections(MAX_CONNECTIONS).connect_lazy(url).unwrap()
}

fn format_row<R: Row>(row: &R) -> String
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> Option<&'r str>: sqlx::Decode<'r, R::Database>,
{
    let values: Vec<_> = (0..row.len())
        .map(|index| row.try_get_unchecked::<Option<&str>, _>(index).unwrap().unwrap_or("NULL"))
        .collect();
    values.join(" ")
}
