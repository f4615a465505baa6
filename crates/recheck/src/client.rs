//! The handle that an application keeps.

use std::{
    fmt::{self, Display},
    sync::Arc,
};

use recheck_core::{Config, Draft};
use recheck_runtime::{RunningService, TaskFailed};
use recheck_sql::{DefaultEngine, Engine, MessageSender, Receipt, SendError, Tx};
use tokio::sync::Mutex;

use crate::Builder;

/// A running producer, consumer, or both. Clones share it.
///
/// Dropping the last clone aborts its tasks. No message is lost, but [`Recheck::shutdown`] causes
/// fewer redeliveries.
pub struct Recheck<DB: Engine = DefaultEngine> {
    pub(crate) pool: Option<sqlx::Pool<DB>>,
    pub(crate) sender: Option<Arc<dyn MessageSender>>,
    #[cfg(feature = "producer")]
    pub(crate) producer: Option<Arc<recheck_producer::ProducerHandle>>,
    /// `None` after [`Recheck::shutdown`].
    pub(crate) service: Arc<Mutex<Option<RunningService>>>,
}

impl Recheck {
    /// Like [`Recheck::builder`], for a process whose handlers are all effects.
    pub fn without_database(config: Config) -> Builder {
        Builder::new(config, None)
    }
}

impl<DB: Engine> Recheck<DB> {
    /// Creates the builder of what runs in this process. Sources and inboxes are in `pool`'s
    /// database, on PostgreSQL, MySQL or MariaDB.
    pub fn builder(config: Config, pool: sqlx::Pool<DB>) -> Builder<DB> {
        Builder::new(config, Some(pool))
    }

    /// Begins a transaction whose messages are published after it commits.
    pub async fn begin(&self) -> Result<Tx<DB>, sqlx::Error> {
        let Some(pool) = &self.pool else {
            let message =
                "`Recheck::begin` requires a pool, and this instance was built with no pool";
            return Err(sqlx::Error::Configuration(message.into()));
        };
        Ok(Tx::new(pool.begin().await?, self.sender.clone()))
    }

    /// Prepares a half message. Call it before the business transaction commits.
    ///
    /// This is the only method that waits for the broker, for up to ten seconds. If it fails, do
    /// not commit.
    #[cfg(feature = "producer")]
    pub async fn prepare(
        &self,
        topic: &str,
        id: impl Display,
    ) -> Result<crate::source::Prepared, SendError> {
        let id = id.to_string();
        self.producer.as_ref().ok_or(SendError::NoProducer)?.prepare_message(topic, &id).await
    }

    /// Returns the receipt for a row that the application writes in a transaction that it manages
    /// itself. Pass the receipt to [`Recheck::publish`] after the commit.
    pub fn row(&self, topic: &str, id: impl Display) -> Result<Receipt, SendError> {
        self.get_sender()?.create_row_receipt(topic, &id.to_string())
    }

    /// Inserts a message into the outbox, in a transaction that the application manages itself.
    pub async fn insert(
        &self,
        connection: &mut DB::Connection,
        draft: Draft,
    ) -> Result<Receipt, SendError> {
        self.get_sender()?.insert_message(DB::wrap_connection(connection), draft).await
    }

    /// Publishes messages after the application's own commit, without waiting for the broker.
    ///
    /// It is safe to call it before the commit, after a rollback, or not at all: only committed
    /// messages are published, and the sweep finds those that were missed.
    ///
    /// ```no_run
    /// # async fn run(recheck: recheck::Recheck, pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut tx = pool.begin().await?;
    /// let receipt = recheck.insert(&mut tx, recheck::Draft::new("payments", "{}")).await?;
    /// tx.commit().await?;
    /// recheck.publish([receipt]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn publish(&self, receipts: impl IntoIterator<Item = Receipt>) {
        if let Some(sender) = &self.sender {
            sender.publish_receipts(receipts.into_iter().collect());
        }
    }

    /// Stops consuming, and waits up to `shutdown_timeout` for the messages in flight.
    pub async fn shutdown(&self) -> Result<(), TaskFailed> {
        match self.service.lock().await.take() {
            Some(service) => service.shutdown().await,
            None => Ok(()),
        }
    }

    /// Waits until a background task has ended unexpectedly, as when a custom source panics. The
    /// application should then exit. An unavailable server is retried, and never ends a task.
    pub async fn failed(&self) -> TaskFailed {
        let failure = self.service.lock().await.as_ref().map(RunningService::wait_for_failure);
        match failure {
            Some(failure) => failure.await,
            None => std::future::pending().await,
        }
    }

    fn get_sender(&self) -> Result<&dyn MessageSender, SendError> {
        self.sender.as_deref().ok_or(SendError::NoProducer)
    }
}

impl<DB: Engine> Clone for Recheck<DB> {
    fn clone(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            sender: self.sender.clone(),
            #[cfg(feature = "producer")]
            producer: self.producer.clone(),
            service: self.service.clone(),
        }
    }
}

impl<DB: Engine> fmt::Debug for Recheck<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recheck").finish_non_exhaustive()
    }
}
