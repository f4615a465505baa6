//! A transaction that publishes its messages after it commits.
//!
//! Both applications and handlers use it, so it is in a crate that the producer and the consumer
//! share.

mod engine;
mod sender;

use std::{
    fmt::{self, Display},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use recheck_core::{Draft, Event, MessageId};
use serde::Serialize;
use sqlx::Transaction;

pub use self::{
    engine::{AnyConnection, AnyTx, DefaultEngine, Engine},
    sender::{MessageSender, Receipt, SendError},
};

/// A database transaction that can send messages. It dereferences to the sqlx connection.
///
/// Dropping it rolls the transaction back, and publishes nothing.
pub struct Tx<DB: Engine = DefaultEngine> {
    transaction: Transaction<'static, DB>,
    /// `None` if no producer runs in this process.
    sender: Option<Arc<dyn MessageSender>>,
    receipts: Vec<Receipt>,
}

impl<DB: Engine> Tx<DB> {
    #[doc(hidden)]
    pub fn new(
        transaction: Transaction<'static, DB>,
        sender: Option<Arc<dyn MessageSender>>,
    ) -> Self {
        Self { transaction, sender, receipts: Vec::new() }
    }

    /// Sends a row that this transaction wrote to the table of `topic`. It executes no statement.
    ///
    /// `id` is the row's key, or `key:version` if the topic has versions.
    pub fn send_row(&mut self, topic: &str, id: impl Display) -> Result<(), SendError> {
        let sender = self.sender.as_ref().ok_or(SendError::NoProducer)?;
        self.receipts.push(sender.create_row_receipt(topic, &id.to_string())?);
        Ok(())
    }

    /// Sends `event` as JSON through the outbox, with one insert.
    pub async fn send<T: Event + Serialize>(&mut self, event: &T) -> Result<MessageId, SendError> {
        self.send_draft(Draft::of(event)?).await
    }

    /// Sends `draft`, whose body may be any bytes, through the outbox, with one insert.
    pub async fn send_draft(&mut self, draft: Draft) -> Result<MessageId, SendError> {
        let sender = self.sender.as_ref().ok_or(SendError::NoProducer)?;
        let connection = DB::wrap_connection(&mut self.transaction);
        let receipt = sender.insert_message(connection, draft).await?;
        self.receipts.push(receipt.clone());
        Ok(receipt.id)
    }

    /// Commits the transaction, and queues its messages for publishing. It does not wait for the
    /// broker.
    pub async fn commit(self) -> Result<(), sqlx::Error> {
        self.transaction.commit().await?;
        if let Some(sender) = self.sender {
            sender.publish_receipts(self.receipts);
        }
        Ok(())
    }

    /// Rolls the transaction back, and discards its messages.
    pub async fn rollback(self) -> Result<(), sqlx::Error> {
        self.transaction.rollback().await
    }

    /// Queues the messages for publishing, after the inbox has executed its own `COMMIT`.
    #[doc(hidden)]
    pub fn publish_committed(&mut self) {
        if let Some(sender) = &self.sender {
            sender.publish_receipts(std::mem::take(&mut self.receipts));
        }
    }
}

impl<DB: Engine> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.transaction
    }
}

impl<DB: Engine> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.transaction
    }
}

impl<DB: Engine> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("receipts", &self.receipts).finish_non_exhaustive()
    }
}
