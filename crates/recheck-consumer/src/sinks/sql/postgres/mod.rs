//! The `sql` sink on PostgreSQL, which executes a whole batch in one round trip.

use std::sync::Arc;

use async_trait::async_trait;
use recheck_sql::{AnyTx, DbErrorKind, postgres::has_same_sqlstate, run_db_operation};
use sqlx::{AssertSqlSafe, Executor, PgPool, SqlSafeStr, Statement, postgres::PgTypeInfo};

use super::{SinkError, SinkStatement};

/// Executes the statement `$1` for each element of the ids `$2` and the bodies `$3`.
const APPLY_STATEMENT: &str = "SELECT recheck_apply($1, $2, $3)";

pub(super) struct PostgresStatement {
    sql: Arc<str>,
    pool: PgPool,
}

impl PostgresStatement {
    pub(super) fn new(sql: &str, pool: &PgPool) -> Self {
        Self { sql: sql.into(), pool: pool.clone() }
    }
}

#[async_trait]
impl SinkStatement for PostgresStatement {
    async fn execute_for_each(
        &self,
        tx: AnyTx<'_>,
        ids: &[&str],
        bodies: &[&str],
    ) -> Result<(), SinkError> {
        let AnyTx::Postgres(tx) = tx else { return Err(SinkError::MismatchedTransaction) };
        let query = sqlx::query(APPLY_STATEMENT).bind(&*self.sql).bind(ids).bind(bodies);
        query.execute(&mut **tx).await.map(drop).map_err(SinkError::Database)
    }

    async fn count_parameters(&self) -> sqlx::Result<usize> {
        let sql = AssertSqlSafe(self.sql.clone()).into_sql_str();
        let parameter_types = ["text", "text"].map(PgTypeInfo::with_name);
        let statement = self.pool.prepare_with(sql, &parameter_types).await?;
        Ok(statement.parameters().and_then(|types| types.left()).map_or(0, <[_]>::len))
    }

    /// A message's data can also cause these errors, for example through a row-level security
    /// policy. `EXPLAIN` checks the statement's names and privileges without data.
    async fn is_independent_of_message(&self, error: &sqlx::Error) -> bool {
        let null_argument = [None::<&str>];
        let explain = sqlx::query(APPLY_STATEMENT)
            .bind(format!("EXPLAIN {}", self.sql))
            .bind(null_argument)
            .bind(null_argument);
        let result = run_db_operation("explain the sink's statement", explain.execute(&self.pool));
        result.await.is_err_and(|explain_error| match explain_error.kind() {
            DbErrorKind::Unavailable => true,
            // This only means that `EXPLAIN` does not support this kind of statement.
            DbErrorKind::SyntaxError => false,
            _ => has_same_sqlstate(&explain_error.source, error),
        })
    }
}
