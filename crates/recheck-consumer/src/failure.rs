//! The error type of handlers.

use std::{any::Any, error::Error, fmt, iter, time::Duration};

use recheck_core::{BoxError, Reason, format_error_chain, sanitize_error_text};
use recheck_sql::{classify_error, format_db_error};

/// The reason why a handler did not process a message. Its transaction is rolled back.
///
/// `?` converts any error that is `Send` and `Sync`, including boxed and `anyhow` errors, into a
/// [`Failure::retry`], or into a [`Failure::unavailable`] if its cause is a database outage.
#[derive(Debug, Clone)]
pub struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) text: String,
    pub(crate) min_retry_delay: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Retry,
    /// The ledger parks the message with this reason.
    Permanent(Reason),
    Unavailable,
    /// Another copy of the message is being processed concurrently.
    ConcurrentDuplicate,
}

impl Failure {
    /// A failure that a later attempt may not have. It counts towards the pair's `max_attempts`.
    pub fn retry(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Retry, cause)
    }

    /// Like [`Failure::retry`], but the next attempt is delayed by at least `delay`, even if the
    /// pair's backoff is shorter.
    pub fn retry_after(delay: Duration, cause: impl fmt::Display) -> Self {
        Self { min_retry_delay: delay, ..Self::retry(cause) }
    }

    /// A failure that every attempt would have. The message is parked immediately.
    pub fn permanent(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Permanent(Reason::Permanent), cause)
    }

    /// A dependency of the handler is unavailable. The pair pauses and probes, and the attempt
    /// does not count towards `max_attempts`.
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Unavailable, cause)
    }

    pub(crate) fn new(kind: FailureKind, cause: impl fmt::Display) -> Self {
        // The alternate format of an `anyhow::Error` includes its causes.
        let text = sanitize_error_text(&format!("{cause:#}"));
        Self { kind, text, min_retry_delay: Duration::ZERO }
    }

    fn from_error_chain(error: &(dyn Error + 'static)) -> Self {
        let is_unavailable = iter::successors(Some(error), |error| (*error).source())
            .filter_map(|cause| cause.downcast_ref::<sqlx::Error>())
            .any(|cause| classify_error(cause).is_unavailable());
        let text = error.downcast_ref().map_or_else(|| format_error_chain(error), format_db_error);
        if is_unavailable { Self::unavailable(text) } else { Self::retry(text) }
    }
}

impl<E: Into<BoxError> + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        // Boxing an `anyhow::Error` would hide the type of the error that it wraps.
        match (&error as &dyn Any).downcast_ref::<anyhow::Error>() {
            Some(error) => Self::from_error_chain(&**error),
            None => Self::from_error_chain(&*error.into()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use sqlx::Error::PoolTimedOut;

    use super::*;

    #[test]
    fn database_outage_is_detected_through_any_wrapper() {
        let failures = [
            Failure::from(PoolTimedOut),
            Failure::from(BoxError::from(PoolTimedOut)),
            Failure::from(anyhow!(PoolTimedOut)),
            Failure::from(anyhow!(PoolTimedOut).context("pricing")),
        ];
        for failure in failures {
            assert_eq!(failure.kind, FailureKind::Unavailable, "{failure}");
        }
    }

    #[test]
    fn text_includes_the_error_chain() {
        let create_error = || anyhow!("no digits").context("pricing");
        for failure in [Failure::from(create_error()), Failure::retry(create_error())] {
            assert_eq!(failure.kind, FailureKind::Retry);
            assert_eq!(failure.text, "pricing: no digits");
        }
    }
}
