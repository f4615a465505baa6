//! MySQL connection pools and their session settings.

use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use sqlx::{
    ConnectOptions, MySqlPool,
    mysql::{MySqlConnectOptions, MySqlPoolOptions},
};
use url::Url;

use super::execute_sql;
use crate::{
    create_pool_options,
    pool::{CONNECT_TIMEOUT, apply_connection_timeouts},
    run_with_timeout,
};

/// `READ COMMITTED` avoids gap locks, which would block the application's inserts. `wait_timeout`
/// ends a session, and releases its locks, if this process stops responding.
const SESSION_SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, time_zone = '+00:00', wait_timeout = 15";
/// Shorter than `wait_timeout`, so that the pool closes an idle connection before the server does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns `None` if `url` has invalid connection options or names no database.
pub(crate) fn create_lazy_pool(url: &Url, max_connections: u32) -> Option<MySqlPool> {
    let options = MySqlConnectOptions::from_url(url).ok()?.disable_statement_logging();
    options.get_database()?;
    Some(create_pool_options(max_connections).connect_lazy_with(options))
}

/// Creates a separate pool with the options of the application's `pool`.
///
/// Recheck changes session settings and cancels queries at any point. Neither may affect a
/// connection that the application uses afterwards.
pub fn create_isolated_pool(pool: &MySqlPool) -> MySqlPool {
    derive_pool_options(pool).connect_lazy_with((*pool.connect_options()).clone())
}

/// Like [`create_isolated_pool`], for Recheck's own statements. The sessions use UTC, take no gap
/// locks, and time out if this process stops responding while they hold a lock.
pub fn create_internal_pool(pool: &MySqlPool) -> MySqlPool {
    derive_pool_options(pool)
        .idle_timeout(IDLE_TIMEOUT)
        .after_connect(|connection, _| {
            execute_sql(connection, SESSION_SETTINGS).map_ok(drop).boxed()
        })
        // sqlx leaves the transaction open if the future of `begin` is cancelled.
        .after_release(|connection, _| {
            let rollback = execute_sql(connection, "ROLLBACK");
            run_with_timeout(CONNECT_TIMEOUT, rollback).map_ok(|_| true).boxed()
        })
        .connect_lazy_with((*pool.connect_options()).clone())
}

fn derive_pool_options(pool: &MySqlPool) -> MySqlPoolOptions {
    apply_connection_timeouts(pool.options().clone().min_connections(0))
}
