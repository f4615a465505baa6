//! The status, timeline and body of a single message.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use recheck_core::{ConsumerName, Headers, MessageId, Reason, Topic};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Severity;

/// The query of `GET /api/message` and `GET /api/body`.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MessageQuery {
    /// The message's topic.
    pub topic: Topic,
    /// Its id. `GET /api/message` takes a key too.
    pub id: MessageId,
}

/// The answer to `GET /api/message`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Found)]
pub struct MessageSearchResult {
    /// The topic that was asked for.
    pub topic: Topic,
    /// The message with that id, or else the newest with that key.
    #[serde(flatten)]
    pub message: MessageStatus,
    /// If a key was asked for, its newest 100 messages, newest first.
    pub versions: Vec<MessageStatus>,
    /// Why the source could not be asked. The rest is then what the ledger alone knows.
    pub source_error: Option<String>,
}

impl MessageSearchResult {
    /// Returns `versions` if the query matched a key, and otherwise `message` alone.
    pub fn list_messages(&self) -> &[MessageStatus] {
        if self.versions.is_empty() { std::slice::from_ref(&self.message) } else { &self.versions }
    }

    /// Returns whether the source or the ledger has the message.
    pub fn exists(&self) -> bool {
        let is_known = |status: &ConsumerStatus| {
            !matches!(status.state, DeliveryState::NeverCommitted | DeliveryState::Unknown)
        };
        self.message.committed_at.is_some() || self.message.consumers.values().any(is_known)
    }
}

/// One message.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Story)]
pub struct MessageStatus {
    /// Its id.
    pub id: MessageId,
    /// When it was written, if the source has it.
    pub committed_at: Option<DateTime<Utc>>,
    /// What has become of it at each consumer.
    pub consumers: BTreeMap<ConsumerName, ConsumerStatus>,
}

/// One message at one consumer.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Fate)]
pub struct ConsumerStatus {
    /// Where it stands.
    pub state: DeliveryState,
    /// The same in a sentence.
    pub summary: String,
    /// Why it is parked or closed.
    pub reason: Option<Reason>,
    /// How many of its attempts have failed.
    pub attempts: u32,
    /// How often it has been redelivered.
    pub redelivered: u32,
    /// Its last error, whole.
    pub error: Option<String>,
    /// What has happened to it, oldest first. Of a long history, the last 24 steps are kept.
    pub timeline: Vec<TimelineEvent>,
}

// The audit depends on the variant order: it lists the states from `OnItsWay` onwards as
// exceptions, in descending order.
/// Where a message stands with one consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Standing)]
pub enum DeliveryState {
    /// The consumer has committed the message.
    Confirmed,
    /// The message was confirmed or closed, and its ledger entry has since been pruned.
    Pruned,
    /// The message was deliberately closed without being processed.
    Closed,
    /// The message was committed before the pair was registered in the ledger.
    Earlier,
    /// The message is committed, and not yet due for a re-check.
    OnItsWay,
    /// The message failed, is held for its predecessor, or is overdue. Retries continue.
    Pending,
    /// Retries have stopped until an operator replays or discards the message.
    Parked,
    /// The ledger should have an entry for the message by now, and has none.
    Unaccounted,
    /// The message is committed, and its delivery time is in the future.
    Delayed,
    /// The source has a row with this id, but the row does not qualify as a message.
    NotAMessage,
    /// Neither the source nor the ledger has the message.
    NeverCommitted,
    /// The ledger has no entry, and the source is unavailable.
    Unknown,
}

impl DeliveryState {
    /// Returns the serialized name with spaces instead of underscores.
    pub fn to_label(self) -> String {
        self.to_string().replace('_', " ")
    }

    /// Returns the severity with which the state is displayed.
    pub fn get_severity(self) -> Severity {
        match self {
            Self::Confirmed | Self::Pruned => Severity::Success,
            Self::Pending | Self::NeverCommitted | Self::Unknown => Severity::Warning,
            Self::Parked | Self::Unaccounted => Severity::Error,
            _ => Severity::Info,
        }
    }
}

/// One line of a timeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct TimelineEvent {
    /// When it happened, by the ledger's clock or, for `committed`, the source's.
    pub at: DateTime<Utc>,
    /// What happened.
    pub step: TimelineStep,
    /// The attempt and its error, the reason, or what it waits for.
    pub detail: String,
}

/// Something that happens to a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Step)]
pub enum TimelineStep {
    /// The producer committed the message.
    Committed,
    /// A re-check found no confirmation.
    Rechecked,
    /// The producer redelivered the message.
    Redelivered,
    /// A processing attempt failed.
    Failed,
    /// The consumer stored the message until its predecessor is processed.
    Held,
    /// Retries stopped, pending an operator's action.
    Parked,
    /// An operator or the replay schedule reset the attempt count.
    Replayed,
    /// An operator reverted the confirmation.
    Rewound,
    /// An operator backfilled the message to a new consumer.
    Backfilled,
    /// An operator discarded the message, which will be closed in its key's order.
    Discarded,
    /// The message was deliberately closed without being processed.
    Closed,
    /// The consumer's confirmation was recorded.
    Confirmed,
}

impl TimelineStep {
    /// Returns the severity with which the step is displayed.
    pub fn get_severity(self) -> Severity {
        match self {
            Self::Confirmed => Severity::Success,
            Self::Failed | Self::Rechecked => Severity::Warning,
            Self::Parked => Severity::Error,
            _ => Severity::Info,
        }
    }
}

/// The answer to `GET /api/body`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Body)]
pub struct MessageBody {
    /// The producer's own headers.
    #[schema(value_type = BTreeMap<String, String>)]
    pub headers: Headers,
    /// The body's size.
    pub bytes: u64,
    /// The body, if it is UTF-8.
    pub text: Option<String>,
    /// The body otherwise.
    pub base64: Option<String>,
}
