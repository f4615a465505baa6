//! Runs SQL text without preparing it. Each function takes one round trip, and accepts several
//! statements separated by semicolons.

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use sqlx::{
    AssertSqlSafe, Decode, Executor, FromRow, MySql, Type,
    error::BoxDynError,
    mysql::{MySqlRow, MySqlTypeInfo, MySqlValueRef},
};

/// Executes `sql`, and returns the number of matched rows, including rows that it left unchanged.
pub fn execute_sql<'a>(
    executor: impl Executor<'a, Database = MySql> + 'a,
    sql: impl Into<String>,
) -> BoxFuture<'a, sqlx::Result<u64>> {
    executor.execute(AssertSqlSafe(sql.into())).map_ok(|result| result.rows_affected()).boxed()
}

/// Executes `sql`, and returns the rows of all its statements.
pub fn fetch_rows<'a, T: for<'r> FromRow<'r, MySqlRow>>(
    executor: impl Executor<'a, Database = MySql> + 'a,
    sql: impl Into<String>,
) -> BoxFuture<'a, sqlx::Result<Vec<T>>> {
    executor
        .fetch_all(AssertSqlSafe(sql.into()))
        .map(|rows| rows?.iter().map(T::from_row).collect())
        .boxed()
}

/// Executes `sql`, and returns the first column of each row as text.
pub fn fetch_strings<'a>(
    executor: impl Executor<'a, Database = MySql> + 'a,
    sql: impl Into<String>,
) -> BoxFuture<'a, sqlx::Result<Vec<String>>> {
    fetch_rows(executor, sql)
        .map_ok(|rows| rows.into_iter().map(|(LossyText(text),)| text).collect())
        .boxed()
}

/// Executes `sql`, and returns the first column of the first row. Returns 0 if there is no row or
/// the value is not an integer.
pub fn fetch_scalar<'a>(
    executor: impl Executor<'a, Database = MySql> + 'a,
    sql: impl Into<String>,
) -> BoxFuture<'a, sqlx::Result<i64>> {
    fetch_strings(executor, sql)
        .map_ok(|values| values.first().and_then(|text| text.parse().ok()).unwrap_or(0))
        .boxed()
}

/// A value of any column type in the server's text format, with invalid UTF-8 replaced by U+FFFD.
#[derive(Debug, Clone)]
pub struct LossyText(pub String);

impl Type<MySql> for LossyText {
    fn type_info() -> MySqlTypeInfo {
        <str as Type<MySql>>::type_info()
    }

    fn compatible(_: &MySqlTypeInfo) -> bool {
        true
    }
}

impl Decode<'_, MySql> for LossyText {
    fn decode(value: MySqlValueRef<'_>) -> Result<Self, BoxDynError> {
        let bytes = <&[u8] as Decode<MySql>>::decode(value)?;
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}
