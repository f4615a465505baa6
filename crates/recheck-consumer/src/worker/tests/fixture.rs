//! A running worker on `MemoryTransport`, with a handler that each test defines.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use recheck_core::{MessageId, settings::PairSettings};
use recheck_proto::{self as proto, Report};
use recheck_runtime::{Clock, RunningService, Tasks};
use recheck_sql::AnyTx;
use recheck_transport::{
    CallbackContent, CallbackDelivery, CallbackQueue, OutgoingMessage, PublishOutcome,
    PublisherFactory, QueueMonitor, QueueStats, ReceivedMessage, Subscriber, Subscription,
    TopologyManager, memory::MemoryTransport,
};
use tokio::{
    sync::RwLock,
    time::{Instant, sleep},
};

use crate::{
    Failure,
    binding::{BatchProcessor, ErasedHandler, HandlerKind},
    execution::Executor,
    inbox::{Inbox, InboxStore, memory::MemoryStore},
    reports::Reporter,
    test_support::{CREATION_TIME, create_message, create_settings, get_pair_settings},
    worker::PairWorker,
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

type HandlerFunction = dyn Fn(Vec<String>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;

/// Records the ids of each call, and passes them to a function.
#[derive(Clone)]
pub(super) struct TestHandler {
    function: Arc<HandlerFunction>,
    kind: HandlerKind,
    calls: Arc<Mutex<Vec<Vec<String>>>>,
}

impl TestHandler {
    /// Creates a single-message handler.
    pub(super) fn new<F>(function: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handler = Self::new_batch(move |mut ids| function(ids.remove(0)));
        Self { kind: HandlerKind::SingleMessage, ..handler }
    }

    pub(super) fn new_batch<F>(function: impl Fn(Vec<String>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let function = Arc::new(move |ids| function(ids).boxed());
        Self { function, kind: HandlerKind::Batch, calls: Arc::default() }
    }

    pub(super) fn new_succeeding() -> Self {
        Self::new(|_| async { Ok(()) })
    }

    pub(super) fn list_calls(&self) -> Vec<Vec<String>> {
        self.calls.lock().unwrap().clone()
    }

    pub(super) fn list_handled_ids(&self) -> Vec<String> {
        self.list_calls().concat()
    }
}

#[async_trait]
impl BatchProcessor for TestHandler {
    async fn process_batch(
        &self,
        _: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        if batch.is_empty() {
            return Ok(());
        }
        let ids = batch.iter().map(|message| &message.envelope.id).map(MessageId::to_string);
        let ids = Vec::from_iter(ids);
        self.calls.lock().unwrap().push(ids.clone());
        (self.function)(ids).await
    }
}

/// The content of every report received so far.
#[derive(Debug, Default)]
pub(super) struct ReportLog {
    pub(super) confirmed_ids: Vec<String>,
    pub(super) duplicate_count: u32,
    pub(super) failures: Vec<proto::Failure>,
    pub(super) held_ids: Vec<String>,
    pub(super) heartbeats: Vec<Vec<String>>,
    pub(super) pause_reasons: Vec<String>,
}

impl ReportLog {
    fn append_report(&mut self, report: Report) {
        self.confirmed_ids.extend(report.ids);
        self.duplicate_count += report.duplicates;
        self.failures.extend(report.failures);
        self.held_ids.extend(report.held.into_iter().map(|held| held.id));
        self.heartbeats.extend(Some(report.in_hand).filter(|ids| !ids.is_empty()));
        self.pause_reasons.extend(Some(report.paused).filter(|reason| !reason.is_empty()));
    }
}

pub(super) struct WorkerFixture {
    pub(super) transport: MemoryTransport,
    pub(super) settings: Arc<PairSettings>,
    pub(super) store: MemoryStore,
    pub(super) reports: ReportLog,
    report_subscription: Box<dyn Subscription<CallbackDelivery>>,
    clock: Clock,
}

impl WorkerFixture {
    pub(super) async fn new(topic_toml: &str, pair_toml: &str) -> Self {
        let settings = create_settings(topic_toml, pair_toml);
        let transport = MemoryTransport::new(&settings);
        transport.create_topology().await.unwrap();
        let subscription = transport.subscribe_to_callback_queue(CallbackQueue::Reports, 1000);
        Self {
            report_subscription: subscription.await.unwrap(),
            transport,
            settings: get_pair_settings(&settings),
            store: MemoryStore::default(),
            reports: ReportLog::default(),
            clock: Clock::simulated(CREATION_TIME),
        }
    }

    /// Dropping the result aborts the worker's tasks, like a process crash.
    pub(super) fn start_worker(&self, handler: &TestHandler) -> RunningService {
        self.start_worker_with_store(handler, Box::new(self.store.clone()))
    }

    pub(super) fn start_worker_with_store(
        &self,
        handler: &TestHandler,
        store: Box<dyn InboxStore>,
    ) -> RunningService {
        let handler = ErasedHandler { processor: Arc::new(handler.clone()), kind: handler.kind };
        let executor =
            Executor::new(self.settings.clone(), Inbox::new(store), handler, "test", self.clock)
                .with_process_lock(Box::leak(Box::new(RwLock::new(()))));
        let publisher = self.transport.create_report_publisher();
        let worker = PairWorker {
            subscriber: Arc::new(self.transport.clone()),
            pause_flags: Arc::new(self.transport.clone()),
            executor: Arc::new(executor),
            reporter: Some(Arc::new(Reporter::new(
                self.settings.pair.clone(),
                publisher,
                self.clock,
            ))),
        };
        let mut tasks = Tasks::default();
        worker.spawn_tasks(&mut tasks);
        tasks.into_running(Duration::from_secs(10))
    }

    /// Publishes one batch, whose ids must be distinct.
    pub(super) async fn publish_messages(
        &self,
        messages: impl IntoIterator<Item = ReceivedMessage>,
    ) {
        let batch: Vec<_> = messages
            .into_iter()
            .map(|message| OutgoingMessage::new(message.envelope, message.attempt).unwrap())
            .collect();
        let publisher = self.transport.create_topic_publisher(&self.settings.topic);
        let outcomes = publisher.publish_batch(&batch).await.unwrap();
        assert!(outcomes.iter().all(|outcome| *outcome == PublishOutcome::Confirmed));
    }

    pub(super) async fn publish_ids(&self, ids: impl IntoIterator<Item = u32>) {
        self.publish_messages(ids.into_iter().map(|id| create_message(&id.to_string(), None)))
            .await;
    }

    pub(super) async fn get_queue_stats(&self) -> QueueStats {
        self.transport.get_queue_stats(&self.settings).await.unwrap()
    }

    /// Sleeps for `duration`, then appends the reports that arrived to `self.reports`.
    pub(super) async fn advance_time(&mut self, duration: Duration) {
        sleep(duration).await;
        for delivery in self.report_subscription.take_deliveries().await.unwrap() {
            let Ok(CallbackContent::Report(report)) = delivery.content else {
                panic!("expected a report, found {delivery:?}");
            };
            self.reports.append_report(report);
            self.report_subscription.acknowledge_deliveries(&[delivery.id]).await.unwrap();
        }
    }

    pub(super) async fn wait_until(&mut self, condition: impl AsyncFn(&Self) -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !condition(self).await {
            assert!(Instant::now() < deadline, "condition timed out with {:?}", self.reports);
            self.advance_time(Duration::from_millis(10)).await;
        }
    }

    pub(super) async fn wait_for_confirmations(&mut self, count: usize) {
        self.wait_until(async |fixture| fixture.reports.confirmed_ids.len() >= count).await;
        assert_eq!(self.reports.confirmed_ids.len(), count);
    }

    pub(super) async fn wait_for_failure(&mut self) -> proto::Failure {
        self.wait_until(async |fixture| !fixture.reports.failures.is_empty()).await;
        assert_eq!(self.reports.failures.len(), 1, "{:?}", self.reports.failures);
        self.reports.failures[0].clone()
    }

    /// Stops `worker`, which requeues whatever it has not acknowledged.
    pub(super) async fn assert_all_acknowledged(&self, worker: RunningService) {
        worker.shutdown().await.unwrap();
        assert_eq!(self.get_queue_stats().await, QueueStats::default());
    }
}
