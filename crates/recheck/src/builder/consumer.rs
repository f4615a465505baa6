//! The builder's methods for embedded consumers.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use recheck_consumer::{BatchHandler, Binding, Consumer, Effect, Handler, InboxDatabase};
use recheck_core::{ConfigError, Event, Settings};
use recheck_runtime::{StartError, Tasks};
use recheck_sql::{Engine, MessageSender};
use recheck_transport::Transport;
use serde::de::DeserializeOwned;

use super::Builder;

pub(super) struct HandlerRegistration<DB> {
    topic: String,
    consumer: String,
    binding: Binding<DB>,
}

impl<DB: Engine> Builder<DB> {
    /// Serves the pair of `T`'s topic and `consumer`, with one message in each transaction.
    pub fn handle<T>(self, consumer: impl Into<String>, handler: impl Handler<T, DB>) -> Self
    where
        T: Event + DeserializeOwned + Send + Sync + 'static,
    {
        self.bind(T::TOPIC, consumer, Binding::json(handler))
    }

    /// Serves the pair of `T`'s topic and `consumer`, with a batch of messages in each transaction.
    pub fn handle_batch<T>(
        self,
        consumer: impl Into<String>,
        handler: impl BatchHandler<T, DB>,
    ) -> Self
    where
        T: Event + DeserializeOwned + Send + Sync + 'static,
    {
        self.bind(T::TOPIC, consumer, Binding::json_batch(handler))
    }

    /// Serves the pair of `T`'s topic and `consumer` with a handler that has no transaction. Its
    /// inbox is in the consumer's `database`, which may be Redis, or else in the pool's database.
    ///
    /// ```no_run
    /// # use recheck::{Config, Effect, Event, Failure, Message, Recheck};
    /// # #[derive(serde::Deserialize)] struct Paid { order: i64 }
    /// # impl Event for Paid { const TOPIC: &str = "payments"; }
    /// struct Receipts;
    ///
    /// impl Effect<Paid> for Receipts {
    ///     async fn handle(&self, paid: &Message<Paid>) -> Result<(), Failure> {
    ///         println!("mail {} for order {}", paid.id(), paid.order);
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # async fn run(config: Config) -> Result<Recheck, recheck::StartError> {
    /// Recheck::without_database(config).handle_effect("mail", Receipts).start().await
    /// # }
    /// ```
    pub fn handle_effect<T>(self, consumer: impl Into<String>, effect: impl Effect<T>) -> Self
    where
        T: Event + DeserializeOwned + Send + Sync + 'static,
    {
        self.bind(T::TOPIC, consumer, Binding::json_effect(effect))
    }

    /// Serves any pair. Use it for bodies that are not JSON, or for a topic that is named at run
    /// time.
    pub fn bind(
        mut self,
        topic: impl Into<String>,
        consumer: impl Into<String>,
        binding: Binding<DB>,
    ) -> Self {
        let registration =
            HandlerRegistration { topic: topic.into(), consumer: consumer.into(), binding };
        self.handlers.push(registration);
        self
    }

    /// A handler with a transaction needs the inbox in the application's pool. A consumer that has
    /// only effects prefers its configured `database`.
    fn select_inbox_database(
        &self,
        settings: &Settings,
        consumer: &str,
    ) -> Result<InboxDatabase, ConfigError> {
        let mut handlers = self.handlers.iter().filter(|handler| handler.consumer == consumer);
        let needs_transaction = handlers.any(|handler| handler.binding.needs_tx());
        let has_database = settings.get_consumer_or_default(consumer).database.is_set();
        if !needs_transaction && (has_database || self.pool.is_none()) {
            return InboxDatabase::from_settings(settings, consumer);
        }
        self.require_pool(format!("consumers.{consumer}")).map(InboxDatabase::Sql)
    }

    pub(super) async fn start_consumers(
        &self,
        settings: &Settings,
        tasks: &mut Tasks,
        transport: &Arc<dyn Transport>,
        sender: &Option<Arc<dyn MessageSender>>,
    ) -> Result<(), StartError> {
        let mut consumers = BTreeMap::new();
        for HandlerRegistration { topic, consumer: name, binding } in &self.handlers {
            let consumer = match consumers.entry(name) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let database = self.select_inbox_database(settings, name)?;
                    entry.insert(Consumer::new(settings, name, database))
                }
            };
            consumer.bind_handler(topic, binding.clone())?;
        }
        for consumer in consumers.into_values() {
            consumer.serve_http(tasks).await?;
            consumer.initialize_inbox().await?;
            consumer.start(tasks, transport.clone(), sender.clone());
        }
        Ok(())
    }
}
