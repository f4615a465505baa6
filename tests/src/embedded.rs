//! Runs the producer and the consumer as a library inside the test process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures_util::future::BoxFuture;
use recheck::{Binding, Bytes, Failure, Handler, Message, Recheck, Tx};
use recheck_testkit::allocate_port;
use sqlx::{MySql, Postgres};
use tokio::time::Instant;

use crate::TestSystem;

/// A handler that inserts each message into `effects`.
pub struct RecordingHandler {
    topic: String,
    consumer: String,
}

impl RecordingHandler {
    pub fn new(topic: &str, consumer: &str) -> Self {
        Self { topic: topic.to_owned(), consumer: consumer.to_owned() }
    }
}

macro_rules! impl_recording_handler {
    ($engine:ty, $placeholders:literal) => {
        impl Handler<Bytes, $engine> for RecordingHandler {
            async fn handle(
                &self,
                tx: &mut Tx<$engine>,
                message: &Message<Bytes>,
            ) -> Result<(), Failure> {
                sqlx::query(concat!(
                    "INSERT INTO effects (topic, consumer, id, body) VALUES ",
                    $placeholders
                ))
                .bind(&self.topic)
                .bind(&self.consumer)
                .bind(message.id().as_str())
                .bind(String::from_utf8_lossy(message))
                .execute(&mut **tx)
                .await?;
                Ok(())
            }
        }
    };
}

impl_recording_handler!(Postgres, "($1, $2, $3, $4)");
impl_recording_handler!(MySql, "(?, ?, ?, ?)");

type HandlerScript = dyn for<'a> Fn(&'a mut Tx, &'a Message<Bytes>) -> BoxFuture<'a, Result<(), Failure>>
    + Send
    + Sync;

/// One invocation of a [`ScriptedHandler`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HandlerCall {
    pub attempt: u32,
    pub started_at: Instant,
}

/// A handler for `orders/billing` that inserts the effect and then runs the test's script in the
/// same transaction. Clones share their call history.
#[derive(Clone)]
pub struct ScriptedHandler {
    script: Arc<HandlerScript>,
    calls_by_id: Arc<Mutex<HashMap<String, Vec<HandlerCall>>>>,
}

impl ScriptedHandler {
    pub fn new<F>(script: F) -> Self
    where
        F: for<'a> Fn(&'a mut Tx, &'a Message<Bytes>) -> BoxFuture<'a, Result<(), Failure>>,
        F: Send + Sync + 'static,
    {
        Self { script: Arc::new(script), calls_by_id: Arc::default() }
    }

    /// Creates a handler from a synchronous `script` that does not use the transaction.
    pub fn from_fn(
        script: impl Fn(&Message<Bytes>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |_, message| Box::pin(std::future::ready(script(message))))
    }

    /// Returns the calls for `message_id`, oldest first.
    pub fn get_calls(&self, message_id: &str) -> Vec<HandlerCall> {
        self.calls_by_id.lock().unwrap().get(message_id).cloned().unwrap_or_default()
    }
}

impl Handler<Bytes> for ScriptedHandler {
    async fn handle(&self, tx: &mut Tx, message: &Message<Bytes>) -> Result<(), Failure> {
        let call = HandlerCall { attempt: message.attempt(), started_at: Instant::now() };
        self.calls_by_id.lock().unwrap().entry(message.id().to_string()).or_default().push(call);
        RecordingHandler::new("orders", "billing").handle(tx, message).await?;
        (self.script)(tx, message).await
    }
}

impl TestSystem {
    /// Returns a builder for the embedded producer `shop`, listening on the port in `SHOP_URL`.
    pub fn create_producer_builder(&self) -> recheck::Builder {
        Recheck::builder(self.build_producer_config(), self.shop_pool.clone()).producer("shop")
    }

    /// Builds the configuration for an embedded producer that listens on the port in `SHOP_URL`.
    pub fn build_producer_config(&self) -> recheck::Config {
        self.build_config(self.producer_port)
    }

    /// Starts an embedded consumer of `orders/billing`, with `handler` instead of the `sql` sink.
    pub async fn start_consumer(&self, handler: &ScriptedHandler) -> Recheck {
        self.start_consumer_with_binding(Binding::bytes(handler.clone())).await
    }

    /// Like [`Self::start_consumer`], for any `binding`.
    pub async fn start_consumer_with_binding(&self, binding: Binding) -> Recheck {
        self.start_consumer_on_pool(self.billing_pool.clone(), binding).await
    }

    /// Like [`Self::start_consumer_with_binding`], with the inbox in the database of `pool`.
    pub async fn start_consumer_on_pool<DB: recheck::Engine>(
        &self,
        pool: sqlx::Pool<DB>,
        binding: Binding<DB>,
    ) -> Recheck<DB> {
        let mut config = self.build_config(allocate_port());
        config.topics.get_mut("orders").unwrap().to.get_mut("billing").unwrap().sql = None;
        Recheck::builder(config, pool).bind("orders", "billing", binding).start().await.unwrap()
    }
}
