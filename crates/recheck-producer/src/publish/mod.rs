//! Publishes messages and their tickets.

mod delay;
mod dispatcher;
mod half;
mod handle;
mod outgoing;
mod relay;
mod request;
#[cfg(test)]
mod tests;
mod tickets;

use recheck_core::BoxError;
use recheck_sql::DbError;
use recheck_transport::TransportError;

pub(crate) use self::{
    delay::{DelayReleaser, DelayedTopic},
    dispatcher::{Dispatcher, DispatcherContext},
    half::HalfMessagePreparer,
    relay::Relay,
    request::{PublishRequest, PublishResult},
};
pub use self::{half::Prepared, handle::ProducerHandle};
use crate::outbox::OutboxError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PublishError {
    #[error(transparent)]
    Source(#[from] BoxError),
    #[error("failed to load {id_count} messages: the source deferred all of them")]
    AllDeferred { id_count: usize },
    #[error(transparent)]
    Outbox(#[from] OutboxError),
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    Transport(#[from] TransportError),
}
