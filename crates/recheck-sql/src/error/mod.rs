//! Database errors, and their classification into driver-independent kinds.

mod kind;
pub(crate) mod sqlstate;

use std::{borrow::Cow, error::Error, fmt};

use recheck_runtime::StartError;

pub use self::kind::{DbErrorKind, classify_error};

/// A failed database operation.
#[derive(Debug)]
pub struct DbError {
    /// A verb phrase that completes "failed to …", such as "prune the outbox".
    pub operation: Cow<'static, str>,
    /// The driver's error.
    pub source: sqlx::Error,
}

impl DbError {
    /// Adds the name of the failed `operation` to the driver's error.
    pub fn new(operation: impl Into<Cow<'static, str>>, source: sqlx::Error) -> Self {
        Self { operation: operation.into(), source }
    }

    /// Returns the classification of [`source`](Self::source).
    pub fn kind(&self) -> DbErrorKind {
        classify_error(&self.source)
    }

    /// Returns whether the database is unavailable, as opposed to rejecting this operation.
    pub fn is_unavailable(&self) -> bool {
        self.kind().is_unavailable()
    }

    /// Returns the action that an operator should take if this error occurs at startup.
    pub fn get_hint(&self) -> &'static str {
        match self.kind() {
            DbErrorKind::Unavailable => "check that the server runs, and the URL's host and port",
            DbErrorKind::PermissionDenied => {
                "run `recheck setup` as the owner, or grant this account the missing privilege"
            }
            DbErrorKind::UnknownDatabase => "create the database, or correct its name in the URL",
            DbErrorKind::AuthenticationFailed => "correct the user and password in the URL",
            _ => "check the URL, and that `recheck setup` has run",
        }
    }

    /// Converts this into the startup error of the database that `config_key` configures.
    pub fn into_start_error(self, config_key: &str) -> StartError {
        StartError::Database {
            config_key: config_key.to_owned(),
            kind: self.kind().into(),
            hint: self.get_hint(),
            source: self.into(),
        }
    }
}

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "failed to {}: {}", self.operation, format_db_error(&self.source))
    }
}

impl Error for DbError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        // `Display` already includes a server error's message, and that has no further cause.
        self.source.as_database_error().is_none().then_some(&self.source)
    }
}

/// Formats `error` for a user. Unlike sqlx's `Display`, it does not append the line number in the
/// server's source code to a server error.
pub fn format_db_error(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::PoolTimedOut => format!("no database connection is available ({error})"),
        sqlx::Error::Database(server_error) => server_error.message().to_owned(),
        _ => error.to_string(),
    }
}
