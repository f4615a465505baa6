//! Converts the errors of individual queries into the error of a ledger operation.

use std::borrow::Cow;

use recheck_sql::run_db_operation;

use crate::ledger::{LedgerError, LedgerResult};

pub(super) type QueryResult<T> = Result<T, QueryError>;

#[derive(Debug, thiserror::Error)]
pub(super) enum QueryError {
    /// A driver error that does not name its operation yet.
    #[error(transparent)]
    Driver(#[from] sqlx::Error),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// Runs `future` with the database timeout, and adds `operation` to a driver error.
pub(super) async fn run_ledger_operation<T>(
    operation: impl Into<Cow<'static, str>>,
    future: impl Future<Output = QueryResult<T>>,
) -> LedgerResult<T> {
    run_db_operation(operation, async {
        match future.await {
            Ok(output) => Ok(Ok(output)),
            Err(QueryError::Ledger(error)) => Ok(Err(error)),
            Err(QueryError::Driver(error)) => Err(error),
        }
    })
    .await?
}
