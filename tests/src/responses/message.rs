//! The output of `recheck show`.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::Reason;

/// The message with the requested id, or else the newest message with that key.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct MessageLookup {
    pub topic: String,
    pub id: String,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub committed_at: Option<DateTime<Utc>>,
    pub consumers: BTreeMap<String, ConsumerStatus>,
    /// For a lookup by key, the key's messages, newest first. Empty for a lookup by id.
    pub versions: Vec<MessageStatus>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub source_error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct MessageStatus {
    pub id: String,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub committed_at: Option<DateTime<Utc>>,
    pub consumers: BTreeMap<String, ConsumerStatus>,
}

/// The status of one message at one consumer.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ConsumerStatus {
    pub state: DeliveryState,
    pub summary: String,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub reason: Option<Reason>,
    pub attempts: i64,
    pub redelivered: i64,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub error: Option<String>,
    pub timeline: Vec<TimelineEvent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Confirmed,
    Pruned,
    Closed,
    Earlier,
    #[serde(rename = "on_its_way")]
    InFlight,
    Pending,
    Parked,
    Unaccounted,
    Delayed,
    NotAMessage,
    NeverCommitted,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct TimelineEvent {
    pub at: DateTime<Utc>,
    pub step: TimelineStep,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimelineStep {
    Committed,
    Rechecked,
    Redelivered,
    Failed,
    Held,
    Parked,
    Replayed,
    Rewound,
    Backfilled,
    Discarded,
    Closed,
    Confirmed,
}

/// The output with `--body`. `text` is set if the body is UTF-8, and `base64` otherwise.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct MessageBody {
    pub headers: BTreeMap<String, String>,
    pub bytes: i64,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub text: Option<String>,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub base64: Option<String>,
}
