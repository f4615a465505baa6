//! The queries and changes that operators can request, independent of HTTP.
//!
//! The admin API and the dashboard both call [`Operations`]. A method that changes state or
//! returns message content takes an [`Operator`], so a read-only caller cannot reach it. Bulk
//! changes process one page per call, and the caller repeats the call until nothing changes.

mod action_log;
mod audit;
mod backfill;
mod dead_letters;
mod error;
mod messages;
mod pairs;
mod parked;
mod producers;
mod rewind;
mod status;

use std::sync::Arc;

use recheck_core::{
    Pair, Topic,
    settings::{PairSettings, Settings, TopicSettings},
};
use recheck_transport::{PauseFlags, QueueMonitor, TopologyManager, Transport};

pub(crate) use self::{action_log::Operator, error::OperationError, status::StatusReader};
use crate::{
    ledger::Ledger,
    model::{PairFilter, SystemStatus, TrafficPoint},
    producer_client::{ProducerClient, ProducerClients},
    state::PairSummary,
    traffic::TrafficHistory,
};

type OperationResult<T> = Result<T, OperationError>;

/// The entry point of every operator query and change.
pub(crate) struct Operations {
    settings: Arc<Settings>,
    ledger: Arc<dyn Ledger>,
    queue_monitor: Arc<dyn QueueMonitor>,
    pause_flags: Arc<dyn PauseFlags>,
    topology: Arc<dyn TopologyManager>,
    producers: ProducerClients,
    traffic: Arc<TrafficHistory>,
    status_reader: StatusReader,
}

impl Operations {
    /// Creates the operations. `producers` must have a client for every topic in `settings`.
    pub(crate) fn new(
        settings: Arc<Settings>,
        ledger: Arc<dyn Ledger>,
        transport: Arc<dyn Transport>,
        producers: ProducerClients,
        traffic: Arc<TrafficHistory>,
    ) -> Self {
        Self {
            status_reader: StatusReader::new(settings.clone(), ledger.clone(), transport.clone()),
            settings,
            ledger,
            queue_monitor: transport.clone(),
            pause_flags: transport.clone(),
            topology: transport,
            producers,
            traffic,
        }
    }

    pub(crate) fn get_settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns each pair's counts and condition, and the firing alerts.
    pub(crate) async fn load_status(&self) -> OperationResult<SystemStatus> {
        Ok(self.status_reader.load_status().await?)
    }

    /// Returns the traffic that this replica has sampled, summed over the pairs that match
    /// `filter`, oldest first.
    pub(crate) fn list_traffic_points(&self, filter: &PairFilter) -> Vec<TrafficPoint> {
        self.traffic.compute_points(|pair| filter.matches_pair(pair))
    }

    fn get_pair_settings(&self, pair: &Pair) -> OperationResult<&PairSettings> {
        self.settings.pairs.get(pair).map(Arc::as_ref).ok_or_else(|| {
            OperationError::PairNotConfigured {
                pair: pair.clone(),
                configured_pairs: self.settings.pairs.keys().cloned().collect(),
            }
        })
    }

    fn get_topic_settings(&self, topic: &Topic) -> OperationResult<&TopicSettings> {
        let settings = self.settings.topics.get(topic).map(Arc::as_ref);
        settings.ok_or_else(|| self.build_unknown_topic_error(topic))
    }

    fn get_producer_client(&self, topic: &Topic) -> OperationResult<&dyn ProducerClient> {
        let client = self.producers.get(topic);
        client.map(Arc::as_ref).ok_or_else(|| self.build_unknown_topic_error(topic))
    }

    fn build_unknown_topic_error(&self, topic: &Topic) -> OperationError {
        OperationError::TopicNotConfigured {
            topic: topic.clone(),
            configured_topics: self.settings.topics.keys().cloned().collect(),
        }
    }

    async fn load_pair_summary(&self, pair: &Pair) -> OperationResult<PairSummary> {
        let summary = self.ledger.load_pair_summary(pair).await?;
        summary.ok_or_else(|| OperationError::PairNotInLedger { pair: pair.clone() })
    }
}
