//! Alerts, and the webhook notifications that report their changes.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What an alert is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    /// A pair has parked messages.
    Parked,
    /// The ledger stores dead letters: deliveries that could not be decoded.
    DeadLetters,
    /// A pair has a pending message older than `lag_after`.
    Lag,
    /// A pair's work queue has no consumer.
    NoConsumer,
    /// A producer does not respond to the callback service's gRPC calls.
    ProducerUnreachable,
    /// The statistics of every work queue are unavailable.
    BrokerUnreachable,
    /// A pair's sweep does not complete.
    SweepStalled,
    /// A topic's relay lags behind its source.
    RelayStalled,
    /// A topic's source has findings that may cause messages to be missed.
    Source,
}

impl AlertKind {
    /// Every variant, in declaration order.
    pub const ALL: [Self; 9] = [
        Self::Parked,
        Self::DeadLetters,
        Self::Lag,
        Self::NoConsumer,
        Self::ProducerUnreachable,
        Self::BrokerUnreachable,
        Self::SweepStalled,
        Self::RelayStalled,
        Self::Source,
    ];
}

/// Something that needs an operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// What it is about.
    pub kind: AlertKind,
    /// The pair, topic or producer. With `kind`, it names the alert.
    pub subject: String,
    /// When it was first seen.
    pub since: DateTime<Utc>,
    /// How many messages are parked or pending, for the kinds that count them.
    pub count: u64,
    /// What is wrong.
    pub summary: String,
    /// What to do first.
    pub remedy: String,
}

/// The body of an alert's webhook.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Notice)]
pub struct AlertNotification {
    /// What has happened to the alert.
    #[serde(rename = "type")]
    pub change: AlertChange,
    /// When.
    pub timestamp: DateTime<Utc>,
    /// The alert, as it was last seen.
    pub data: Alert,
}

/// What has happened to an alert.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum AlertChange {
    /// The alert started firing, or the number of parked messages increased.
    #[serde(rename = "alert.firing")]
    Firing,
    /// The alert's condition no longer holds.
    #[serde(rename = "alert.cleared")]
    Cleared,
}
