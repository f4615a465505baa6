//! The validated configuration, in the form that services use.
//!
//! [`Config::resolve`] applies defaults and inheritance once, and replaces mutually exclusive keys
//! with enums. It reads no environment variable or file: a [`ConfigValue`] is resolved by the
//! component that uses it, so a process needs only its own secrets.

mod pair;
mod retry;
mod services;
mod shedding;
#[cfg(test)]
mod tests;
mod tls;
mod topic;
mod value;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use self::value::ConfigSection;
pub use self::{
    pair::{PairSettings, Rejection, SinkKind},
    retry::{RetryPolicy, compute_backoff},
    services::{
        AlertSettings, BrokerSettings, CallbackSettings, ConsumerSettings, ProducerSettings,
    },
    shedding::SheddingPolicy,
    tls::TlsSettings,
    topic::{
        SourceKind, TableSource, TopicSettings, UserRoute, create_topic_error, format_too_old_error,
    },
    value::ConfigValue,
};
use crate::{
    Config, ConfigError, ConsumerName, Pair, ProducerName, Topic,
    config::{ConsumerConfig, TopicConfig},
    format_configured_names,
};

/// Maximum length of an exchange name, queue name, routing key or content type, in bytes.
const MAX_BROKER_NAME_BYTES: usize = 255;

/// The resolved configuration of the whole system. Clones share the individual sections.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The maximum time that a service spends draining in-flight work during shutdown.
    pub shutdown_timeout: Duration,
    /// The directory that relative paths are resolved against.
    pub base_directory: Arc<Path>,
    /// The broker connection.
    pub broker: Arc<BrokerSettings>,
    /// The callback service.
    pub callback: Arc<CallbackSettings>,
    /// The alert webhook and thresholds.
    pub alerts: Arc<AlertSettings>,
    /// All producers.
    pub producers: BTreeMap<ProducerName, Arc<ProducerSettings>>,
    /// The consumers that have a `[consumers.NAME]` table. An embedded consumer may have none.
    pub consumers: BTreeMap<ConsumerName, Arc<ConsumerSettings>>,
    /// All topics.
    pub topics: BTreeMap<Topic, Arc<TopicSettings>>,
    /// All pairs.
    pub pairs: BTreeMap<Pair, Arc<PairSettings>>,
}

impl Config {
    /// Validates the configuration and converts it into the form that services use.
    #[doc(hidden)]
    pub fn resolve(&self) -> Result<Settings, ConfigError> {
        let root = ConfigSection::new_root(&self.base_directory);
        let broker = BrokerSettings::from_config(&self.broker, &root)?;
        let topics = resolve_topics(self)?;
        let pairs = resolve_pairs(self, &topics, &root)?;
        let producers = self.producers.iter().map(|(name, producer)| {
            (name.clone(), Arc::new(ProducerSettings::from_config(name, producer, &root)))
        });
        let consumers = self.consumers.iter().map(|(name, consumer)| {
            (name.clone(), Arc::new(ConsumerSettings::from_config(name.as_str(), consumer, &root)))
        });
        Ok(Settings {
            shutdown_timeout: self.shutdown_timeout,
            base_directory: self.base_directory.as_path().into(),
            broker: Arc::new(broker),
            callback: Arc::new(CallbackSettings::from_config(&self.callback, &root)),
            alerts: Arc::new(AlertSettings::from_config(&self.alerts, &root)),
            producers: producers.collect(),
            consumers: consumers.collect(),
            topics,
            pairs,
        })
    }
}

fn resolve_topics(config: &Config) -> Result<BTreeMap<Topic, Arc<TopicSettings>>, ConfigError> {
    let mut topics = BTreeMap::new();
    for (name, topic_config) in &config.topics {
        let topic = TopicSettings::from_config(name, topic_config, config)?;
        topics.insert(name.clone(), Arc::new(topic));
    }
    Ok(topics)
}

fn resolve_pairs(
    config: &Config,
    topics: &BTreeMap<Topic, Arc<TopicSettings>>,
    root: &ConfigSection,
) -> Result<BTreeMap<Pair, Arc<PairSettings>>, ConfigError> {
    let mut pairs = BTreeMap::new();
    let mut user_queues = BTreeSet::new();
    for (name, topic) in topics {
        for (consumer, pair_config) in &config.topics[name].to {
            let settings = PairSettings::from_config(topic, consumer, pair_config, config, root)?;
            if let Some(queue) = &pair_config.queue
                && !user_queues.insert(queue)
            {
                let problem = format!(
                    "another pair uses the queue {queue:?}; each pair needs a separate queue, \
                     because a message id does not identify its topic"
                );
                return Err(settings.to_field_error("queue", problem));
            }
            pairs.insert(settings.pair.clone(), Arc::new(settings));
        }
    }
    Ok(pairs)
}

impl Settings {
    /// Returns the producer `name`, or an error that lists the configured producers.
    pub fn get_producer(&self, name: &str) -> Result<&Arc<ProducerSettings>, ConfigError> {
        self.producers.get(name).ok_or_else(|| {
            let configured_names = format_configured_names(self.producers.keys());
            let problem = format!("there is no such producer; {configured_names}");
            ConfigError::new(format!("producers.{name}"), problem)
        })
    }

    /// Returns the consumer `name`, or an error if it has no `[consumers.NAME]` table.
    pub fn get_consumer(&self, name: &str) -> Result<&Arc<ConsumerSettings>, ConfigError> {
        self.consumers.get(name).ok_or_else(|| {
            let configured_names = format_configured_names(self.consumers.keys());
            let problem = format!("there is no such consumer; {configured_names}");
            ConfigError::new(format!("consumers.{name}"), problem)
        })
    }

    /// Returns the consumer `name`, with every value unset if it has no `[consumers.NAME]` table.
    pub fn get_consumer_or_default(&self, name: &str) -> Arc<ConsumerSettings> {
        self.consumers.get(name).cloned().unwrap_or_else(|| {
            let root = ConfigSection::new_root(&self.base_directory);
            Arc::new(ConsumerSettings::from_config(name, &ConsumerConfig::default(), &root))
        })
    }

    /// Returns the pair that a handler for `topic` and `consumer` is bound to, or an error that
    /// lists the configured pairs.
    pub fn get_handler_pair(
        &self,
        topic: &str,
        consumer: &str,
    ) -> Result<&Arc<PairSettings>, ConfigError> {
        Pair::parse(topic, consumer).ok().and_then(|pair| self.pairs.get(&pair)).ok_or_else(|| {
            let configured_names = format_configured_names(self.pairs.keys());
            let problem = format!("a handler needs this table; {configured_names}");
            ConfigError::new(format!("topics.{topic}.to.{consumer}"), problem)
        })
    }

    /// Returns the topics of `producer`, sorted by name.
    pub fn list_producer_topics<'a>(
        &'a self,
        producer: &ProducerName,
    ) -> impl Iterator<Item = &'a Arc<TopicSettings>> {
        self.topics.values().filter(move |topic| topic.producer == *producer)
    }

    /// Returns the pairs of `topic`, sorted by consumer name. It is called for each ticket, so it
    /// does not scan the pairs of other topics.
    pub fn list_topic_pairs<'a>(
        &'a self,
        topic: &Topic,
    ) -> impl Iterator<Item = &'a Arc<PairSettings>> {
        let consumers = self.topics.get(topic).into_iter().flat_map(|topic| &topic.consumers);
        consumers.filter_map(move |consumer| {
            self.pairs.get(&Pair { topic: topic.clone(), consumer: consumer.clone() })
        })
    }

    /// Returns the pairs of `consumer`, sorted by topic name.
    pub fn list_consumer_pairs<'a>(
        &'a self,
        consumer: &str,
    ) -> impl Iterator<Item = &'a Arc<PairSettings>> {
        self.pairs.values().filter(move |settings| settings.pair.consumer.as_str() == consumer)
    }

    /// Returns the `history` of `topic`, or the default if the ledger has entries for a topic that
    /// is no longer configured.
    pub fn get_history_retention(&self, topic: &Topic) -> Duration {
        self.topics.get(topic).map_or_else(|| TopicConfig::default().history, |topic| topic.history)
    }
}
