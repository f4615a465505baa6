//! Assembles the producer and the consumers that an application embeds.

#[cfg(feature = "consumer")]
mod consumer;
#[cfg(feature = "producer")]
mod producer;

use std::sync::Arc;

use recheck_core::{Config, ConfigError};
use recheck_runtime::{StartError, Tasks, prometheus};
use recheck_sql::{DefaultEngine, Engine, MessageSender, Pool};
use tokio::sync::Mutex;

use crate::{Recheck, transport::create_transport};

/// Selects the producer and the handlers that run in this process. See [`Recheck::builder`].
#[must_use = "nothing runs until `start` is called"]
pub struct Builder<DB: Engine = DefaultEngine> {
    config: Config,
    pool: Option<sqlx::Pool<DB>>,
    exports_metrics: bool,
    #[cfg(feature = "producer")]
    producer_options: producer::ProducerOptions,
    #[cfg(feature = "consumer")]
    handlers: Vec<consumer::HandlerRegistration<DB>>,
}

impl<DB: Engine> Builder<DB> {
    pub(crate) fn new(config: Config, pool: Option<sqlx::Pool<DB>>) -> Self {
        Self {
            config,
            pool,
            exports_metrics: false,
            #[cfg(feature = "producer")]
            producer_options: producer::ProducerOptions::default(),
            #[cfg(feature = "consumer")]
            handlers: Vec::new(),
        }
    }

    /// Installs a Prometheus recorder for the whole process, and serves it at `/metrics` on the
    /// producer's and the consumers' ports. Without this, the metrics go to the recorder that
    /// the application installs.
    pub fn export_metrics(self) -> Self {
        Self { exports_metrics: true, ..self }
    }

    /// Validates the configuration against the database, creates Recheck's own tables if they are
    /// missing, and starts the background tasks. It succeeds while the broker or the callback
    /// service is unavailable.
    pub async fn start(self) -> Result<Recheck<DB>, StartError> {
        let settings = self.config.resolve()?;
        let transport = create_transport(&settings, "library")?;
        let mut tasks = Tasks::default();
        if self.exports_metrics {
            prometheus::install_exporter(&mut tasks);
        }
        #[cfg(feature = "producer")]
        let producer = self.start_producer(&settings, &mut tasks, &transport).await?;
        let sender: Option<Arc<dyn MessageSender>> = cfg_select! {
            feature = "producer" => producer.clone().map(|producer| producer as _),
            _ => None,
        };
        #[cfg(feature = "consumer")]
        self.start_consumers(&settings, &mut tasks, &transport, &sender).await?;
        Ok(Recheck {
            pool: self.pool,
            sender,
            #[cfg(feature = "producer")]
            producer,
            service: Arc::new(Mutex::new(Some(tasks.into_running(settings.shutdown_timeout)))),
        })
    }

    /// Returns the application's pool, or an error at `config_key` if the builder has none.
    fn require_pool(&self, config_key: String) -> Result<Pool, ConfigError> {
        let problem = "a database pool is required; use `Recheck::builder`, not `without_database`";
        self.pool.clone().map(DB::wrap_pool).ok_or_else(|| ConfigError::new(config_key, problem))
    }
}
