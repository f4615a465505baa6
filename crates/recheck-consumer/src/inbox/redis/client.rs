//! The connection to a Redis server.

use std::{sync::Arc, time::Duration};

use chrono::DateTime;
use recheck_core::{ConfigError, ErrorKind, settings::ConfigValue};
use recheck_runtime::{Clock, StartError};
use recheck_sql::DatabaseDiagnostics;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisResult, aio::MultiplexedConnection,
    cmd,
};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use crate::inbox::error::{StoreResult, run_inbox_operation};

/// The timeout for connecting, and for each response.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);

/// A Redis client that connects on first use.
#[derive(Clone)]
pub struct RedisClient {
    client: Arc<Client>,
    /// The first segment of every key.
    pub(super) namespace: String,
    connection: Arc<Mutex<Option<MultiplexedConnection>>>,
}

impl RedisClient {
    pub(crate) fn from_config(url: &ConfigValue, namespace: &str) -> Result<Self, ConfigError> {
        let client = Client::open(url.resolve_one()?.expose_secret()).map_err(|_| {
            url.to_error("invalid Redis URL; expected the format redis://:PASSWORD@HOST:6379/0")
        })?;
        Ok(Self {
            client: client.into(),
            namespace: namespace.to_owned(),
            connection: Arc::default(),
        })
    }

    pub(crate) async fn collect_diagnostics(
        &self,
        config_key: &str,
        clock: Clock,
    ) -> Result<DatabaseDiagnostics, StartError> {
        let describe = || "read the server's INFO and TIME".to_owned();
        run_inbox_operation(describe, self.query_diagnostics(clock)).await.map_err(|error| {
            StartError::Database {
                config_key: config_key.to_owned(),
                kind: ErrorKind::Unavailable,
                hint: "check that the server is running, and the URL's host and port",
                source: error.into(),
            }
        })
    }

    async fn query_diagnostics(&self, clock: Clock) -> StoreResult<DatabaseDiagnostics> {
        let info: String = self.run_command(&cmd("INFO")).await?;
        let (unix_seconds, _): (i64, i64) = self.run_command(&cmd("TIME")).await?;
        let get_field =
            |prefix| info.lines().find_map(|line| line.strip_prefix(prefix)).unwrap_or_default();
        let mut findings = Vec::new();
        if get_field("role:") != "master" {
            findings.push("the server is a replica; set the URL to the primary");
        }
        if get_field("maxmemory:") != "0" && get_field("maxmemory_policy:") != "noeviction" {
            findings.push(
                "the server evicts keys, so duplicates can be processed again; \
                 set maxmemory-policy to noeviction",
            );
        }
        Ok(DatabaseDiagnostics {
            server_version: format!("Redis {}", get_field("redis_version:")),
            clock_offset: DateTime::from_timestamp(unix_seconds, 0).unwrap_or_default()
                - clock.now(),
            is_schema_current: true,
            findings,
        })
    }

    /// Runs `command`, and discards the connection after any error. After a failover, a connection
    /// can stay open while it leads to a replica or to no server.
    pub(super) async fn run_command<T: FromRedisValue>(&self, command: &Cmd) -> StoreResult<T> {
        let result = async { command.query_async(&mut self.get_connection().await?).await }.await;
        if result.is_err()
            && let Ok(mut cached_connection) = self.connection.try_lock()
        {
            *cached_connection = None;
        }
        Ok(result?)
    }

    async fn get_connection(&self) -> RedisResult<MultiplexedConnection> {
        let mut cached_connection = self.connection.lock().await;
        if let Some(connection) = &*cached_connection {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(COMMAND_TIMEOUT))
            .set_response_timeout(Some(COMMAND_TIMEOUT));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(cached_connection.insert(connection).clone())
    }
}
