//! Selects and opens the server that stores a consumer's inbox.

use std::sync::Arc;

use chrono::TimeDelta;
use recheck_core::{ConfigError, Settings, settings::PairSettings};
use recheck_runtime::{Clock, StartError};
use recheck_sql::{DatabaseDiagnostics, Dialect, MessageSender, Pool, Schema};
use secrecy::ExposeSecret;

#[cfg(feature = "mysql")]
use super::mysql::{self, MySqlConnections, MySqlStore};
#[cfg(feature = "postgres")]
use super::postgres::{self, PostgresConnections, PostgresStore};
#[cfg(feature = "redis")]
use super::redis::{RedisClient, RedisStore};
use super::{noop::NoopStore, store::InboxStore};

/// The maximum number of handler connections in addition to those of the most concurrent pair.
const MAX_SHARED_CONNECTIONS: u32 = 48;
/// Connections for statements outside handler transactions, such as pruning.
const INTERNAL_CONNECTIONS: u32 = 2;

/// The server that stores a consumer's inbox.
#[derive(Clone)]
pub enum InboxDatabase {
    /// A SQL database. Handlers run in the inbox transaction.
    Sql(Pool),
    /// Redis, for effects.
    #[cfg(feature = "redis")]
    Redis(RedisClient),
    /// No inbox, for effects whose receiver deduplicates.
    None,
}

impl InboxDatabase {
    /// Resolves `consumers.{consumer_name}.database`. The connection is opened on first use.
    pub fn from_settings(settings: &Settings, consumer_name: &str) -> Result<Self, ConfigError> {
        let url = &settings.get_consumer(consumer_name)?.database;
        match url.resolve_one()?.expose_secret() {
            "none" => Ok(Self::None),
            text if text.starts_with("redis") => cfg_select! {
                feature = "redis" => {
                    RedisClient::from_config(url, &settings.broker.namespace).map(Self::Redis)
                }
                _ => Err(url.to_error("a Redis URL requires the Cargo feature `redis`")),
            },
            _ => Pool::from_config(url, compute_pool_size(settings, consumer_name)).map(Self::Sql),
        }
    }

    pub(crate) fn as_pool(&self) -> Option<&Pool> {
        if let Self::Sql(pool) = self { Some(pool) } else { None }
    }

    pub(crate) async fn migrate_schema(&self, config_key: &str) -> Result<(), StartError> {
        match self.as_pool() {
            Some(pool) => get_schema(pool.dialect()).migrate(pool, config_key).await,
            None => Ok(()),
        }
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(crate) async fn collect_diagnostics(
        &self,
        config_key: &str,
        clock: Clock,
    ) -> Result<DatabaseDiagnostics, StartError> {
        match self {
            Self::Sql(pool) => {
                DatabaseDiagnostics::collect(pool, &get_schema(pool.dialect()), config_key).await
            }
            #[cfg(feature = "redis")]
            Self::Redis(client) => client.collect_diagnostics(config_key, clock).await,
            Self::None => Ok(DatabaseDiagnostics {
                server_version: "no database".to_owned(),
                clock_offset: TimeDelta::zero(),
                is_schema_current: true,
                findings: Vec::new(),
            }),
        }
    }
}

/// Allows one connection for each concurrent handler, so that a slow pair cannot starve the others.
/// The total is capped, so that hundreds of pairs do not exhaust the server's connections.
fn compute_pool_size(settings: &Settings, consumer_name: &str) -> u32 {
    let iter_concurrencies =
        || settings.list_consumer_pairs(consumer_name).map(|pair| u32::from(pair.concurrency));
    let max_handler_count = MAX_SHARED_CONNECTIONS + iter_concurrencies().max().unwrap_or(0);
    INTERNAL_CONNECTIONS + max_handler_count.min(iter_concurrencies().sum())
}

/// Returns the SQL that creates the inbox tables, for users who run their own migrations.
pub fn generate_setup_sql(dialect: Dialect) -> String {
    get_schema(dialect).to_sql()
}

fn get_schema(dialect: Dialect) -> Schema {
    let migrations = match dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => postgres::MIGRATIONS,
        #[cfg(feature = "mysql")]
        Dialect::MySql => mysql::MIGRATIONS,
    };
    Schema { store: "inbox", migrations }
}

/// Creates the stores of one consumer's pairs, which share their connections.
pub(crate) enum StoreFactory {
    #[cfg(feature = "postgres")]
    Postgres(PostgresConnections),
    #[cfg(feature = "mysql")]
    MySql(MySqlConnections),
    #[cfg(feature = "redis")]
    Redis(RedisClient),
    Noop,
}

impl StoreFactory {
    /// Messages that handlers send go through `sender`.
    pub(crate) fn new(database: &InboxDatabase, sender: Option<Arc<dyn MessageSender>>) -> Self {
        match database {
            #[cfg(feature = "postgres")]
            InboxDatabase::Sql(Pool::Postgres(pool)) => {
                Self::Postgres(PostgresConnections::new(pool, sender))
            }
            #[cfg(feature = "mysql")]
            InboxDatabase::Sql(Pool::MySql(pool)) => {
                Self::MySql(MySqlConnections::new(pool, sender))
            }
            #[cfg(feature = "redis")]
            InboxDatabase::Redis(client) => Self::Redis(client.clone()),
            InboxDatabase::None => Self::Noop,
        }
    }

    pub(crate) fn create_store(&self, settings: &PairSettings) -> Box<dyn InboxStore> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(connections) => {
                Box::new(PostgresStore::new(connections.clone(), settings))
            }
            #[cfg(feature = "mysql")]
            Self::MySql(connections) => Box::new(MySqlStore::new(connections.clone(), settings)),
            #[cfg(feature = "redis")]
            Self::Redis(client) => Box::new(RedisStore::new(client.clone(), settings)),
            Self::Noop => Box::new(NoopStore),
        }
    }
}
