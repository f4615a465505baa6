//! The subscription of one consumer to one topic, with its sink and retry policy.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::{
    Setting,
    deserialize::{
        DAY, deserialize_duration, deserialize_durations, deserialize_optional_duration,
    },
};

/// The action that the callback service takes for a lost or failed message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Request redelivery from the producer.
    #[default]
    Repair,
    /// Park the message without redelivering it.
    Observe,
}

/// `[topics.NAME.to.CONSUMER]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PairConfig {
    /// The SQL statement that `recheck consumer` executes per message: `$1` is the id, `$2` the
    /// body.
    pub sql: Option<String>,
    /// The URL that `recheck consumer` posts each message to, as an alternative to `sql`.
    pub url: Option<Setting>,
    /// The signing secret for `url`: `whsec_` followed by a Base64 key. Each entry of a list adds a
    /// signature.
    pub secret: Option<Setting>,
    /// A user-managed queue, which Recheck never declares or binds.
    pub queue: Option<String>,
    /// The action for this pair's lost and failed messages.
    pub mode: Mode,
    /// The delays between attempts. Overrides `max_attempts`, `backoff` and `max_backoff`.
    #[serde(deserialize_with = "deserialize_durations")]
    pub schedule: Vec<Duration>,
    /// The number of failed attempts after which a message is parked.
    pub max_attempts: u32,
    /// The delay after the first failure. It doubles after each further failure.
    #[serde(deserialize_with = "deserialize_duration")]
    pub backoff: Duration,
    /// The maximum delay between two attempts.
    #[serde(deserialize_with = "deserialize_duration")]
    pub max_backoff: Duration,
    /// The time after which a message is parked if no consumer reports on its redeliveries.
    #[serde(deserialize_with = "deserialize_duration")]
    pub unanswered_after: Duration,
    /// The age of a pending message at which an alert fires.
    #[serde(deserialize_with = "deserialize_duration")]
    pub lag_after: Duration,
    /// The timeout of one handler call.
    #[serde(deserialize_with = "deserialize_duration")]
    pub timeout: Duration,
    /// The maximum number of unacknowledged messages that the broker delivers to one replica.
    pub prefetch: u16,
    /// The maximum number of concurrent handler calls per replica.
    pub concurrency: u16,
    /// The maximum number of messages per batch handler call.
    pub batch_size: u16,
    /// The size at which the work queue rejects new messages.
    pub max_queue_size: ByteSize,
    /// The delay after which a parked message is replayed automatically.
    #[serde(deserialize_with = "deserialize_optional_duration")]
    pub replay_after: Option<Duration>,
    /// The age after which this consumer closes a message instead of processing it.
    #[serde(deserialize_with = "deserialize_optional_duration")]
    pub shed_after: Option<Duration>,
    /// The fraction of messages to process: of those older than `shed_after` if that is set, and
    /// otherwise of all messages.
    pub sample: Option<f64>,
}

impl Default for PairConfig {
    fn default() -> Self {
        Self {
            sql: None,
            url: None,
            secret: None,
            queue: None,
            mode: Mode::Repair,
            schedule: Vec::new(),
            max_attempts: 10,
            backoff: Duration::from_secs(5),
            max_backoff: Duration::from_mins(15),
            unanswered_after: DAY,
            lag_after: Duration::from_mins(5),
            timeout: Duration::from_secs(30),
            prefetch: 256,
            concurrency: 4,
            batch_size: 128,
            max_queue_size: ByteSize::gib(1),
            replay_after: None,
            shed_after: None,
            sample: None,
        }
    }
}
