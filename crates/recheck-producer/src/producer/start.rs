//! Starts a producer's gRPC server and background tasks.

use std::{collections::BTreeMap, sync::Arc};

use recheck_core::{ConfigError, settings::SourceKind};
use recheck_runtime::{
    ConcurrencyLimiter, Health, Phase, RetrySupervisor, StartError, Tasks, Tokens, http,
};
use recheck_transport::Transport;
use uuid::Uuid;

use super::Producer;
use crate::{
    ProducerMode,
    grpc::GrpcService,
    publish::{
        DelayReleaser, DelayedTopic, Dispatcher, DispatcherContext, HalfMessagePreparer,
        ProducerHandle, Relay,
    },
    store::OutboxPruner,
};

impl Producer {
    /// Starts the gRPC server, initializes the store, and spawns the publishing tasks on `tasks`.
    ///
    /// A standalone producer waits while its database is unavailable. An embedded one fails.
    pub async fn start(
        self,
        tasks: &mut Tasks,
        transport: Arc<dyn Transport>,
    ) -> Result<Arc<ProducerHandle>, StartError> {
        let handle = self.create_handle(tasks, transport)?;
        self.start_grpc_server(tasks, &handle).await?;
        match self.mode {
            ProducerMode::Embedded => self.initialize_store().await?,
            ProducerMode::Standalone => {
                let supervisor = RetrySupervisor::new("starting", &self.settings.name);
                supervisor.retry_while_unavailable(|| self.initialize_store()).await?;
            }
        }
        for dispatcher in handle.dispatchers.values() {
            self.spawn_topic_tasks(tasks, dispatcher);
        }
        self.spawn_delay_releaser(tasks, &handle);
        Ok(Arc::new(handle))
    }

    /// Creates each topic's dispatcher, and spawns the preparer of each half topic.
    fn create_handle(
        &self,
        tasks: &mut Tasks,
        transport: Arc<dyn Transport>,
    ) -> Result<ProducerHandle, ConfigError> {
        let context = DispatcherContext {
            system_name: transport.get_system_name(),
            publisher_factory: transport,
            publish_limiter: ConcurrencyLimiter::default(),
            clock: self.clock,
        };
        let mut dispatchers = BTreeMap::new();
        let mut preparers = BTreeMap::new();
        for topic in &self.topics {
            let source = self.get_source(topic)?;
            let half_source = self.half_sources.get(&topic.name).cloned();
            let dispatcher =
                Arc::new(Dispatcher::new(&context, topic.clone(), source, half_source));
            if topic.source == SourceKind::HalfMessage {
                let (preparer, receiver) = HalfMessagePreparer::new(&context, dispatcher.clone());
                tasks.spawn(Phase::Publish, |shutdown| {
                    preparer.clone().run_until_shutdown(receiver, shutdown)
                });
                preparers.insert(topic.name.clone(), preparer);
            }
            dispatchers.insert(topic.name.clone(), dispatcher);
        }
        Ok(ProducerHandle { dispatchers, preparers, clock: self.clock })
    }

    async fn start_grpc_server(
        &self,
        tasks: &mut Tasks,
        handle: &ProducerHandle,
    ) -> Result<(), StartError> {
        let tokens = Tokens::load(&self.settings.token)?;
        let sources = self.store.sources.iter();
        let service = GrpcService {
            dispatchers: handle.dispatchers.clone(),
            outboxes: sources
                .map(|(topic, source)| (topic.clone(), source.outbox.clone()))
                .collect(),
            checkpoints: self.store.checkpoints.clone(),
            maintenance_limiter: self.maintenance_limiter.clone(),
            clock: self.clock,
        };
        let health = match self.mode {
            // A broker outage must not make the host application fail its readiness probe.
            ProducerMode::Embedded => Health::new_ready(),
            ProducerMode::Standalone => tasks.get_health(),
        };
        let options = http::ServerOptions {
            listen: &self.settings.listen,
            tls: Some(&self.settings.server_tls),
            health,
            routes: service.into_router(tokens).await,
        };
        http::start_server(tasks, options).await
    }

    fn spawn_topic_tasks(&self, tasks: &mut Tasks, dispatcher: &Arc<Dispatcher>) {
        let topic = &dispatcher.topic;
        tasks.spawn(Phase::Publish, |shutdown| dispatcher.clone().run_publish_loop(shutdown));
        tasks.spawn(Phase::Report, |shutdown| dispatcher.clone().run_ticket_loop(shutdown));
        let Some(source) = self.store.sources.get(&topic.name) else { return };
        let pruner = OutboxPruner {
            topic: topic.clone(),
            outbox: source.outbox.clone(),
            checkpoints: self.store.checkpoints.clone(),
            maintenance_limiter: self.maintenance_limiter.clone(),
        };
        tasks.spawn(Phase::Intake, |shutdown| pruner.run_until_shutdown(shutdown));
        if self.mode == ProducerMode::Standalone {
            let relay = Relay {
                dispatcher: dispatcher.clone(),
                outbox: source.outbox.clone(),
                checkpoints: self.store.checkpoints.clone(),
                lease_owner: Uuid::new_v4().to_string(),
                topic_count: self.store.sources.len().try_into().unwrap_or(u32::MAX),
            };
            let supervisor = tasks.get_health().register_task("relaying", &topic.name);
            tasks.spawn(Phase::Intake, |shutdown| relay.run_until_shutdown(supervisor, shutdown));
        }
    }

    fn spawn_delay_releaser(&self, tasks: &mut Tasks, handle: &ProducerHandle) {
        let mut topics = BTreeMap::new();
        for topic in self.topics.iter().filter(|topic| topic.source.is_outbox()) {
            let dispatcher = handle.dispatchers[&topic.name].clone();
            let outbox = self.store.sources[&topic.name].outbox.clone();
            topics.insert(topic.name.clone(), DelayedTopic { dispatcher, outbox });
        }
        if topics.is_empty() {
            return;
        }
        let releaser =
            DelayReleaser { topics, catalog: self.store.catalog.clone(), mode: self.mode };
        let supervisor = RetrySupervisor::new("releasing", &self.settings.name);
        tasks.spawn(Phase::Intake, |shutdown| releaser.run_until_shutdown(supervisor, shutdown));
    }
}
