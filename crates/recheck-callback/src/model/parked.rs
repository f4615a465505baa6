//! Parked messages and dead letters.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Utc};
use recheck_core::{ConsumerName, MessageId, Pair, Reason, Topic};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{clamp_page_size, matches_pair_criteria};

/// Which parked messages are meant. With nothing set, all are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(as = Filter)]
pub struct MessageFilter {
    /// Only this topic's.
    pub topic: Option<Topic>,
    /// Only this consumer's.
    pub consumer: Option<ConsumerName>,
    /// Only this message.
    pub id: Option<MessageId>,
    /// Only those parked for this reason.
    pub reason: Option<Reason>,
    /// Only those with this cause, as a listing names it.
    pub cause: Option<CauseId>,
    /// Only those parked at or after this time.
    pub since: Option<DateTime<Utc>>,
    /// Only those parked at or before this time.
    pub until: Option<DateTime<Utc>>,
    /// At most this many in one call; by default and at most 1000.
    pub limit: Option<u32>,
    /// When listing, pass over this many.
    pub skip: Option<u64>,
}

impl MessageFilter {
    /// Returns the filter that matches every message of `pair`.
    pub fn for_pair(pair: &Pair) -> Self {
        Self {
            topic: Some(pair.topic.clone()),
            consumer: Some(pair.consumer.clone()),
            ..Self::default()
        }
    }

    /// Returns `limit`, defaulted and clamped to the maximum page size.
    pub fn get_page_size(&self) -> usize {
        clamp_page_size(self.limit)
    }

    /// Returns whether `pair` matches both `topic` and `consumer`, where they are set.
    pub fn matches_pair(&self, pair: &Pair) -> bool {
        matches_pair_criteria(pair, self.topic.as_ref(), self.consumer.as_ref())
    }

    /// Returns whether `topic` or `consumer` is set.
    pub fn has_pair_criteria(&self) -> bool {
        self.topic.is_some() || self.consumer.is_some()
    }
}

/// The action log stores this text as the target of a replay or a discard.
impl fmt::Display for MessageFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let criteria = [
            self.topic.as_ref().map(|topic| format!("topic {topic}")),
            self.consumer.as_ref().map(|consumer| format!("consumer {consumer}")),
            self.id.as_ref().map(|id| format!("id {id:?}")),
            self.reason.map(|reason| format!("reason {reason}")),
            self.cause.map(|cause| format!("cause {cause}")),
            self.since.map(|since| format!("since {}", since.format("%FT%TZ"))),
        ];
        let criteria: Vec<_> = criteria.into_iter().flatten().collect();
        if criteria.is_empty() {
            formatter.write_str("all parked")
        } else {
            formatter.write_str(&criteria.join(", "))
        }
    }
}

/// Names a pair and a reason, with the errors that differ only in their numbers and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^[0-9a-f]{8}$")]
pub struct CauseId(u32);

/// The error returned when a string is not a valid [`CauseId`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a cause id must be eight hexadecimal characters, as shown in the list of parked messages")]
pub struct ParseCauseIdError;

impl fmt::Display for CauseId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

impl FromStr for CauseId {
    type Err = ParseCauseIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let hash = u32::from_str_radix(text, 16).ok().filter(|_| text.len() == 8);
        hash.map(Self).ok_or(ParseCauseIdError)
    }
}

impl TryFrom<String> for CauseId {
    type Error = ParseCauseIdError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<CauseId> for String {
    fn from(cause: CauseId) -> Self {
        cause.to_string()
    }
}

impl From<u32> for CauseId {
    fn from(hash: u32) -> Self {
        Self(hash)
    }
}

impl From<CauseId> for u32 {
    fn from(CauseId(hash): CauseId) -> Self {
        hash
    }
}

/// The answer to `GET /api/parked`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Parked)]
pub struct ParkedListing {
    /// The ledger's time. As `until`, it keeps a replay from meeting the same message twice.
    pub as_of: DateTime<Utc>,
    /// How many messages match.
    pub total: u64,
    /// Their causes: the commonest 20 of each pair.
    pub causes: Vec<CauseGroup>,
    /// One page of them, oldest first within each pair.
    pub messages: Vec<ParkedMessage>,
    /// The newest unreadable messages, unless the filter names a message, a reason or a cause.
    pub dead_letters: Vec<DeadLetter>,
}

/// The parked messages of one pair that have one cause.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Cause)]
pub struct CauseGroup {
    /// Whose they are.
    #[serde(flatten)]
    pub pair: Pair,
    /// Names them in a filter.
    pub cause: CauseId,
    /// Why they are parked.
    pub reason: Reason,
    /// How many there are.
    pub count: u64,
    /// The error of one of them.
    pub example: String,
}

/// One parked message.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ParkedMessage {
    /// Whose it is.
    #[serde(flatten)]
    pub pair: Pair,
    /// Its id.
    pub id: MessageId,
    /// Why it is parked.
    pub reason: Reason,
    /// Its last error.
    pub error: String,
    /// How many attempts have failed.
    pub attempts: u32,
    /// When it was parked.
    pub parked_at: DateTime<Utc>,
}

/// Something that arrived on a queue and could not be read. `GET /api/dead-letters/NUMBER` gives
/// its bytes, and `DELETE` forgets it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    /// Names it in the ledger.
    pub number: i64,
    /// When it was recorded.
    pub at: DateTime<Utc>,
    /// Where it arrived.
    pub queue: String,
    /// What is wrong with it.
    pub error: String,
    /// Its size.
    pub bytes: u64,
}
