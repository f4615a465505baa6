//! The builder's methods for the embedded producer.

use std::sync::Arc;

use recheck_core::{ConfigError, Settings};
use recheck_producer::{HalfSource, Producer, ProducerHandle, ProducerMode, Source};
use recheck_runtime::{StartError, Tasks};
use recheck_sql::Engine;
use recheck_transport::Transport;

use super::Builder;

#[derive(Default)]
pub(super) struct ProducerOptions {
    /// The argument of each call to [`Builder::producer`]. More than one is an error at start.
    names: Vec<String>,
    sources: Vec<(String, Arc<dyn Source>)>,
    half_sources: Vec<(String, Arc<dyn HalfSource>)>,
    installs_capture: bool,
}

impl<DB: Engine> Builder<DB> {
    /// Runs `[producers.NAME]` in this process, with its sources in the pool's database.
    pub fn producer(mut self, name: impl Into<String>) -> Self {
        self.producer_options.names.push(name.into());
        self
    }

    /// Supplies the source of a topic that has `custom = true`.
    pub fn source(mut self, topic: impl Into<String>, source: impl Source) -> Self {
        self.producer_options.sources.push((topic.into(), Arc::new(source)));
        self
    }

    /// Supplies the source of a topic that has `half = true`, whose messages can then be sent only
    /// through [`Recheck::prepare`](crate::Recheck::prepare).
    pub fn half_source(mut self, topic: impl Into<String>, source: impl HalfSource) -> Self {
        self.producer_options.half_sources.push((topic.into(), Arc::new(source)));
        self
    }

    /// Adds Recheck's columns, triggers and index to the producer's tables if they lack them, as
    /// `recheck setup` does. The pool's account must own the tables.
    pub fn set_up_tables(mut self) -> Self {
        self.producer_options.installs_capture = true;
        self
    }

    /// Returns `None` if this process embeds no producer.
    pub(super) async fn start_producer(
        &self,
        settings: &Settings,
        tasks: &mut Tasks,
        transport: &Arc<dyn Transport>,
    ) -> Result<Option<Arc<ProducerHandle>>, StartError> {
        let options = &self.producer_options;
        let name = match options.names.as_slice() {
            [] if options.sources.is_empty() && options.half_sources.is_empty() => return Ok(None),
            [name] => name,
            _ => {
                let problem =
                    "call `.producer(NAME)` once; each producer needs its own `Recheck` instance";
                return Err(ConfigError::new("producers", problem).into());
            }
        };
        let pool = self.require_pool(format!("producers.{name}"))?;
        let mut producer = Producer::new(settings, name, pool, ProducerMode::Embedded)?;
        for (topic, source) in &options.sources {
            producer.set_source(topic, source.clone())?;
        }
        for (topic, source) in &options.half_sources {
            producer.set_half_source(topic, source.clone())?;
        }
        if options.installs_capture {
            producer.install_capture().await?;
        }
        producer.start(tasks, transport.clone()).await.map(Some)
    }
}
