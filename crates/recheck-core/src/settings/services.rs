//! The resolved settings of the broker, the services and the alert webhook.

use std::time::Duration;

use super::{ConfigSection, ConfigValue, TlsSettings};
use crate::{
    ConfigError, ProducerName,
    config::{AlertsConfig, BrokerConfig, CallbackConfig, ConsumerConfig, ProducerConfig},
    ids::validate_name,
};

/// The resolved `[broker]` table.
#[derive(Debug, Clone)]
pub struct BrokerSettings {
    /// The broker URL, or one URL per cluster node.
    pub url: ConfigValue,
    /// The prefix of every broker resource that Recheck declares.
    pub namespace: String,
    /// Client-side TLS settings.
    pub tls: TlsSettings,
}

impl BrokerSettings {
    pub(super) fn from_config(
        config: &BrokerConfig,
        root: &ConfigSection,
    ) -> Result<Self, ConfigError> {
        let section = root.get_subsection("broker");
        validate_name("namespace", &config.namespace)
            .map_err(|error| section.to_field_error("namespace", error.to_string()))?;
        if TlsSettings::from_server_config(&config.tls, &section).is_set() {
            let problem = "cert, key and client_ca are server settings, and Recheck is a client \
                           of the broker; use ca, client_cert and client_key";
            return Err(section.to_field_error("tls", problem));
        }
        Ok(Self {
            url: section.create_value("url", &config.url),
            namespace: config.namespace.clone(),
            tls: TlsSettings::from_client_config(&config.tls, &section),
        })
    }
}

/// The resolved `[callback]` table.
#[derive(Debug, Clone)]
pub struct CallbackSettings {
    /// The listen address of the admin API, the dashboard, health checks and metrics.
    pub listen: ConfigValue,
    /// The URL at which CLI commands connect to the callback service.
    pub url: ConfigValue,
    /// The operator tokens.
    pub token: ConfigValue,
    /// The read-only tokens.
    pub read_token: ConfigValue,
    /// The URL of the ledger database. If unset, the ledger is a SQLite file.
    pub ledger: ConfigValue,
    /// The TLS settings of the callback service's listener.
    pub server_tls: TlsSettings,
    /// The TLS settings of clients that connect to the callback service.
    pub client_tls: TlsSettings,
}

impl CallbackSettings {
    pub(super) fn from_config(config: &CallbackConfig, root: &ConfigSection) -> Self {
        let section = root.get_subsection("callback");
        Self {
            listen: section.create_value("listen", &config.listen),
            url: section.create_value("url", &config.url),
            token: section.create_value("token", &config.token),
            read_token: section.create_value("read_token", &config.read_token),
            ledger: section.create_value("ledger", &config.ledger),
            server_tls: TlsSettings::from_server_config(&config.tls, &section),
            client_tls: TlsSettings::from_client_config(&config.tls, &section),
        }
    }
}

/// The resolved `[alerts]` table.
#[derive(Debug, Clone)]
pub struct AlertSettings {
    /// The webhook URL. If unset, alerts are only logged.
    pub url: ConfigValue,
    /// The signing secrets of the webhook.
    pub secret: ConfigValue,
    /// The duration of an outage after which an alert fires.
    pub after: Duration,
    /// The minimum interval between two alerts about additional parked messages of one pair.
    pub repeat_after: Duration,
}

impl AlertSettings {
    pub(super) fn from_config(config: &AlertsConfig, root: &ConfigSection) -> Self {
        let section = root.get_subsection("alerts");
        Self {
            url: section.create_value("url", &config.url),
            secret: section.create_value("secret", &config.secret),
            after: config.after,
            repeat_after: config.repeat_after,
        }
    }
}

/// A resolved `[producers.NAME]` table.
#[derive(Debug, Clone)]
pub struct ProducerSettings {
    /// The producer name.
    pub name: ProducerName,
    /// The listen address of gRPC, health checks and metrics.
    pub listen: ConfigValue,
    /// The URL at which the callback service connects to this producer.
    pub url: ConfigValue,
    /// The gRPC tokens.
    pub token: ConfigValue,
    /// The URL of the database that contains the producer's sources.
    pub database: ConfigValue,
    /// The maximum backward jump of the database clock across a restart, failover or restore.
    pub clock_margin: Duration,
    /// The TLS settings of the producer's listener.
    pub server_tls: TlsSettings,
    /// The TLS settings of clients that connect to the producer.
    pub client_tls: TlsSettings,
}

impl ProducerSettings {
    pub(super) fn from_config(
        name: &ProducerName,
        config: &ProducerConfig,
        root: &ConfigSection,
    ) -> Self {
        let section = root.get_subsection("producers").get_subsection(name);
        Self {
            name: name.clone(),
            listen: section.create_value("listen", &config.listen),
            url: section.create_value("url", &config.url),
            token: section.create_value("token", &config.token),
            database: section.create_value("database", &config.database),
            clock_margin: config.clock_margin,
            server_tls: TlsSettings::from_server_config(&config.tls, &section),
            client_tls: TlsSettings::from_client_config(&config.tls, &section),
        }
    }

    /// Creates an error that reports `problem` at `producers.NAME`.
    pub fn to_error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(format!("producers.{}", self.name), problem)
    }
}

/// A resolved `[consumers.NAME]` table.
#[derive(Debug, Clone)]
pub struct ConsumerSettings {
    /// The consumer name. It is not validated if it comes from
    /// [`Settings::get_consumer_or_default`](super::Settings::get_consumer_or_default).
    pub name: String,
    /// The listen address of health checks and metrics. If unset, no port is opened.
    pub listen: ConfigValue,
    /// The URL of the database that contains the consumer's inbox.
    pub database: ConfigValue,
}

impl ConsumerSettings {
    pub(super) fn from_config(name: &str, config: &ConsumerConfig, root: &ConfigSection) -> Self {
        let section = root.get_subsection("consumers").get_subsection(name);
        Self {
            name: name.to_owned(),
            listen: section.create_value("listen", &config.listen),
            database: section.create_value("database", &config.database),
        }
    }

    /// Creates an error that reports `problem` at `consumers.NAME`.
    pub fn to_error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(format!("consumers.{}", self.name), problem)
    }
}
