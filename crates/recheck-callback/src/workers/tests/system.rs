//! Runs the workers for the single pair `orders/billing`.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use recheck_core::{MessageId, Pair, settings::PairSettings};
use recheck_runtime::{Clock, Tasks, webhook::WebhookError};
use recheck_transport::{TopologyManager, memory::MemoryTransport};

use super::consumer::{ConsumerScript, ScriptedConsumer};
use crate::{
    ledger::{Ledger, MemoryLedger},
    model::{AlertNotification, PairCounts, PairStatus},
    operations::StatusReader,
    producer_client::{ProducerClient, fake::FakeProducer},
    state::{
        LedgerEntry,
        fixtures::{create_timestamp, parse_settings},
    },
    traffic::TrafficHistory,
    workers::{WorkerDependencies, alert_notifier::AlertSink, initialize_ledger, spawn_workers},
};

/// On the paused clock.
const WAIT_TIMEOUT: Duration = Duration::from_mins(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// TOML lines for the tables `[topics.orders]`, `[topics.orders.to.billing]` and `[alerts]`.
pub(super) struct TestConfig {
    pub(super) topic: &'static str,
    pub(super) pair: &'static str,
    pub(super) alerts: &'static str,
}

impl Default for TestConfig {
    fn default() -> Self {
        Self { topic: "recheck_after = '1s'\nsweep_every = '500ms'", pair: "", alerts: "" }
    }
}

/// Records alert notifications. Clones share their state.
#[derive(Clone, Default)]
pub(super) struct RecordingSink {
    pub(super) state: Arc<Mutex<SinkState>>,
}

#[derive(Default)]
pub(super) struct SinkState {
    pub(super) is_failing: bool,
    /// The id of every post, including the failed ones.
    pub(super) posted_ids: Vec<String>,
    pub(super) accepted: Vec<AlertNotification>,
}

#[async_trait]
impl AlertSink for RecordingSink {
    async fn post_notification(
        &self,
        id: &str,
        notification: &AlertNotification,
    ) -> Result<(), WebhookError> {
        let mut state = self.state.lock().unwrap();
        state.posted_ids.push(id.to_owned());
        if state.is_failing {
            return Err(WebhookError::Unreachable("connection refused".into()));
        }
        state.accepted.push(notification.clone());
        Ok(())
    }
}

pub(super) struct TestSystem {
    pub(super) pair: Pair,
    pub(super) transport: MemoryTransport,
    pub(super) ledger: Arc<MemoryLedger>,
    pub(super) producer: Arc<FakeProducer>,
    pub(super) traffic: Arc<TrafficHistory>,
    pub(super) alert_sink: RecordingSink,
    pub(super) status_reader: StatusReader,
    pair_settings: Arc<PairSettings>,
    _tasks: Tasks,
}

impl TestSystem {
    pub(super) async fn start(config: TestConfig) -> Self {
        let TestConfig { topic, pair, alerts } = config;
        let settings = Arc::new(parse_settings(&format!(
            "broker = {{}}\nproducers.shop = {{}}\n[alerts]\n{alerts}\n\
             [topics.orders]\nproducer = 'shop'\noutbox = true\n{topic}\n\
             [topics.orders.to.billing]\n{pair}"
        )));
        let pair_settings = settings.pairs.values().next().unwrap().clone();
        let pair = pair_settings.pair.clone();
        let clock = Clock::simulated(create_timestamp(0));
        let transport = MemoryTransport::new(&settings);
        transport.create_topology().await.unwrap();
        let ledger = Arc::new(MemoryLedger::new(clock));
        initialize_ledger(&*ledger, &settings).await.unwrap();
        let producer = Arc::new(FakeProducer::new(&pair_settings.topic, &transport, clock));
        let traffic = Arc::new(TrafficHistory::default());
        let alert_sink = RecordingSink::default();
        let dependencies = WorkerDependencies {
            settings: settings.clone(),
            ledger: ledger.clone(),
            transport: Arc::new(transport.clone()),
            producers: [(pair.topic.clone(), producer.clone() as Arc<dyn ProducerClient>)].into(),
            traffic: traffic.clone(),
            alert_sink: Some(Box::new(alert_sink.clone())),
            clock,
        };
        let mut tasks = Tasks::default();
        spawn_workers(dependencies, &mut tasks);
        Self {
            status_reader: StatusReader::new(settings, ledger.clone(), Arc::new(transport.clone())),
            pair,
            transport,
            ledger,
            producer,
            traffic,
            alert_sink,
            pair_settings,
            _tasks: tasks,
        }
    }

    pub(super) fn start_consumer(&self, script: ConsumerScript) -> ScriptedConsumer {
        ScriptedConsumer::spawn(self.transport.clone(), self.pair_settings.clone(), script)
    }

    pub(super) async fn send_messages(&self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            self.producer.send_message(&id.to_string()).await;
        }
    }

    pub(super) async fn load_pair_status(&self) -> PairStatus {
        self.status_reader.load_status().await.unwrap().pairs.remove(0)
    }

    pub(super) async fn load_entry(&self, id: &str) -> Option<LedgerEntry> {
        let id: MessageId = id.parse().unwrap();
        self.ledger.load_snapshot(&self.pair, &[&id]).await.unwrap().entries.remove(&id)
    }

    /// Waits until the pair's counts satisfy `predicate`, and returns them.
    pub(super) async fn wait_for_counts(
        &self,
        predicate: impl Fn(&PairCounts) -> bool,
    ) -> PairCounts {
        wait_until("the expected counts", async || {
            predicate(&self.load_pair_status().await.counts)
        })
        .await;
        self.load_pair_status().await.counts
    }
}

pub(super) async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + WAIT_TIMEOUT;
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "timed out waiting for {description}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub(super) async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
