//! Service startup errors.

use std::io;

use recheck_core::{BoxError, ConfigError, ErrorKind};

/// A failure to start a service.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration is invalid or does not match the database schema.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A database is unavailable or rejected an operation.
    #[error("{config_key}: {source}; {hint}")]
    Database {
        /// The config key of the database URL.
        config_key: String,
        /// The class of `source`.
        kind: ErrorKind,
        /// The suggested action for the operator.
        hint: &'static str,
        /// The failed operation and the driver's error.
        source: BoxError,
    },
    /// The listen address cannot be bound.
    #[error(
        "{config_key}: cannot listen on this address ({source}); \
         stop the process that uses the port, or configure another port"
    )]
    Listen {
        /// The config key of the listen address.
        config_key: String,
        /// The error of the `bind` call.
        source: io::Error,
    },
}

impl StartError {
    /// Returns the class of the error.
    pub fn get_kind(&self) -> ErrorKind {
        match self {
            Self::Database { kind, .. } => *kind,
            Self::Config(_) | Self::Listen { .. } => ErrorKind::Permanent,
        }
    }

    /// Returns whether a database is unavailable, in which case a later retry can succeed.
    pub fn is_outage(&self) -> bool {
        self.get_kind() == ErrorKind::Unavailable
    }
}
