//! Timeouts and error context for database calls.

use std::{borrow::Cow, io, time::Duration};

use crate::DbError;

/// The time after which [`run_db_operation`] treats the database as unavailable.
pub const OPERATION_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs `future` with [`OPERATION_TIMEOUT`], and adds `operation` to its error.
///
/// `operation` is a verb phrase that completes "failed to …", such as "prune the outbox".
pub fn run_db_operation<T>(
    operation: impl Into<Cow<'static, str>>,
    future: impl Future<Output = sqlx::Result<T>>,
) -> impl Future<Output = Result<T, DbError>> {
    // An sqlx future occupies tens of kilobytes. Unboxed, it would be part of the state of each
    // pair's tasks even while they are idle.
    let future = Box::pin(future);
    let operation = operation.into();
    async move {
        let result = run_with_timeout(OPERATION_TIMEOUT, future).await;
        result.map_err(|source| DbError { operation, source })
    }
}

/// Runs `future`, and cancels it after `timeout` with an error of the kind
/// [`Unavailable`](crate::DbErrorKind::Unavailable).
pub async fn run_with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(timeout, future).await.map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {timeout:?}"))
    })?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn timeout_is_classified_as_unavailable_and_names_the_operation() {
        let start_time = tokio::time::Instant::now();
        let result = run_db_operation::<()>("prune the outbox", std::future::pending()).await;
        let error = result.unwrap_err();

        assert_eq!(start_time.elapsed(), OPERATION_TIMEOUT);
        assert!(error.is_unavailable());
        assert!(error.to_string().starts_with("failed to prune the outbox: "), "{error}");
        assert!(error.to_string().ends_with("timed out after 20s"), "{error}");
    }
}
