//! Connection pools for each supported SQL server.

use std::time::Duration;

use recheck_core::{ConfigError, settings::ConfigValue};
use secrecy::ExposeSecret;
use sqlx::{Connection, Database, pool::PoolOptions};
use url::Url;

#[cfg(feature = "mysql")]
use crate::mysql;
#[cfg(feature = "postgres")]
use crate::postgres;
use crate::run_with_timeout;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After a failover, connections opened before the host name moved still reach the demoted
/// primary, which accepts them. This bounds how long they are used.
const MAX_CONNECTION_LIFETIME: Duration = Duration::from_mins(2);
/// A connection that has been idle for longer is pinged before it is used.
const MAX_IDLE_TIME_WITHOUT_PING: Duration = Duration::from_secs(1);

/// A SQL dialect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    #[cfg(feature = "postgres")]
    Postgres,
    /// MySQL and MariaDB.
    #[cfg(feature = "mysql")]
    MySql,
}

/// A connection pool for a database that holds a source, an inbox or a ledger.
#[derive(Debug, Clone)]
pub enum Pool {
    /// A PostgreSQL pool.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    /// A MySQL or MariaDB pool.
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlPool),
}

impl Pool {
    /// Creates a pool for the URL in `url_value`. The pool connects on first use.
    pub fn from_config(url_value: &ConfigValue, max_connections: u32) -> Result<Self, ConfigError> {
        // The URL may contain a password, so errors do not include it.
        let invalid_url = || {
            url_value.to_error(
                "not a database's URL; expected postgres:// or mysql://, followed by \
                 USER:PASSWORD@HOST/DATABASE",
            )
        };
        let url_text = url_value.resolve_one()?;
        let url: Url = url_text.expose_secret().parse().map_err(|_| invalid_url())?;
        let pool = match url.scheme() {
            "postgres" | "postgresql" => cfg_select! {
                feature = "postgres" => {
                    postgres::create_lazy_pool(&url, max_connections).map(Self::Postgres)
                }
                _ => { return Err(url_value.to_error(format_missing_feature("postgres"))) }
            },
            "mysql" | "mariadb" => cfg_select! {
                feature = "mysql" => {
                    mysql::create_lazy_pool(&url, max_connections).map(Self::MySql)
                }
                _ => { return Err(url_value.to_error(format_missing_feature("mysql"))) }
            },
            _ => None,
        };
        pool.ok_or_else(invalid_url)
    }

    /// Creates a pool that only selects the dialect in which SQL is printed. It must not be used
    /// to run statements.
    pub fn create_offline_pool(dialect: Dialect) -> Self {
        match dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => {
                Self::Postgres(create_pool_options(1).connect_lazy_with(Default::default()))
            }
            #[cfg(feature = "mysql")]
            Dialect::MySql => {
                Self::MySql(create_pool_options(1).connect_lazy_with(Default::default()))
            }
        }
    }

    /// Returns the dialect of the pool's server.
    pub fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Dialect::MySql,
        }
    }
}

#[cfg(not(all(feature = "postgres", feature = "mysql")))]
fn format_missing_feature(feature: &str) -> String {
    format!("this URL requires the Cargo feature `{feature}`, which this build does not enable")
}

/// Creates pool options with timeouts, so that unresponsive connections cannot exhaust the pool.
pub fn create_pool_options<DB: Database>(max_connections: u32) -> PoolOptions<DB> {
    apply_connection_timeouts(PoolOptions::new().max_connections(max_connections))
}

pub(crate) fn apply_connection_timeouts<DB: Database>(options: PoolOptions<DB>) -> PoolOptions<DB> {
    options
        .acquire_timeout(CONNECT_TIMEOUT)
        .max_lifetime(MAX_CONNECTION_LIFETIME)
        .test_before_acquire(false)
        .before_acquire(|connection, metadata| {
            Box::pin(async move {
                if metadata.idle_for > MAX_IDLE_TIME_WITHOUT_PING {
                    run_with_timeout(CONNECT_TIMEOUT / 2, connection.ping()).await?;
                }
                Ok(true)
            })
        })
        // sqlx also pings a released connection, but without a timeout.
        .after_release(|connection, _| {
            Box::pin(async move {
                run_with_timeout(CONNECT_TIMEOUT, connection.ping()).await.map(|()| true)
            })
        })
}
