//! A transport that keeps its queues in memory, for tests.
//!
//! It measures delays with tokio's clock and performs no I/O, so it works under
//! `#[tokio::test(start_paused = true)]`. It does not enforce `max_queue_size`.

mod broker;
mod publisher;
mod subscription;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use recheck_core::{
    Pair,
    settings::{PairSettings, Settings},
};

use self::broker::{Broker, Payload, QueueId};
use crate::{
    CallbackQueue, PauseFlags, QueueMonitor, QueueStats, TopologyManager, TopologyReport,
    Transport, TransportError, TransportErrorKind,
    drain::{DrainDetector, QueueDepthDetector},
};

/// An in-memory broker with fault injection. Clones share its queues.
#[derive(Clone)]
pub struct MemoryTransport {
    broker: Arc<Broker>,
    pairs: Arc<[Pair]>,
}

impl MemoryTransport {
    /// Creates an available broker that has no queues yet.
    pub fn new(settings: &Settings) -> Self {
        Self { broker: Arc::default(), pairs: settings.pairs.keys().cloned().collect() }
    }

    /// Starts or ends an outage, during which every operation fails. Starting one ends all
    /// subscriptions, and keeps the queued messages.
    pub fn set_available(&self, is_available: bool) {
        self.broker.update_state(|state| {
            state.is_unavailable = !is_available;
            if !is_available {
                state.queues.values_mut().for_each(|queue| queue.end_all_subscriptions());
            }
        });
    }

    /// Deletes every queue, delayed ticket and pause flag.
    pub fn wipe_data(&self) {
        self.broker.update_state(|state| {
            state.queues.clear();
            state.delayed_tickets.clear();
            state.paused_pairs.clear();
        });
    }

    /// Discards the ready deliveries of `pair`, and returns their number.
    pub fn purge_pair_queue(&self, pair: &Pair) -> usize {
        self.purge_queue(&QueueId::Pair(pair.clone()))
    }

    /// Discards the ready deliveries of `queue`, and returns their number.
    pub fn purge_callback_queue(&self, queue: CallbackQueue) -> usize {
        self.purge_queue(&QueueId::Callback(queue))
    }

    /// Discards the tickets that are not due yet, and returns their number.
    pub fn purge_delayed_tickets(&self) -> usize {
        self.broker.update_state(|state| state.delayed_tickets.drain(..).count())
    }

    /// Groups up to `count` messages of each later batch into one delivery. The default is 1.
    pub fn set_max_messages_per_delivery(&self, count: usize) {
        self.broker.update_state(|state| state.max_messages_per_delivery = count);
    }

    /// Appends a delivery that cannot be decoded to the queue of `pair`.
    pub fn inject_malformed_delivery(&self, pair: &Pair, body: Bytes) {
        let queue_id = QueueId::Pair(pair.clone());
        self.broker.update_state(|state| {
            state.ensure_queue(&queue_id).push_payload(Payload::Malformed(body));
        });
    }

    /// Returns how many message copies have ever been enqueued for `pair`.
    pub fn get_published_count(&self, pair: &Pair) -> usize {
        self.broker.read_state(|state| state.published_counts.get(pair).copied().unwrap_or(0))
    }

    fn purge_queue(&self, queue_id: &QueueId) -> usize {
        self.broker.update_state(|state| {
            state.queues.get_mut(queue_id).map_or(0, |queue| queue.ready.drain(..).count())
        })
    }

    fn list_required_queues(&self) -> impl Iterator<Item = QueueId> {
        let pair_queues = self.pairs.iter().cloned().map(QueueId::Pair);
        pair_queues.chain(CallbackQueue::ALL.map(QueueId::Callback))
    }
}

impl Transport for MemoryTransport {
    fn get_system_name(&self) -> &'static str {
        "memory"
    }
}

#[async_trait]
impl PauseFlags for MemoryTransport {
    async fn is_paused(&self, pair: &Pair) -> Result<bool, TransportError> {
        self.broker.run_operation(|state| state.paused_pairs.contains(pair))
    }

    async fn set_paused(&self, pair: &Pair, is_paused: bool) -> Result<(), TransportError> {
        self.broker.run_operation(|state| {
            if is_paused {
                state.paused_pairs.insert(pair.clone());
            } else {
                state.paused_pairs.remove(pair);
            }
        })
    }
}

#[async_trait]
impl QueueMonitor for MemoryTransport {
    async fn get_queue_stats(&self, pair: &PairSettings) -> Result<QueueStats, TransportError> {
        let queue_id = QueueId::Pair(pair.pair.clone());
        let stats = self
            .broker
            .run_operation(|state| state.queues.get(&queue_id).map(|queue| queue.get_stats()))?;
        stats.ok_or_else(|| {
            let message = format!("queue {queue_id} does not exist");
            TransportError::new(TransportErrorKind::NotFound, message)
        })
    }

    fn get_drain_detector(&self, _: &Pair) -> &dyn DrainDetector {
        &QueueDepthDetector
    }

    fn find_pair_by_queue(&self, queue_name: &str) -> Option<Pair> {
        let (topic, consumer) = queue_name.split_once('/')?;
        Pair::parse(topic, consumer).ok()
    }
}

#[async_trait]
impl TopologyManager for MemoryTransport {
    async fn create_topology(&self) -> Result<(), TransportError> {
        self.broker.run_operation(|state| {
            for queue_id in self.list_required_queues() {
                state.ensure_queue(&queue_id);
            }
        })
    }

    async fn check_topology(&self) -> Result<TopologyReport, TransportError> {
        self.broker.run_operation(|state| {
            let missing = self.list_required_queues().filter(|id| !state.queues.contains_key(id));
            TopologyReport {
                queue_count: self.list_required_queues().count(),
                missing_queues: missing.map(|queue_id| queue_id.to_string()).collect(),
                findings: Vec::new(),
            }
        })
    }

    async fn restore_pair_queue(&self, pair: &PairSettings) -> Result<QueueStats, TransportError> {
        let queue_id = QueueId::Pair(pair.pair.clone());
        self.broker.run_operation(|state| state.ensure_queue(&queue_id).get_stats())
    }

    async fn delete_pair_queue(&self, pair: &Pair) -> Result<(), TransportError> {
        self.broker.run_operation(|state| {
            state.queues.remove(&QueueId::Pair(pair.clone()));
            state.paused_pairs.remove(pair);
        })
    }

    async fn delete_topology(&self) -> Result<(), TransportError> {
        self.broker.run_operation(|_| ())?;
        self.wipe_data();
        Ok(())
    }
}
