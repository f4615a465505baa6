//! The source, routing, retention and consumers of one topic.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::{
    Mode, PairConfig,
    deserialize::{
        DAY, deserialize_column_names, deserialize_duration, deserialize_optional_duration,
    },
};
use crate::{ConsumerName, ProducerName};

/// `[topics.NAME]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicConfig {
    /// The producer that commits the topic's messages.
    pub producer: Option<ProducerName>,
    /// The business table whose rows are the messages, as `name` or `schema.name`.
    pub table: Option<String>,
    /// Whether the application inserts the messages into `recheck_outbox`.
    pub outbox: bool,
    /// Whether the application supplies a custom source.
    pub custom: bool,
    /// Whether the application supplies a source that cannot be swept, and prepares each message as
    /// a half message.
    pub half: bool,
    /// The columns of `table` that uniquely identify a row.
    #[serde(deserialize_with = "deserialize_column_names")]
    pub key: Vec<String>,
    /// A SQL predicate on the columns of `table`. A row becomes a message when it matches.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The columns of `table` that form the JSON body.
    pub columns: Vec<String>,
    /// The version column of `table`. Each new value produces a new message.
    pub version: Option<String>,
    /// A user-managed exchange, which Recheck never declares.
    pub exchange: Option<String>,
    /// The routing key on `exchange`. Defaults to the topic name.
    pub routing_key: Option<String>,
    /// Whether Recheck publishes the first delivery of each message. If `false`, the application
    /// does.
    pub publish: Option<bool>,
    /// The AMQP content type. Defaults to JSON for a table source, and to none otherwise.
    pub content_type: Option<String>,
    /// The mode of all the topic's pairs. `observe` also disables first deliveries.
    pub mode: Mode,
    /// Whether messages with the same key are processed in commit order.
    pub ordered: bool,
    /// The age at which a message is closed instead of processed.
    #[serde(deserialize_with = "deserialize_optional_duration")]
    pub expire_after: Option<Duration>,
    /// The time after which an unconfirmed message is re-checked.
    #[serde(deserialize_with = "deserialize_duration")]
    pub recheck_after: Duration,
    /// The interval between sweeps, which compare the source's ids with the ledger.
    #[serde(deserialize_with = "deserialize_duration")]
    pub sweep_every: Duration,
    /// The period during which duplicates are detected. Older messages are parked.
    #[serde(deserialize_with = "deserialize_duration")]
    pub dedup_window: Duration,
    /// The retention period of confirmations in the ledger.
    #[serde(deserialize_with = "deserialize_duration")]
    pub history: Duration,
    /// The retention period of settled messages in the outbox.
    #[serde(deserialize_with = "deserialize_duration")]
    pub keep: Duration,
    /// The topic's consumers: `[topics.NAME.to.CONSUMER]`.
    pub to: BTreeMap<ConsumerName, PairConfig>,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            producer: None,
            table: None,
            outbox: false,
            custom: false,
            half: false,
            key: Vec::new(),
            filter: None,
            exchange: None,
            routing_key: None,
            publish: None,
            content_type: None,
            mode: Mode::Repair,
            columns: Vec::new(),
            version: None,
            ordered: false,
            expire_after: None,
            recheck_after: Duration::from_secs(30),
            sweep_every: Duration::from_mins(1),
            dedup_window: 30 * DAY,
            history: 7 * DAY,
            keep: 7 * DAY,
            to: BTreeMap::new(),
        }
    }
}
