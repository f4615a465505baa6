//! The traits that applications implement, and the message type that they receive.

use std::{ops::Deref, sync::Arc};

use chrono::{DateTime, Utc};
use recheck_core::{Headers, MessageId};
use recheck_sql::{DefaultEngine, Engine, Tx};
use recheck_transport::ReceivedMessage;

use crate::Failure;

/// A received message with its decoded body.
///
/// It dereferences to the body, so `order.id` is a field of the body and `order.id()` is the
/// message id.
#[derive(Debug, Clone)]
pub struct Message<T> {
    pub(crate) decoded_body: T,
    pub(crate) received: Arc<ReceivedMessage>,
}

impl<T> Message<T> {
    /// Returns the decoded body.
    pub fn body(&self) -> &T {
        &self.decoded_body
    }

    /// Returns the message id, which is unique within the topic.
    pub fn id(&self) -> &MessageId {
        &self.received.envelope.id
    }

    /// Returns the attempt number, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.received.attempt.max(1)
    }

    /// Returns the time at which the producer wrote the message, or its due time if it was delayed.
    pub fn created(&self) -> DateTime<Utc> {
        self.received.envelope.created
    }

    /// Returns the business key, if the topic has versions or the producer set one.
    pub fn key(&self) -> Option<&str> {
        self.received.envelope.key.as_deref()
    }

    /// Returns the headers that the producer set.
    pub fn headers(&self) -> &Headers {
        &self.received.envelope.headers
    }
}

impl<T> Deref for Message<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.decoded_body
    }
}

/// Processes one message in its own transaction.
///
/// Writes through `tx` commit once, regardless of how many copies of the message arrive. Any other
/// side effect may be repeated.
pub trait Handler<T, DB: Engine = DefaultEngine>: Send + Sync + 'static {
    /// Processes `message`. Recheck commits `tx` if this returns `Ok`.
    fn handle(
        &self,
        tx: &mut Tx<DB>,
        message: &Message<T>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Processes the queued messages, up to the pair's `batch_size`, in one transaction.
///
/// A failed batch is bisected: the handler is called again with each half, recursively, until the
/// failing message is the only one in its batch.
pub trait BatchHandler<T, DB: Engine = DefaultEngine>: Send + Sync + 'static {
    /// Processes `messages`, none of which has been processed before.
    fn handle(
        &self,
        tx: &mut Tx<DB>,
        messages: &[Message<T>],
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Processes one message without a database transaction, for example by sending an e-mail.
///
/// The inbox records the id after the effect, so a crash between the two repeats the effect. Pass
/// the message id to the receiver as an idempotency key.
pub trait Effect<T>: Send + Sync + 'static {
    /// Processes `message`.
    fn handle(&self, message: &Message<T>) -> impl Future<Output = Result<(), Failure>> + Send;
}
