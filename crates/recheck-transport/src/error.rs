//! The error of every transport operation.

use std::{error::Error, fmt};

use recheck_core::BoxError;

/// The cause of a [`TransportError`], classified once by the transport.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransportErrorKind {
    /// The broker is unreachable, timed out, blocks publishers, or ended a subscription.
    Unavailable,
    /// A queue or a route does not exist on the broker, or a name is not in the configuration.
    NotFound,
    /// One of Recheck's own queues is full or missing, and refused a ticket or a report.
    Refused,
}

/// A broker operation that did not complete. It displays as the transport's own error.
#[derive(Debug)]
pub struct TransportError {
    kind: TransportErrorKind,
    inner: BoxError,
}

impl TransportError {
    /// Wraps a transport's own error, whose message must name the operation and no credentials.
    pub fn new(kind: TransportErrorKind, inner: impl Into<BoxError>) -> Self {
        Self { kind, inner: inner.into() }
    }

    /// Returns the classified cause.
    pub fn kind(&self) -> TransportErrorKind {
        self.kind
    }

    /// Whether the kind is [`TransportErrorKind::NotFound`].
    pub fn is_not_found(&self) -> bool {
        self.kind == TransportErrorKind::NotFound
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}

impl Error for TransportError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.inner.source()
    }
}
