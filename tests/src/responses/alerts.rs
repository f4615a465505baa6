//! Alerts, as reported in the status and posted to the webhook.

use chrono::{DateTime, Utc};
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    pub subject: String,
    pub since: DateTime<Utc>,
    pub count: i64,
    pub summary: String,
    pub remedy: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    Parked,
    DeadLetters,
    Lag,
    NoConsumer,
    ProducerUnreachable,
    BrokerUnreachable,
    SweepStalled,
    RelayStalled,
    Source,
}

/// The body of a webhook request.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct AlertNotification {
    #[serde(rename = "type")]
    pub transition: AlertTransition,
    pub timestamp: DateTime<Utc>,
    #[serde(rename = "data")]
    pub alert: Alert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum AlertTransition {
    #[serde(rename = "alert.firing")]
    Firing,
    #[serde(rename = "alert.cleared")]
    Cleared,
}
