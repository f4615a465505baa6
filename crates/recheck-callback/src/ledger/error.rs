//! The errors of ledger operations.

use recheck_core::{BoxError, ErrorKind, Pair};
use recheck_runtime::StartError;
use recheck_sql::DbError;

use super::CONFIG_KEY;

/// A failed ledger operation.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LedgerError {
    /// The database is unavailable, or rejected a statement.
    #[error(transparent)]
    Database(#[from] DbError),
    /// A stored value is not in the format that this release writes.
    #[error("failed to decode the ledger column {column}")]
    Decode { column: &'static str, source: BoxError },
    /// A value cannot be serialized.
    #[error("failed to serialize {value_name} as JSON for the ledger")]
    Encode { value_name: &'static str, source: serde_json::Error },
    /// The operation requires a pair that does not exist.
    #[error("the ledger has no pair {0}")]
    UnknownPair(Pair),
}

impl LedgerError {
    /// Returns whether the operation may succeed once the database recovers.
    #[cfg(test)]
    pub(crate) fn is_unavailable(&self) -> bool {
        matches!(self, Self::Database(error) if error.is_unavailable())
    }

    /// Converts this into a startup error at the key `callback.ledger`.
    pub(crate) fn into_start_error(self) -> StartError {
        match self {
            Self::Database(error) => error.into_start_error(CONFIG_KEY),
            error => StartError::Database {
                config_key: CONFIG_KEY.to_owned(),
                kind: ErrorKind::Permanent,
                hint: "check the URL, and that `recheck setup` has run",
                source: error.into(),
            },
        }
    }
}
