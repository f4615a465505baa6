//! RabbitMQ errors, and their classification.

use lapin::{
    ErrorKind,
    protocol::{AMQPErrorKind, AMQPSoftError},
};
use recheck_transport::{OPERATION_TIMEOUT, TransportError, TransportErrorKind};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RabbitMqError {
    /// No node accepted a connection. `node` is the last one tried, without its credentials.
    #[error(
        "broker.url: cannot connect to {node} ({cause}); \
         check that RabbitMQ runs there, and the URL's user, password and vhost"
    )]
    Connect { node: String, cause: String },
    /// The broker refused the operation, or the connection failed during it.
    #[error("failed to {operation}")]
    Operation { operation: String, source: lapin::Error },
    #[error("failed to {operation}: the broker did not respond within {OPERATION_TIMEOUT:?}")]
    Timeout { operation: String },
    #[error("the broker has raised an alarm and blocks publishers; free its memory or disk space")]
    ResourceAlarm,
    #[error("queue {queue_name} refused a message, because it is full or does not exist")]
    Refused { queue_name: String },
    #[error(
        "{resource_type} {name:?} does not exist, and Recheck never declares a user-managed one; \
         create it, or correct its name"
    )]
    UserResourceMissing { resource_type: &'static str, name: String },
    /// The queue was deleted, or the channel closed.
    #[error("the broker ended the subscription to queue {queue_name}")]
    SubscriptionCancelled { queue_name: String },
}

impl RabbitMqError {
    pub(crate) fn is_not_found(&self) -> bool {
        self.get_reply_text(AMQPSoftError::NOTFOUND).is_some()
    }

    /// Turns a not-found error into one that tells the user to create the queue or exchange.
    pub(crate) fn name_user_resource(self, resource_type: &'static str, name: &str) -> Self {
        if self.is_not_found() {
            Self::UserResourceMissing { resource_type, name: name.to_owned() }
        } else {
            self
        }
    }

    /// Returns the broker's reply text, if it closed the channel over a request that can never
    /// succeed.
    pub(crate) fn get_precondition_failure(&self) -> Option<String> {
        self.get_reply_text(AMQPSoftError::PRECONDITIONFAILED)
    }

    fn get_reply_text(&self, reply_code: AMQPSoftError) -> Option<String> {
        let Self::Operation { source, .. } = self else { return None };
        let ErrorKind::ProtocolError(error) = source.kind() else { return None };
        (*error.kind() == AMQPErrorKind::Soft(reply_code)).then(|| error.get_message().to_string())
    }
}

impl From<RabbitMqError> for TransportError {
    fn from(error: RabbitMqError) -> Self {
        let kind = match error {
            RabbitMqError::Refused { .. } => TransportErrorKind::Refused,
            RabbitMqError::UserResourceMissing { .. } => TransportErrorKind::NotFound,
            _ if error.is_not_found() => TransportErrorKind::NotFound,
            _ => TransportErrorKind::Unavailable,
        };
        Self::new(kind, error)
    }
}

/// Runs `future` under [`OPERATION_TIMEOUT`], because lapin has no timeouts of its own. An error
/// reads "failed to {verb} {object}".
pub(crate) async fn run_amqp_operation<T>(
    verb: &'static str,
    object: &str,
    future: impl Future<Output = Result<T, lapin::Error>>,
) -> Result<T, RabbitMqError> {
    let describe = || format!("{verb} {object}");
    let result = tokio::time::timeout(OPERATION_TIMEOUT, future).await;
    result
        .map_err(|_| RabbitMqError::Timeout { operation: describe() })?
        .map_err(|source| RabbitMqError::Operation { operation: describe(), source })
}
