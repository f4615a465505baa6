//! The driver-independent kinds of database error.

use recheck_core::ErrorKind;
use sqlx::error::DatabaseError;

use super::sqlstate::classify_sqlstate;

/// The cause of a database error, at the level of detail that Recheck's callers branch on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DbErrorKind {
    /// The database is unreachable, shutting down, out of resources or read-only, regardless of
    /// the statement.
    Unavailable,
    /// A lock was not acquired within the lock timeout.
    LockTimeout,
    /// The transaction conflicts with a concurrent one. MySQL also reports deadlocks this way.
    SerializationFailure,
    /// The server aborted the transaction to resolve a deadlock.
    Deadlock,
    /// An earlier statement aborted or ended the transaction.
    TransactionAborted,
    /// An expression divided by zero.
    DivisionByZero,
    /// A value is invalid for its type or for a function.
    DataException,
    /// A row violates a foreign key. On MySQL, only a missing parent row has this kind.
    ForeignKeyViolation,
    /// A row duplicates a key of a unique index.
    UniqueViolation,
    /// A row violates any other constraint.
    ConstraintViolation,
    /// A value or statement exceeds one of the server's built-in limits.
    LimitExceeded,
    /// The account lacks a privilege, or a row-level policy rejected the row.
    PermissionDenied,
    /// PostgreSQL cannot parse the statement. MySQL reports
    /// [`InvalidStatement`](Self::InvalidStatement) instead.
    SyntaxError,
    /// The statement refers to a table that does not exist.
    UndefinedTable,
    /// The statement is invalid for any other reason, such as an unknown column or schema.
    InvalidStatement,
    /// The database named in the URL does not exist.
    UnknownDatabase,
    /// The server rejected the user or password.
    AuthenticationFailed,
    /// Any other server or driver error.
    Other,
}

impl DbErrorKind {
    /// Returns whether every statement would fail until the database recovers.
    pub fn is_unavailable(self) -> bool {
        self == Self::Unavailable
    }

    /// Returns whether a concurrent transaction caused the error.
    pub fn is_contention(self) -> bool {
        matches!(self, Self::LockTimeout | Self::SerializationFailure | Self::Deadlock)
    }

    /// Returns whether a value violates a type or a constraint, including a foreign key.
    pub fn is_invalid_data(self) -> bool {
        matches!(
            self,
            Self::DivisionByZero
                | Self::DataException
                | Self::ForeignKeyViolation
                | Self::UniqueViolation
                | Self::ConstraintViolation
        )
    }

    /// Returns whether the server rejected the statement's syntax, names or privileges.
    pub fn is_invalid_statement(self) -> bool {
        matches!(
            self,
            Self::PermissionDenied
                | Self::SyntaxError
                | Self::UndefinedTable
                | Self::InvalidStatement
        )
    }
}

impl From<DbErrorKind> for ErrorKind {
    fn from(kind: DbErrorKind) -> Self {
        match kind {
            DbErrorKind::Unavailable => Self::Unavailable,
            _ if kind.is_contention() => Self::Contention,
            _ => Self::Permanent,
        }
    }
}

/// Classifies an error of any sqlx driver.
///
/// SQLite runs in the process, so an error that it returns is [`DbErrorKind::Other`] and never
/// means that a server is unavailable.
pub fn classify_error(error: &sqlx::Error) -> DbErrorKind {
    use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
    match error {
        Database(server_error) => classify_server_error(server_error.as_ref()),
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => {
            DbErrorKind::Unavailable
        }
        _ => DbErrorKind::Other,
    }
}

fn classify_server_error(error: &(dyn DatabaseError + 'static)) -> DbErrorKind {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.try_downcast_ref() {
        return crate::postgres::classify_server_error(error);
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref() {
        return crate::mysql::classify_server_error(error);
    }
    // SQLite, or a driver that a handler uses although this crate was built without it.
    classify_sqlstate(&error.code().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::io;

    use sqlx::{Connection, SqliteConnection};

    use super::*;

    #[test]
    fn only_connection_errors_of_the_driver_mean_unavailable() {
        for (error, expected) in [
            (io::Error::other("connection reset").into(), DbErrorKind::Unavailable),
            (sqlx::Error::Tls("handshake failed".into()), DbErrorKind::Unavailable),
            (sqlx::Error::Protocol("unexpected packet".into()), DbErrorKind::Unavailable),
            (sqlx::Error::PoolTimedOut, DbErrorKind::Unavailable),
            (sqlx::Error::PoolClosed, DbErrorKind::Unavailable),
            (sqlx::Error::WorkerCrashed, DbErrorKind::Unavailable),
            (sqlx::Error::RowNotFound, DbErrorKind::Other),
            (sqlx::Error::Decode("invalid UTF-8".into()), DbErrorKind::Other),
        ] {
            assert_eq!(classify_error(&error), expected, "{error}");
        }
    }

    #[tokio::test]
    async fn sqlite_errors_are_classified_as_other() {
        let mut connection = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        for sql in [
            "SELECT * FROM missing_table",
            "CREATE TABLE t (id PRIMARY KEY); INSERT INTO t VALUES (1), (1)",
            "PRAGMA query_only = true; INSERT INTO t VALUES (2)",
        ] {
            let error = sqlx::raw_sql(sql).execute(&mut connection).await.unwrap_err();
            assert_eq!(classify_error(&error), DbErrorKind::Other, "{sql}");
        }
    }
}
