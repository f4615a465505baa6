//! The errors of inbox operations.

use std::{error::Error, fmt, time::Duration};

use recheck_sql::{DbErrorKind, OPERATION_TIMEOUT, classify_error, format_db_error};
use tokio::time::timeout;

pub(crate) type StoreResult<T> = Result<T, StoreError>;

/// The cause of an [`InboxError`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{}", format_db_error(.0))]
    Sql(#[from] sqlx::Error),
    #[cfg(feature = "redis")]
    #[error("Redis: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    #[error("recheck_held.envelope is not a valid envelope: {0}")]
    InvalidEnvelope(#[from] serde_json::Error),
}

/// An inbox operation that failed.
#[derive(Debug)]
pub(crate) struct InboxError {
    /// A verb phrase, such as "record 12 message ids in the inbox".
    operation: String,
    cause: StoreError,
}

impl InboxError {
    pub(super) fn new(operation: String, cause: StoreError) -> Self {
        Self { operation, cause }
    }

    pub(crate) fn kind(&self) -> DbErrorKind {
        match &self.cause {
            StoreError::Sql(error) => classify_error(error),
            // No message can cause a Redis error, so each one counts as an outage.
            #[cfg(feature = "redis")]
            StoreError::Redis(_) => DbErrorKind::Unavailable,
            StoreError::Timeout(_) => DbErrorKind::Unavailable,
            StoreError::InvalidEnvelope(_) => DbErrorKind::Other,
        }
    }
}

impl fmt::Display for InboxError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "failed to {}: {}", self.operation, self.cause)
    }
}

impl Error for InboxError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.cause {
            // `Display` has the server's message, to which sqlx would only add a source location.
            StoreError::Sql(sqlx::Error::Database(_)) => None,
            cause => cause.source(),
        }
    }
}

/// Runs `operation` with [`OPERATION_TIMEOUT`]. `describe_operation` is called only on failure.
pub(crate) async fn run_inbox_operation<T>(
    describe_operation: impl FnOnce() -> String,
    operation: impl Future<Output = StoreResult<T>>,
) -> Result<T, InboxError> {
    timeout(OPERATION_TIMEOUT, operation)
        .await
        .unwrap_or(Err(StoreError::Timeout(OPERATION_TIMEOUT)))
        .map_err(|cause| InboxError::new(describe_operation(), cause))
}
