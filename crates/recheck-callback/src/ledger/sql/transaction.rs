//! One transaction type over the PostgreSQL and SQLite drivers.

use recheck_runtime::StartError;
use recheck_sql::Pool;
use sqlx::{
    AssertSqlSafe, FromRow, PgPool, Postgres, Sqlite, Transaction, postgres::PgRow,
    sqlite::SqliteRow,
};

use super::{
    dialect::SqlDialect,
    error::QueryResult,
    postgres,
    sqlite::{self, SqliteDatabase},
};
use crate::ledger::CONFIG_KEY;

pub(super) enum Database {
    Postgres(PgPool),
    Sqlite(SqliteDatabase),
}

impl Database {
    pub(super) async fn migrate_schema(&self) -> Result<(), StartError> {
        match self {
            Self::Postgres(pool) => {
                postgres::SCHEMA.migrate(&Pool::Postgres(pool.clone()), CONFIG_KEY).await
            }
            Self::Sqlite(database) => database.migrate_schema().await,
        }
    }

    /// Begins a transaction whose queries all read the same snapshot.
    pub(super) async fn begin_read(&self) -> QueryResult<LedgerTransaction> {
        Ok(match self {
            Self::Postgres(pool) => {
                LedgerTransaction::Postgres(pool.begin_with(postgres::BEGIN_READ).await?)
            }
            Self::Sqlite(database) => LedgerTransaction::Sqlite(database.begin_read().await?),
        })
    }

    /// Begins a transaction whose queries see every change committed before it acquired its locks.
    pub(super) async fn begin_write(&self) -> QueryResult<LedgerTransaction> {
        Ok(match self {
            Self::Postgres(pool) => {
                LedgerTransaction::Postgres(pool.begin_with(postgres::BEGIN_WRITE).await?)
            }
            Self::Sqlite(database) => LedgerTransaction::Sqlite(database.begin_write().await?),
        })
    }
}

/// A bind parameter.
#[derive(Debug, Clone, Copy)]
pub(super) enum Parameter<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// A row type that both drivers can decode.
pub(super) trait FromAnyRow:
    Send + Unpin + for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow>
{
}

impl<T> FromAnyRow for T where
    T: Send + Unpin + for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow>
{
}

/// An open transaction. Dropping it rolls it back.
pub(super) enum LedgerTransaction {
    Postgres(Transaction<'static, Postgres>),
    Sqlite(Transaction<'static, Sqlite>),
}

impl LedgerTransaction {
    pub(super) fn get_dialect(&self) -> &'static SqlDialect {
        match self {
            Self::Postgres(_) => &postgres::DIALECT,
            Self::Sqlite(_) => &sqlite::DIALECT,
        }
    }

    /// Executes `sql`, which must consist of constants and integers. Any other value belongs in
    /// `parameters`.
    pub(super) async fn fetch_rows<T: FromAnyRow>(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> QueryResult<Vec<T>> {
        macro_rules! fetch_with_driver {
            ($transaction:ident) => {{
                let mut query = sqlx::query_as(AssertSqlSafe(sql));
                for parameter in parameters {
                    query = match *parameter {
                        Parameter::Integer(value) => query.bind(value),
                        Parameter::Text(value) => query.bind(value),
                        Parameter::Bytes(value) => query.bind(value),
                    };
                }
                query.fetch_all(&mut **$transaction).await?
            }};
        }
        Ok(match self {
            Self::Postgres(transaction) => fetch_with_driver!(transaction),
            Self::Sqlite(transaction) => fetch_with_driver!(transaction),
        })
    }

    /// Executes a query that returns one column and at most one row.
    pub(super) async fn fetch_optional_scalar<T>(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> QueryResult<Option<T>>
    where
        (T,): FromAnyRow,
    {
        Ok(self.fetch_rows(sql, parameters).await?.pop().map(|(value,)| value))
    }

    /// Executes a query that returns one column and exactly one row.
    pub(super) async fn fetch_scalar<T>(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> QueryResult<T>
    where
        (T,): FromAnyRow,
    {
        Ok(self.fetch_optional_scalar(sql, parameters).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(super) async fn execute_sql(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> QueryResult<()> {
        self.fetch_rows::<()>(sql, parameters).await.map(drop)
    }

    pub(super) async fn commit(self) -> QueryResult<()> {
        match self {
            Self::Postgres(transaction) => transaction.commit().await?,
            Self::Sqlite(transaction) => transaction.commit().await?,
        }
        Ok(())
    }
}
