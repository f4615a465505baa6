//! The resolved settings of a pair, and the checks that precede its handler.

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, Utc};

use super::{
    ConfigSection, ConfigValue, MAX_BROKER_NAME_BYTES, RetryPolicy, SheddingPolicy, TopicSettings,
    format_too_old_error,
};
use crate::{
    Config, ConfigError, ConsumerName, Envelope, Pair, Reason,
    config::{Mode, PairConfig},
};

/// The largest prefetch count that a RabbitMQ quorum queue allows.
const MAX_PREFETCH: u16 = 2000;
const MAX_CLOCK_SKEW_MARGIN: Duration = Duration::from_hours(24);

/// A resolved `[topics.NAME.to.CONSUMER]` table.
#[derive(Debug, Clone)]
pub struct PairSettings {
    /// The topic and consumer names.
    pub pair: Pair,
    /// The settings of the topic.
    pub topic: Arc<TopicSettings>,
    /// The component that processes the messages.
    pub sink: SinkKind,
    /// The number of attempts and the delays between them.
    pub retry: RetryPolicy,
    /// The load shedding rule.
    pub shedding: SheddingPolicy,
    /// A user-managed queue, which Recheck never declares or binds.
    pub user_queue: Option<String>,
    /// The effective mode: [`Mode::Observe`] if either the pair or its topic sets it.
    pub mode: Mode,
    /// The age of a pending message at which an alert fires.
    pub lag_after: Duration,
    /// The timeout of one handler call.
    pub timeout: Duration,
    /// The maximum number of unacknowledged messages that the broker delivers to one replica.
    pub prefetch: u16,
    /// The maximum number of concurrent handler calls per replica.
    pub concurrency: u16,
    /// The maximum number of messages per batch handler call.
    pub batch_size: u16,
    /// The size at which the work queue rejects new messages.
    pub max_queue_bytes: u64,
    /// The delay after which a parked message is replayed automatically.
    pub replay_after: Option<Duration>,
}

/// The component that processes a pair's messages.
#[derive(Debug, Clone)]
pub enum SinkKind {
    /// Application code: an embedded handler, or a consumer that implements the wire protocol.
    Handler,
    /// A SQL statement that `recheck consumer` executes per message.
    Sql(String),
    /// An HTTP endpoint that `recheck consumer` posts each message to.
    Url {
        /// The endpoint URL.
        url: ConfigValue,
        /// The signing secrets.
        secret: ConfigValue,
    },
}

/// The reason for which a consumer parks a message without calling the handler.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    /// [`Reason::Unpublishable`] or [`Reason::TooOld`].
    pub reason: Reason,
    /// The error text to report.
    pub detail: String,
}

impl PairSettings {
    pub(super) fn from_config(
        topic: &Arc<TopicSettings>,
        consumer: &ConsumerName,
        pair_config: &PairConfig,
        config: &Config,
        root: &ConfigSection,
    ) -> Result<Self, ConfigError> {
        let pair = Pair { topic: topic.name.clone(), consumer: consumer.clone() };
        let section = root.get_subsection(format_table_key(&pair));
        let retry = RetryPolicy::from_config(pair_config);
        validate_ranges(pair_config, &retry, &section)?;
        let sink = resolve_sink(consumer, pair_config, config, &section)?;
        validate_user_queue(pair_config, topic, &section)?;
        Ok(Self {
            pair,
            topic: topic.clone(),
            sink,
            retry,
            shedding: SheddingPolicy {
                shed_after: pair_config.shed_after,
                sample: pair_config.sample,
            },
            user_queue: pair_config.queue.clone(),
            mode: if topic.mode == Mode::Observe { Mode::Observe } else { pair_config.mode },
            lag_after: pair_config.lag_after,
            timeout: pair_config.timeout,
            prefetch: pair_config.prefetch,
            concurrency: pair_config.concurrency,
            batch_size: pair_config.batch_size,
            max_queue_bytes: pair_config.max_queue_size.as_u64(),
            replay_after: pair_config.replay_after,
        })
    }

    /// Returns whether `recheck consumer` serves this pair, through `sql` or `url`.
    pub fn has_sink(&self) -> bool {
        !matches!(self.sink, SinkKind::Handler)
    }

    /// Returns the interval at which a consumer reports its in-flight messages and the callback
    /// service polls for due work.
    pub fn get_heartbeat_interval(&self) -> Duration {
        (self.topic.recheck_after / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// Returns the retention period of inbox entries: `dedup_window` plus a margin for clock skew.
    pub fn get_inbox_retention(&self) -> Duration {
        self.topic.dedup_window + self.topic.dedup_window.min(MAX_CLOCK_SKEW_MARGIN)
    }

    /// Returns the reason, if any, to close `message` at `now` without calling the handler.
    pub fn get_skip_reason(&self, message: &Envelope, now: DateTime<Utc>) -> Option<Reason> {
        if message.discarded {
            Some(Reason::Discarded)
        } else if message.is_expired(now) {
            Some(Reason::Expired)
        } else {
            self.shedding.should_shed(&message.id, message.get_age(now)).then_some(Reason::Shed)
        }
    }

    /// Returns the reason, if any, to park `message` at `now` without calling the handler.
    /// [`PairSettings::get_skip_reason`] takes precedence.
    pub fn get_rejection_reason(
        &self,
        message: &Envelope,
        now: DateTime<Utc>,
    ) -> Option<Rejection> {
        if let Some(publish_error) = &message.publish_error {
            return Some(Rejection {
                reason: Reason::Unpublishable,
                detail: publish_error.clone(),
            });
        }
        self.topic.is_outside_dedup_window(message.created, now).then(|| Rejection {
            reason: Reason::TooOld,
            detail: format_too_old_error(message.created),
        })
    }

    /// Returns the dotted key `topics.NAME.to.CONSUMER.FIELD`.
    pub fn get_config_key(&self, field: &str) -> String {
        format!("{}.{field}", format_table_key(&self.pair))
    }

    /// Creates an error that reports `problem` at `topics.NAME.to.CONSUMER`.
    pub fn to_error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(format_table_key(&self.pair), problem)
    }

    /// Creates an error that reports `problem` at `topics.NAME.to.CONSUMER.FIELD`.
    pub fn to_field_error(&self, field: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(self.get_config_key(field), problem)
    }
}

fn format_table_key(pair: &Pair) -> String {
    format!("topics.{}.to.{}", pair.topic, pair.consumer)
}

fn validate_ranges(
    pair_config: &PairConfig,
    retry: &RetryPolicy,
    section: &ConfigSection,
) -> Result<(), ConfigError> {
    for (field, value) in [
        ("max_attempts", u64::from(retry.max_attempts)),
        ("prefetch", pair_config.prefetch.into()),
        ("concurrency", pair_config.concurrency.into()),
        ("batch_size", pair_config.batch_size.into()),
        ("max_queue_size", pair_config.max_queue_size.as_u64()),
    ] {
        if value == 0 {
            return Err(section.to_field_error(field, "must be at least 1"));
        }
    }
    if pair_config.sample.is_some_and(|fraction| !(fraction > 0.0 && fraction <= 1.0)) {
        let problem = "must be above 0 and at most 1, such as 0.1 for 10%";
        return Err(section.to_field_error("sample", problem));
    }
    if pair_config.prefetch > MAX_PREFETCH {
        let problem = format!("must be at most {MAX_PREFETCH}, the limit of a quorum queue");
        return Err(section.to_field_error("prefetch", problem));
    }
    Ok(())
}

fn resolve_sink(
    consumer: &ConsumerName,
    pair_config: &PairConfig,
    config: &Config,
    section: &ConfigSection,
) -> Result<SinkKind, ConfigError> {
    let PairConfig { sql, url, secret, .. } = pair_config;
    if (sql.is_some() || url.is_some()) && !config.consumers.contains_key(consumer) {
        let field = if sql.is_some() { "sql" } else { "url" };
        let problem = format!("needs a [consumers.{consumer}] table with a database");
        return Err(section.to_field_error(field, problem));
    }
    if sql.is_some() && url.is_some() {
        return Err(section.to_field_error("url", "sql and url are mutually exclusive; remove one"));
    }
    if url.is_some() != secret.is_some() {
        let problem = "url and secret must be set together; a secret is whsec_ and a key from \
                       `openssl rand -base64 32`";
        return Err(section.to_field_error("secret", problem));
    }
    Ok(match sql {
        Some(statement) => SinkKind::Sql(statement.clone()),
        None if url.is_some() => SinkKind::Url {
            url: section.create_value("url", url),
            secret: section.create_value("secret", secret),
        },
        None => SinkKind::Handler,
    })
}

fn validate_user_queue(
    pair_config: &PairConfig,
    topic: &TopicSettings,
    section: &ConfigSection,
) -> Result<(), ConfigError> {
    let problem = match (&pair_config.queue, &topic.user_route) {
        (Some(queue), _) if !(1..=MAX_BROKER_NAME_BYTES).contains(&queue.len()) => {
            "must have 1 to 255 bytes"
        }
        (Some(_), None) => {
            "Recheck does not bind a user-managed queue; set the topic's exchange to the exchange \
             that the queue is bound to"
        }
        (None, Some(route)) if route.exchange.is_empty() => {
            "is required, because no queue can be bound to the default exchange"
        }
        _ => return Ok(()),
    };
    Err(section.to_field_error("queue", problem))
}
