//! The response of `GET /api/status` and `recheck status`.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::Alert;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct SystemStatus {
    pub as_of: DateTime<Utc>,
    pub pairs: Vec<PairStatus>,
    pub dead_letters: i64,
    pub alerts: Vec<Alert>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub webhook_error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct PairStatus {
    pub topic: String,
    pub consumer: String,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub producer: Option<String>,
    pub confirmed: i64,
    pub pending: i64,
    pub held: i64,
    pub parked: i64,
    pub closed: i64,
    pub expired: i64,
    pub shed: i64,
    pub redelivered: i64,
    pub would_redeliver: i64,
    pub duplicates: i64,
    pub timed: i64,
    pub delay_ms: i64,
    pub condition: PairCondition,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub depth: Option<i64>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub replicas: Option<i64>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub oldest_pending_seconds: Option<f64>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub swept_to: Option<DateTime<Utc>>,
    pub sweep_age_seconds: f64,
    pub relay_lag_seconds: f64,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub producer_error: Option<String>,
    pub source_findings: Vec<String>,
    pub findings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PairCondition {
    Ok,
    Lagging,
    NoConsumer,
    Unknown,
    Paused,
    Retired,
}

/// Selects one of the message counts in a [`PairStatus`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counter {
    Confirmed,
    Pending,
    Held,
    Parked,
    Closed,
    Expired,
    Shed,
    Redelivered,
    WouldRedeliver,
    Duplicates,
}

impl PairStatus {
    pub fn get_count(&self, counter: Counter) -> i64 {
        match counter {
            Counter::Confirmed => self.confirmed,
            Counter::Pending => self.pending,
            Counter::Held => self.held,
            Counter::Parked => self.parked,
            Counter::Closed => self.closed,
            Counter::Expired => self.expired,
            Counter::Shed => self.shed,
            Counter::Redelivered => self.redelivered,
            Counter::WouldRedeliver => self.would_redeliver,
            Counter::Duplicates => self.duplicates,
        }
    }

    /// Returns whether any entry of `findings` contains `fragment`.
    pub fn has_finding(&self, fragment: &str) -> bool {
        self.findings.iter().any(|finding| finding.contains(fragment))
    }
}
