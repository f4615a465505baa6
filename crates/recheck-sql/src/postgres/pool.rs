//! PostgreSQL connection pools.

use recheck_core::{ConfigError, settings::ConfigValue};
use secrecy::ExposeSecret;
use sqlx::{ConnectOptions, PgPool, postgres::PgConnectOptions};
use url::Url;

use crate::create_pool_options;

/// Like [`Pool::from_config`](crate::Pool::from_config), but accepts only a PostgreSQL URL.
pub fn create_pool(url_value: &ConfigValue, max_connections: u32) -> Result<PgPool, ConfigError> {
    let url = url_value.resolve_one()?.expose_secret().parse::<Url>().ok();
    url.filter(|url| matches!(url.scheme(), "postgres" | "postgresql"))
        .and_then(|url| create_lazy_pool(&url, max_connections))
        .ok_or_else(|| {
            url_value
                .to_error("not a PostgreSQL URL; expected postgres://USER:PASSWORD@HOST/DATABASE")
        })
}

/// Returns `None` if `url` has invalid connection options.
pub(crate) fn create_lazy_pool(url: &Url, max_connections: u32) -> Option<PgPool> {
    let options = PgConnectOptions::from_url(url)
        .ok()?
        // PgBouncer rejects `extra_float_digits` as a startup parameter.
        .extra_float_digits(None)
        .disable_statement_logging();
    Some(create_pool_options(max_connections).connect_lazy_with(options))
}
