//! The error of a call to a producer, as plain data that the state machines can take as input.

use recheck_core::ProducerName;

/// A failed call to a producer. Whatever the cause, it counts as an outage and uses up no attempt.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("producers.{producer}.url: failed to {operation}: {cause}")]
pub(crate) struct ProducerCallError {
    pub(crate) producer: ProducerName,
    /// A verb phrase with the request's values, such as `list the messages of topic orders`.
    pub(crate) operation: String,
    pub(crate) cause: String,
    pub(crate) kind: ProducerErrorKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProducerErrorKind {
    /// The producer does not have the requested resource.
    NotFound,
    /// The producer does not implement the RPC.
    Unimplemented,
    Other,
}

impl ProducerCallError {
    /// Returns the producer's error message if the kind is [`ProducerErrorKind::NotFound`].
    pub(crate) fn get_not_found_message(&self) -> Option<&str> {
        (self.kind == ProducerErrorKind::NotFound).then_some(&self.cause)
    }
}
