//! The addresses and credentials of the broker, the services and the alert webhook.

use std::time::Duration;

use serde::Deserialize;

use super::{Setting, TlsConfig, deserialize::deserialize_duration};

/// `[broker]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BrokerConfig {
    /// An AMQP URL, or a list with one URL per cluster node.
    pub url: Option<Setting>,
    /// The name of the exchange, and the prefix of every queue name.
    pub namespace: String,
    /// Client-side TLS settings for `amqps://` URLs.
    pub tls: TlsConfig,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self { url: None, namespace: "recheck".to_owned(), tls: TlsConfig::default() }
    }
}

/// `[callback]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CallbackConfig {
    /// The listen address of the admin API, the dashboard, health checks and metrics.
    pub listen: Option<Setting>,
    /// The URL at which CLI commands connect to the callback service.
    pub url: Option<Setting>,
    /// The operator token. If it is a list, the service accepts every entry and clients send the
    /// first.
    pub token: Option<Setting>,
    /// A read-only token, which has no access to message bodies.
    pub read_token: Option<Setting>,
    /// A `postgres://` or `sqlite:` URL. Defaults to a SQLite file in the directory of the
    /// configuration file.
    pub ledger: Option<Setting>,
    /// TLS settings for the `listen` address.
    pub tls: TlsConfig,
}

impl Default for CallbackConfig {
    fn default() -> Self {
        Self {
            listen: Some("127.0.0.1:7400".into()),
            url: Some("http://127.0.0.1:7400".into()),
            token: None,
            read_token: None,
            ledger: None,
            tls: TlsConfig::default(),
        }
    }
}

/// `[producers.NAME]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ProducerConfig {
    /// The listen address of gRPC, health checks and metrics.
    pub listen: Option<Setting>,
    /// The URL at which the callback service connects to this producer.
    pub url: Option<Setting>,
    /// The gRPC token. If it is a list, the producer accepts every entry and clients send the
    /// first.
    pub token: Option<Setting>,
    /// The URL of the database that contains the producer's sources. The library takes a pool
    /// instead.
    pub database: Option<Setting>,
    /// The maximum backward jump of the database clock across a restart, failover or restore.
    #[serde(deserialize_with = "deserialize_duration")]
    pub clock_margin: Duration,
    /// TLS settings for the `listen` address.
    pub tls: TlsConfig,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            listen: None,
            url: None,
            token: None,
            database: None,
            clock_margin: Duration::from_mins(5),
            tls: TlsConfig::default(),
        }
    }
}

/// `[consumers.NAME]`
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ConsumerConfig {
    /// The listen address of health checks and metrics. If unset, no port is opened.
    pub listen: Option<Setting>,
    /// The URL of the database that contains the consumer's inbox. The library takes a pool
    /// instead.
    pub database: Option<Setting>,
}

/// `[alerts]`
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AlertsConfig {
    /// The webhook URL that alerts are posted to. If unset, alerts are only logged.
    pub url: Option<Setting>,
    /// The signing secret: `whsec_` followed by a Base64 key. Each entry of a list adds a
    /// signature.
    pub secret: Option<Setting>,
    /// The duration of an outage after which an alert fires.
    #[serde(deserialize_with = "deserialize_duration")]
    pub after: Duration,
    /// The minimum interval between two alerts about additional parked messages of one pair.
    #[serde(deserialize_with = "deserialize_duration")]
    pub repeat_after: Duration,
}

impl Default for AlertsConfig {
    fn default() -> Self {
        Self {
            url: None,
            secret: None,
            after: Duration::from_mins(1),
            repeat_after: Duration::from_hours(1),
        }
    }
}
