//! The response of `GET /api/parked` and `recheck parked list`.

use chrono::{DateTime, Utc};
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ParkedList {
    pub as_of: DateTime<Utc>,
    pub total: i64,
    pub causes: Vec<ParkedCause>,
    pub messages: Vec<ParkedMessage>,
    pub dead_letters: Vec<DeadLetter>,
}

/// A group of parked messages with the same pair, reason and normalized error.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ParkedCause {
    pub topic: String,
    pub consumer: String,
    /// The value for the `--cause` flag.
    #[serde(rename = "cause")]
    pub id: String,
    pub reason: Reason,
    pub count: i64,
    pub example: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ParkedMessage {
    pub topic: String,
    pub consumer: String,
    pub id: String,
    pub reason: Reason,
    pub error: String,
    pub attempts: i64,
    pub parked_at: DateTime<Utc>,
}

/// A delivery that could not be parsed.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DeadLetter {
    pub number: i64,
    pub at: DateTime<Utc>,
    pub queue: String,
    pub error: String,
    pub bytes: i64,
}

/// The reason that a message is parked or closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Exhausted,
    Permanent,
    Crashed,
    Unanswered,
    Missing,
    Unpublishable,
    TooOld,
    DeadLettered,
    Observed,
    Undecided,
    RolledBack,
    Expired,
    Shed,
    Discarded,
    Retired,
}
