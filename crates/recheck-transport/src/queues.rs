//! Pause flags, queue statistics and topology.

use async_trait::async_trait;
use recheck_core::{Pair, settings::PairSettings};

use crate::{TransportError, drain::DrainDetector};

/// The flag through which the callback service tells a pair's consumers to stop consuming.
///
/// The flag is lost with the broker's data. The ledger holds the authoritative value.
#[async_trait]
pub trait PauseFlags: Send + Sync {
    /// Reads the flag of `pair`. A flag that was never set reads as `false`.
    async fn is_paused(&self, pair: &Pair) -> Result<bool, TransportError>;

    /// Sets or clears the flag of `pair`. The operation is idempotent.
    async fn set_paused(&self, pair: &Pair, is_paused: bool) -> Result<(), TransportError>;
}

/// A sample of a pair's queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueStats {
    /// The number of deliveries that no consumer has received yet.
    pub ready_count: u32,
    /// The number of subscriptions. It may also be 0 because the broker cannot reach the queue,
    /// and then `ready_count` is 0 regardless of the queue's content.
    pub consumer_count: u32,
}

/// Observes pairs' queues, to distinguish lost messages from waiting ones.
#[async_trait]
pub trait QueueMonitor: Send + Sync {
    /// Samples the queue of `pair`. The error's kind is `NotFound` if the queue does not exist.
    async fn get_queue_stats(&self, pair: &PairSettings) -> Result<QueueStats, TransportError>;

    /// Returns the detector that interprets the samples and the progress reports of `pair`.
    fn get_drain_detector(&self, pair: &Pair) -> &dyn DrainDetector;

    /// Returns the pair whose queue has the name `queue_name`.
    fn find_pair_by_queue(&self, queue_name: &str) -> Option<Pair>;
}

/// The result of comparing the broker's topology with the configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopologyReport {
    /// The number of queues that the configuration requires.
    pub queue_count: usize,
    /// The names of Recheck's own queues that do not exist, which
    /// [`TopologyManager::create_topology`] would create.
    pub missing_queues: Vec<String>,
    /// Each other mismatch, with the action that fixes it.
    pub findings: Vec<String>,
}

/// Creates, checks and deletes queues and routes.
#[async_trait]
pub trait TopologyManager: Send + Sync {
    /// Creates everything that the configuration requires, and fails if a user-managed queue or
    /// route is missing. The operation is idempotent.
    async fn create_topology(&self) -> Result<(), TransportError>;

    /// Compares the broker's topology with the configuration.
    async fn check_topology(&self) -> Result<TopologyReport, TransportError>;

    /// Recreates the queue of `pair` and its route from the topic, if either is missing, and
    /// returns a sample of the queue.
    async fn restore_pair_queue(&self, pair: &PairSettings) -> Result<QueueStats, TransportError>;

    /// Deletes the queue and the pause flag of `pair`, which has left the configuration.
    async fn delete_pair_queue(&self, pair: &Pair) -> Result<(), TransportError>;

    /// Deletes everything that [`TopologyManager::create_topology`] creates, with its content.
    async fn delete_topology(&self) -> Result<(), TransportError>;
}
