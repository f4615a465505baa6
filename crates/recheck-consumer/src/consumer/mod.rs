//! Assembles one consumer, embedded or standalone.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use recheck_core::{
    ConfigError, Pair, Settings,
    settings::{ConsumerSettings, PairSettings, SinkKind},
};
use recheck_runtime::{Clock, StartError, Tasks, http};
use recheck_sql::{DatabaseDiagnostics, MessageSender};
use recheck_transport::Transport;

use crate::{
    Binding, InboxDatabase,
    binding::{ErasedHandler, HandlerKind},
    execution::Executor,
    inbox::{Inbox, StoreFactory},
    reports::Reporter,
    sinks::SqlSink,
    worker::PairWorker,
};

/// A consumer that has not started: its inbox database, and the pairs that this process serves.
pub struct Consumer {
    settings: Settings,
    consumer_settings: Arc<ConsumerSettings>,
    database: InboxDatabase,
    bound_pairs: BTreeMap<Pair, BoundPair>,
    sql_sinks: Vec<Arc<SqlSink>>,
    sends_reports: bool,
    clock: Clock,
}

struct BoundPair {
    settings: Arc<PairSettings>,
    handler: ErasedHandler,
}

impl Consumer {
    /// Creates the consumer `name` with its inbox in `database`, and no bound pairs.
    pub fn new(settings: &Settings, name: &str, database: InboxDatabase) -> Self {
        Self {
            settings: settings.clone(),
            consumer_settings: settings.get_consumer_or_default(name),
            database,
            bound_pairs: BTreeMap::new(),
            sql_sinks: Vec::new(),
            sends_reports: true,
            clock: Clock::system(),
        }
    }

    /// Disables reports, for the benchmark's baseline without delivery guarantees.
    #[doc(hidden)]
    pub fn without_confirmations(self) -> Self {
        Self { sends_reports: false, ..self }
    }

    /// Sets the clock for expiry, shedding and report timestamps. The default is the system clock.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Binds the application's handler to this consumer's pair of `topic`.
    pub fn bind_handler<DB>(
        &mut self,
        topic: &str,
        binding: Binding<DB>,
    ) -> Result<(), ConfigError> {
        let pair_settings = self.settings.get_handler_pair(topic, &self.consumer_settings.name)?;
        if pair_settings.has_sink() || self.bound_pairs.contains_key(&pair_settings.pair) {
            let problem = "the pair already has a handler, `sql` or `url`; configure only one";
            return Err(pair_settings.to_error(problem));
        }
        self.bind_pair(pair_settings.clone(), binding.handler)
    }

    /// Binds each of this consumer's pairs that has `sql` or `url`, and returns the number of
    /// bound pairs.
    pub fn bind_sinks(&mut self) -> Result<usize, ConfigError> {
        let name = &self.consumer_settings.name;
        for pair_settings in Vec::from_iter(self.settings.list_consumer_pairs(name).cloned()) {
            if let Some(handler) = self.create_sink(&pair_settings)? {
                self.bind_pair(pair_settings, handler)?;
            }
        }
        Ok(self.bound_pairs.len())
    }

    fn create_sink(
        &mut self,
        settings: &PairSettings,
    ) -> Result<Option<ErasedHandler>, ConfigError> {
        match &settings.sink {
            SinkKind::Handler => Ok(None),
            SinkKind::Sql(statement) => {
                let pool =
                    self.database.as_pool().ok_or_else(|| self.create_non_sql_error(settings))?;
                let sink = Arc::new(SqlSink::new(settings, statement, pool)?);
                self.sql_sinks.push(sink.clone());
                Ok(Some(ErasedHandler { processor: sink, kind: HandlerKind::Batch }))
            }
            #[cfg(feature = "url")]
            SinkKind::Url { url, secret } => {
                let sink = crate::sinks::UrlSink::new(settings, url, secret)?;
                Ok(Some(ErasedHandler { processor: Arc::new(sink), kind: HandlerKind::Effect }))
            }
            #[cfg(not(feature = "url"))]
            SinkKind::Url { .. } => Ok(None),
        }
    }

    fn bind_pair(
        &mut self,
        settings: Arc<PairSettings>,
        handler: ErasedHandler,
    ) -> Result<(), ConfigError> {
        let requires_sql = handler.kind.requires_transaction() || settings.topic.ordered;
        if requires_sql && self.database.as_pool().is_none() {
            return Err(self.create_non_sql_error(&settings));
        }
        self.bound_pairs.insert(settings.pair.clone(), BoundPair { settings, handler });
        Ok(())
    }

    fn create_non_sql_error(&self, settings: &PairSettings) -> ConfigError {
        self.consumer_settings.database.to_error(format!(
            "it has no transactions, which pair {} requires for `ordered`, `sql` or its handler; \
             configure a SQL database",
            settings.pair
        ))
    }

    /// Creates or migrates the inbox tables, then calls [`Consumer::check_sinks`].
    pub async fn initialize_inbox(&self) -> Result<(), StartError> {
        self.database.migrate_schema(self.get_database_key()).await?;
        self.check_sinks().await
    }

    /// Checks that the database accepts each `sql` statement, without executing it.
    pub async fn check_sinks(&self) -> Result<(), StartError> {
        for sink in &self.sql_sinks {
            sink.check_statement(self.get_database_key()).await?;
        }
        Ok(())
    }

    /// Collects diagnostics of the inbox database, without modifying it.
    pub async fn diagnose_database(&self) -> Result<DatabaseDiagnostics, StartError> {
        self.database.collect_diagnostics(self.get_database_key(), self.clock).await
    }

    fn get_database_key(&self) -> &str {
        &self.consumer_settings.database.config_key
    }

    /// Serves health checks and metrics, if `consumers.NAME.listen` is set.
    pub async fn serve_http(&self, tasks: &mut Tasks) -> Result<(), StartError> {
        let listen = &self.consumer_settings.listen;
        if !listen.is_set() {
            return Ok(());
        }
        let health = tasks.get_health();
        let options =
            http::ServerOptions { listen, tls: None, health, routes: axum::Router::new() };
        http::start_server(tasks, options).await
    }

    /// Starts consuming. Call [`Consumer::initialize_inbox`] first. Messages that handlers send
    /// go through `sender`.
    pub fn start(
        self,
        tasks: &mut Tasks,
        transport: Arc<dyn Transport>,
        sender: Option<Arc<dyn MessageSender>>,
    ) {
        let store_factory = StoreFactory::new(&self.database, sender);
        for (pair, BoundPair { settings, handler }) in self.bound_pairs {
            let inbox = Inbox::new(store_factory.create_store(&settings));
            let system_name = transport.get_system_name();
            let executor = Executor::new(settings, inbox, handler, system_name, self.clock);
            let reporter = self.sends_reports.then(|| {
                Arc::new(Reporter::new(pair, transport.create_report_publisher(), self.clock))
            });
            let worker = PairWorker {
                subscriber: transport.clone(),
                pause_flags: transport.clone(),
                executor: Arc::new(executor),
                reporter,
            };
            worker.spawn_tasks(tasks);
        }
    }
}
