//! The structure of `recheck.toml`, the single file that describes the whole system.
//!
//! These structs mirror the file. Services use the [`Settings`](crate::Settings) that
//! [`Config::resolve`] derives from them.
//!
//! ```
//! let config: recheck_core::Config = r#"
//!     broker.url = "${AMQP_URL}"
//!     producers.shop = { database = "${SHOP_DB}", token = "${SHOP_TOKEN}" }
//!     topics.orders = { producer = "shop", outbox = true, to.billing = {} }
//! "#.parse()?;
//! assert_eq!(config.resolve()?.pairs.len(), 1);
//! # Ok::<(), recheck_core::ConfigError>(())
//! ```

mod deserialize;
mod error;
mod pairs;
mod parse;
mod services;
mod setting;
#[cfg(test)]
mod tests;
mod tls;
mod topics;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use self::deserialize::deserialize_duration;
pub use self::{
    error::{ConfigError, format_configured_names},
    pairs::{Mode, PairConfig},
    services::{AlertsConfig, BrokerConfig, CallbackConfig, ConsumerConfig, ProducerConfig},
    setting::Setting,
    tls::TlsConfig,
    topics::TopicConfig,
};
use crate::{ConsumerName, ProducerName, Topic};

/// The configuration of the whole system: the broker, the three services, the topics and their
/// consumers.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The maximum time that a service spends draining in-flight work during shutdown.
    #[serde(default = "get_default_shutdown_timeout", deserialize_with = "deserialize_duration")]
    pub shutdown_timeout: Duration,
    /// `[broker]`
    pub broker: BrokerConfig,
    /// `[callback]`
    #[serde(default)]
    pub callback: CallbackConfig,
    /// `[alerts]`
    #[serde(default)]
    pub alerts: AlertsConfig,
    /// `[producers.NAME]`
    #[serde(default)]
    pub producers: BTreeMap<ProducerName, ProducerConfig>,
    /// `[consumers.NAME]`
    #[serde(default)]
    pub consumers: BTreeMap<ConsumerName, ConsumerConfig>,
    /// `[topics.NAME]`
    #[serde(default)]
    pub topics: BTreeMap<Topic, TopicConfig>,
    /// The directory that relative paths are resolved against.
    #[serde(skip)]
    pub base_directory: PathBuf,
}

fn get_default_shutdown_timeout() -> Duration {
    Duration::from_secs(10)
}

impl Config {
    /// Creates a configuration with only `broker_url` set, to be completed in code.
    pub fn new(broker_url: impl Into<Setting>) -> Self {
        Self {
            shutdown_timeout: get_default_shutdown_timeout(),
            broker: BrokerConfig { url: Some(broker_url.into()), ..BrokerConfig::default() },
            callback: CallbackConfig::default(),
            alerts: AlertsConfig::default(),
            producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
            topics: BTreeMap::new(),
            base_directory: PathBuf::new(),
        }
    }

    /// Reads and validates the file at `path`. Environment variables are resolved later, by the
    /// component that uses them.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        parse::load_file(path.as_ref())
    }

    /// Checks the constraints that span several keys. Parsing and [`Config::load`] call this.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.resolve().map(drop)
    }
}
