//! The resolved settings of a topic, and its expiry and deduplication rules.

use std::{collections::BTreeSet, time::Duration};

use chrono::{DateTime, Utc};

use super::MAX_BROKER_NAME_BYTES;
use crate::{
    Config, ConfigError, ConsumerName, Envelope, ProducerName, Topic,
    config::{Mode, TopicConfig},
    format_configured_names,
};

/// A resolved `[topics.NAME]` table.
#[derive(Debug, Clone)]
pub struct TopicSettings {
    /// The topic name.
    pub name: Topic,
    /// The producer that commits the topic's messages.
    pub producer: ProducerName,
    /// The source that messages are read from.
    pub source: SourceKind,
    /// The topic's consumers, sorted by name.
    pub consumers: Vec<ConsumerName>,
    /// The user-managed exchange to publish to, instead of the one that Recheck declares.
    pub user_route: Option<UserRoute>,
    /// The content type of the message bodies, if known.
    pub content_type: Option<String>,
    /// Whether Recheck publishes the first delivery of each message. Always `false` in
    /// [`Mode::Observe`].
    pub publish: bool,
    /// The topic-level mode. [`Mode::Observe`] overrides the mode of every pair.
    pub mode: Mode,
    /// Whether messages with the same key are processed in commit order.
    pub ordered: bool,
    /// The age at which a message is closed instead of processed.
    pub expire_after: Option<Duration>,
    /// The time after which an unconfirmed message is re-checked.
    pub recheck_after: Duration,
    /// The interval between sweeps.
    pub sweep_every: Duration,
    /// The period during which duplicates are detected.
    pub dedup_window: Duration,
    /// The retention period of confirmations in the ledger.
    pub history: Duration,
    /// The retention period of settled messages in the outbox.
    pub keep: Duration,
}

/// The kind of source that a topic reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SourceKind {
    /// The rows of a business table.
    Table(TableSource),
    /// The rows that the application inserts into `recheck_outbox`.
    Outbox,
    /// A source that the application implements.
    Custom,
    /// An application source that cannot be swept, so each message is prepared before its commit.
    HalfMessage,
}

/// The business table that a topic reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableSource {
    /// The table name, as `name` or `schema.name`.
    pub name: String,
    /// The columns that uniquely identify a row.
    pub key: Vec<String>,
    /// The SQL predicate that a row must match to become a message.
    pub filter: Option<String>,
    /// The columns that form the JSON body.
    pub columns: Vec<String>,
    /// The version column. Each new value produces a new message.
    pub version: Option<String>,
}

/// A user-managed exchange, which Recheck never declares, and the routing key on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserRoute {
    /// The exchange name. The empty string is the broker's default exchange.
    pub exchange: String,
    /// The configured routing key, or else the topic name.
    pub routing_key: String,
}

impl SourceKind {
    /// Returns the table of a [`SourceKind::Table`].
    pub fn as_table(&self) -> Option<&TableSource> {
        match self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Returns whether the source is `recheck_outbox`.
    pub fn is_outbox(&self) -> bool {
        matches!(self, Self::Outbox)
    }

    /// Returns whether Recheck reads the source from the producer's SQL database.
    pub fn is_sql(&self) -> bool {
        matches!(self, Self::Table(_) | Self::Outbox)
    }

    /// Returns the field of `[topics.NAME]` that selects this kind of source.
    pub fn get_config_field(&self) -> &'static str {
        match self {
            Self::Table(_) => "table",
            Self::Outbox => "outbox",
            Self::Custom => "custom",
            Self::HalfMessage => "half",
        }
    }
}

impl TopicSettings {
    pub(super) fn from_config(
        name: &Topic,
        topic: &TopicConfig,
        config: &Config,
    ) -> Result<Self, ConfigError> {
        let producer = resolve_producer(name, topic, config)?;
        if topic.history <= topic.recheck_after {
            return Err(create_field_error(name, "history", "must be longer than recheck_after"));
        }
        if topic.ordered && !topic.outbox && topic.version.is_none() {
            let problem = "ordering requires the outbox, or a table with a version column";
            return Err(create_field_error(name, "ordered", problem));
        }
        let source = resolve_source(name, topic)?;
        let user_route = resolve_user_route(name, topic)?;
        let publish = topic.publish != Some(false) && topic.mode == Mode::Repair;
        if topic.ordered && !publish {
            let problem = "ordering requires Recheck to publish, because it adds the predecessor \
                           id to each message; remove publish = false and mode = \"observe\"";
            return Err(create_field_error(name, "ordered", problem));
        }
        let default_content_type = source.as_table().map(|_| "application/json".to_owned());
        Ok(Self {
            name: name.clone(),
            producer,
            source,
            consumers: topic.to.keys().cloned().collect(),
            user_route,
            content_type: topic.content_type.clone().or(default_content_type),
            publish,
            mode: topic.mode,
            ordered: topic.ordered,
            expire_after: topic.expire_after,
            recheck_after: topic.recheck_after,
            sweep_every: topic.sweep_every,
            dedup_window: topic.dedup_window,
            history: topic.history,
            keep: topic.keep,
        })
    }

    /// Returns whether the consumer `name` is configured for this topic.
    pub fn has_consumer(&self, name: &str) -> bool {
        self.consumers.iter().any(|consumer| consumer.as_str() == name)
    }

    /// Returns the earlier of the expiry time of `message` and the one that `expire_after` implies.
    pub fn compute_expiry_time(&self, message: &Envelope) -> Option<DateTime<Utc>> {
        let topic_expiry_time = self.expire_after.map(|max_age| message.created + max_age);
        message.expires.into_iter().chain(topic_expiry_time).min()
    }

    /// Returns whether `created` is more than `dedup_window` before `now`. The inbox may have
    /// pruned the id of such a message, and then cannot distinguish a duplicate from a new message.
    pub fn is_outside_dedup_window(&self, created: DateTime<Utc>, now: DateTime<Utc>) -> bool {
        (now - created).to_std().is_ok_and(|age| age > self.dedup_window)
    }

    /// Creates an error that reports `problem` at `topics.NAME`.
    pub fn to_error(&self, problem: impl Into<String>) -> ConfigError {
        create_topic_error(self.name.as_str(), problem)
    }

    /// Creates an error that reports `problem` at `topics.NAME.FIELD`.
    pub fn to_field_error(&self, field: &str, problem: impl Into<String>) -> ConfigError {
        create_field_error(&self.name, field, problem)
    }
}

/// Formats the error text of a message that is parked as [`Reason::TooOld`](crate::Reason::TooOld).
pub fn format_too_old_error(created: DateTime<Utc>) -> String {
    format!("the message was created at {created}, before the dedup window")
}

/// Creates an error that reports `problem` at `topics.NAME`, where `name` may not be configured.
pub fn create_topic_error(name: &str, problem: impl Into<String>) -> ConfigError {
    ConfigError::new(format!("topics.{name}"), problem)
}

fn create_field_error(name: &Topic, field: &str, problem: impl Into<String>) -> ConfigError {
    ConfigError::new(format!("topics.{name}.{field}"), problem)
}

fn resolve_producer(
    name: &Topic,
    topic: &TopicConfig,
    config: &Config,
) -> Result<ProducerName, ConfigError> {
    topic.producer.clone().filter(|producer| config.producers.contains_key(producer)).ok_or_else(
        || {
            let configured_names = format_configured_names(config.producers.keys());
            let problem = format!("name one of the [producers.NAME] tables; {configured_names}");
            create_field_error(name, "producer", problem)
        },
    )
}

fn resolve_source(name: &Topic, topic: &TopicConfig) -> Result<SourceKind, ConfigError> {
    let source = match (&topic.table, topic.outbox, topic.custom, topic.half) {
        (Some(table_name), false, false, false) => {
            return resolve_table(name, table_name, topic).map(SourceKind::Table);
        }
        (None, true, false, false) => SourceKind::Outbox,
        (None, false, true, false) => SourceKind::Custom,
        (None, false, false, true) => SourceKind::HalfMessage,
        _ => {
            let problem = r#"set exactly one source: table = "NAME", outbox = true, custom = true or half = true"#;
            return Err(create_topic_error(name.as_str(), problem));
        }
    };
    let has_table_fields = !topic.key.is_empty()
        || !topic.columns.is_empty()
        || topic.filter.is_some()
        || topic.version.is_some();
    if has_table_fields {
        let problem = "key, columns, version and where apply only to a table source; remove them";
        return Err(create_topic_error(name.as_str(), problem));
    }
    Ok(source)
}

fn resolve_table(
    name: &Topic,
    table_name: &str,
    topic: &TopicConfig,
) -> Result<TableSource, ConfigError> {
    if topic.key.is_empty() {
        let problem = r#"name the column that identifies a row, such as key = "id""#;
        return Err(create_field_error(name, "key", problem));
    }
    if topic.columns.is_empty() {
        let problem = r#"list the columns to send, such as columns = ["id"]"#;
        return Err(create_field_error(name, "columns", problem));
    }
    let mut unique_columns = BTreeSet::new();
    if let Some(duplicate) = topic.columns.iter().find(|column| !unique_columns.insert(*column)) {
        let problem = format!("column {duplicate:?} is listed twice; list each column once");
        return Err(create_field_error(name, "columns", problem));
    }
    Ok(TableSource {
        name: table_name.to_owned(),
        key: topic.key.clone(),
        filter: topic.filter.clone(),
        columns: topic.columns.clone(),
        version: topic.version.clone(),
    })
}

fn resolve_user_route(name: &Topic, topic: &TopicConfig) -> Result<Option<UserRoute>, ConfigError> {
    for (field, value) in [
        ("exchange", &topic.exchange),
        ("routing_key", &topic.routing_key),
        ("content_type", &topic.content_type),
    ] {
        if value.as_ref().is_some_and(|value| value.len() > MAX_BROKER_NAME_BYTES) {
            let problem = format!("must have at most {MAX_BROKER_NAME_BYTES} bytes");
            return Err(create_field_error(name, field, problem));
        }
    }
    let Some(exchange) = &topic.exchange else {
        if topic.routing_key.is_some() {
            return Err(create_field_error(name, "routing_key", "requires exchange to be set"));
        }
        return Ok(None);
    };
    // There is no safe default: a wrong `true` duplicates every message, and a wrong `false` delays
    // every message until its re-check.
    if topic.publish.is_none() {
        let problem = "is required when exchange is set: use false if the application publishes \
                       to that exchange, and true if Recheck does";
        return Err(create_field_error(name, "publish", problem));
    }
    let routing_key = topic.routing_key.clone().unwrap_or_else(|| name.to_string());
    Ok(Some(UserRoute { exchange: exchange.clone(), routing_key }))
}
