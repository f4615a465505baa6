//! The status of pairs and producers, and traffic rates.

use chrono::{DateTime, Utc};
use recheck_core::{ConsumerName, Pair, ProducerName, Topic};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

// Resolves the link in the doc comment of `PairStatus`, which uses the OpenAPI schema name.
#[cfg(doc)]
use self::SystemStatus as Status;
use super::{Alert, Severity, StatusText, matches_pair_criteria};

// The ledger stores this struct as JSON. Because of `#[serde(default)]`, a renamed field would
// load as zero without an error.
/// A pair's totals since its ledger began. Pruning does not lower them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Counts)]
pub struct PairCounts {
    /// Messages whose effects are committed.
    pub confirmed: u64,
    /// Messages that failed, or that a re-check found unconfirmed.
    pub pending: u64,
    /// Those of the pending that wait for an earlier message of their key.
    pub held: u64,
    /// Messages that wait for an operator.
    pub parked: u64,
    /// Messages that were given up on purpose.
    pub closed: u64,
    /// Those of the closed that expired.
    pub expired: u64,
    /// Those of the closed that were shed.
    pub shed: u64,
    /// Copies that the producer was asked for and sent.
    pub redelivered: u64,
    /// Copies that would have been sent while the pair was only observed.
    pub would_redeliver: u64,
    /// Copies that the inbox absorbed.
    pub duplicates: u64,
    /// The confirmations that said how long their message took from commit to commit,
    pub timed: u64,
    /// and the sum of those times, in milliseconds.
    pub delay_ms: u64,
}

/// What a pair is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Condition)]
pub enum PairCondition {
    /// No message is overdue.
    Ok,
    /// Messages are overdue, and may still be in the work queue.
    Lagging,
    /// The work queue has no consumer.
    NoConsumer,
    /// A consumer reports on the pair, but it is not in the callback service's configuration.
    Unknown,
    /// An operator has paused the pair.
    Paused,
    /// An operator has retired the pair.
    Retired,
}

/// The answer to `GET /api/status`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Status)]
pub struct SystemStatus {
    /// The ledger's time.
    pub as_of: DateTime<Utc>,
    /// Every pair that the ledger knows.
    pub pairs: Vec<PairStatus>,
    /// How many unreadable messages are kept with their bytes.
    pub dead_letters: u64,
    /// The alerts that have fired and not cleared.
    pub alerts: Vec<Alert>,
    /// Why alerts are not getting through to `alerts.url`.
    pub webhook_error: Option<String>,
}

/// One pair in a [`Status`].
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PairStatus {
    /// Its names.
    #[serde(flatten)]
    pub pair: Pair,
    /// Its topic's producer, if the callback service's configuration has the topic.
    pub producer: Option<ProducerName>,
    /// Its totals.
    #[serde(flatten)]
    pub counts: PairCounts,
    /// What it is doing.
    pub condition: PairCondition,
    /// The messages in its work queue that no consumer has taken, unless the broker is away.
    pub depth: Option<u32>,
    /// The consumer replicas that take from that queue, unless the broker is away.
    pub replicas: Option<u32>,
    /// The age of its oldest pending message.
    pub oldest_pending_seconds: Option<f64>,
    /// Everything committed before this time is accounted for.
    pub swept_to: Option<DateTime<Utc>>,
    /// The time since a sweep last came to its end.
    pub sweep_age_seconds: f64,
    /// How far the relay was behind when that sweep began.
    pub relay_lag_seconds: f64,
    /// Why the last call to its producer failed, if it did.
    pub producer_error: Option<String>,
    /// What is wrong with its source in a way that might hide messages.
    pub source_findings: Vec<String>,
    /// Those two, and what else is going wrong with its relay, sweep, consumer, order or pruning.
    pub findings: Vec<String>,
}

impl PairStatus {
    /// Returns a short label for the pair's highest-priority problem, or `ok` if it has none.
    pub fn get_health(&self) -> StatusText {
        let (label, severity) = match self.condition {
            PairCondition::Retired => ("retired", Severity::Info),
            PairCondition::Unknown => ("not configured", Severity::Warning),
            PairCondition::Paused => ("paused", Severity::Warning),
            PairCondition::NoConsumer => ("no consumer", Severity::Error),
            _ if self.depth.is_none() => ("no broker", Severity::Error),
            _ if self.producer_error.is_some() => ("no producer", Severity::Error),
            _ if self.counts.parked > 0 => ("parked", Severity::Error),
            PairCondition::Lagging => ("lagging", Severity::Warning),
            PairCondition::Ok if self.findings.is_empty() => ("ok", Severity::Success),
            PairCondition::Ok => ("findings", Severity::Warning),
        };
        StatusText::new(label, severity)
    }

    /// Returns a lower bound on the number of unprocessed messages. A message can be both queued
    /// and pending, so `depth` and `counts.pending` cannot be added.
    pub fn get_backlog(&self) -> u64 {
        self.counts.pending.max(self.depth.unwrap_or(0).into())
    }
}

/// Selects pairs by topic and consumer. The default filter matches every pair.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PairFilter {
    /// Only this topic's.
    pub topic: Option<Topic>,
    /// Only this consumer's.
    pub consumer: Option<ConsumerName>,
}

impl PairFilter {
    /// Returns the filter that matches only `pair`.
    pub fn for_pair(pair: &Pair) -> Self {
        Self { topic: Some(pair.topic.clone()), consumer: Some(pair.consumer.clone()) }
    }

    /// Returns whether `pair` matches both `topic` and `consumer`, where they are set.
    pub fn matches_pair(&self, pair: &Pair) -> bool {
        matches_pair_criteria(pair, self.topic.as_ref(), self.consumer.as_ref())
    }
}

/// A few seconds of traffic, in the answer to `GET /api/traffic`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Point)]
pub struct TrafficPoint {
    /// When they ended.
    pub at: DateTime<Utc>,
    /// Confirmations a second.
    pub throughput: f64,
    /// Messages that were queued or pending.
    pub backlog: u64,
    /// The mean time from the producer's commit to the consumer's, if any was confirmed.
    pub delay_seconds: Option<f64>,
    /// Redeliveries a second.
    pub redeliveries: f64,
}

/// One producer as the callback service finds it now, in the answer to `GET /api/producers`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProducerCheck {
    /// Its name.
    pub name: ProducerName,
    /// Why it did not answer for one of its topics.
    pub error: Option<String>,
    /// What is wrong with its sources.
    pub findings: Vec<String>,
    /// How far its clock is ahead of the callback service's, if it said.
    pub clock_ahead_seconds: Option<f64>,
}
