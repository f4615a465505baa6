//! Assembles one producer, embedded or standalone.

mod setup;
mod start;

use std::{collections::BTreeMap, sync::Arc};

use recheck_core::{
    ConfigError, Settings, Topic,
    settings::{ProducerSettings, SourceKind, TopicSettings, create_topic_error},
};
use recheck_runtime::{Clock, ConcurrencyLimiter};
use recheck_sql::Pool;

pub use self::setup::SetupSql;
use crate::{
    ProducerMode,
    source::{HalfSource, HalfSourceAdapter, Source},
    store::ProducerStore,
};

/// One `[producers.NAME]` that has not been started.
pub struct Producer {
    settings: Arc<ProducerSettings>,
    topics: Vec<Arc<TopicSettings>>,
    mode: ProducerMode,
    store: ProducerStore,
    /// The sources that the application supplied, including the adapters of `half_sources`.
    custom_sources: BTreeMap<Topic, Arc<dyn Source>>,
    half_sources: BTreeMap<Topic, Arc<dyn HalfSource>>,
    /// Limits the concurrency of sweeps and pruning, which have a lower priority than publishing.
    maintenance_limiter: ConcurrencyLimiter,
    clock: Clock,
}

impl Producer {
    /// Creates the producer `name`, whose database is `pool`. It does not connect.
    pub fn new(
        settings: &Settings,
        name: &str,
        pool: Pool,
        mode: ProducerMode,
    ) -> Result<Self, ConfigError> {
        let producer = settings.get_producer(name)?;
        let topics: Vec<_> = settings.list_producer_topics(&producer.name).cloned().collect();
        Ok(Self {
            settings: producer.clone(),
            store: ProducerStore::new(pool, producer, &topics, mode),
            topics,
            mode,
            custom_sources: BTreeMap::new(),
            half_sources: BTreeMap::new(),
            maintenance_limiter: ConcurrencyLimiter::default(),
            clock: Clock::system(),
        })
    }

    /// Sets the `source` of `topic`, which must have `custom = true`.
    pub fn set_source(&mut self, topic: &str, source: Arc<dyn Source>) -> Result<(), ConfigError> {
        self.custom_sources.insert(self.find_topic(topic, &SourceKind::Custom)?, source);
        Ok(())
    }

    /// Sets the `source` of `topic`, which must have `half = true`.
    pub fn set_half_source(
        &mut self,
        topic: &str,
        source: Arc<dyn HalfSource>,
    ) -> Result<(), ConfigError> {
        let topic = self.find_topic(topic, &SourceKind::HalfMessage)?;
        let adapter = HalfSourceAdapter { source: source.clone(), clock: self.clock };
        self.custom_sources.insert(topic.clone(), Arc::new(adapter));
        self.half_sources.insert(topic, source);
        Ok(())
    }

    fn find_topic(&self, name: &str, expected_kind: &SourceKind) -> Result<Topic, ConfigError> {
        let topic = self
            .topics
            .iter()
            .find(|topic| topic.name.as_str() == name && topic.source == *expected_kind);
        topic.map(|topic| topic.name.clone()).ok_or_else(|| {
            let field = expected_kind.get_config_field();
            let producer = &self.settings.name;
            create_topic_error(
                name,
                format!("this source needs {field} = true and producer = \"{producer}\""),
            )
        })
    }

    /// Fails if `topic` needs a source from the application and none was set.
    fn get_source(&self, topic: &TopicSettings) -> Result<Arc<dyn Source>, ConfigError> {
        if let Some(source) = self.store.sources.get(&topic.name) {
            return Ok(source.clone());
        }
        self.custom_sources.get(&topic.name).cloned().ok_or_else(|| {
            let method =
                if topic.source == SourceKind::HalfMessage { "half_source" } else { "source" };
            let problem =
                format!("embed this producer, and give it the source with `.{method}(TOPIC, …)`");
            topic.to_field_error(topic.source.get_config_field(), problem)
        })
    }
}
