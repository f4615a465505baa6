//! The message types, and the start-up and shutdown code, that the three services share.

use anyhow::{Context, Result};
use recheck::{Config, Event, Recheck};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tokio::signal::unix::{SignalKind, signal};

/// A row of the shop's `orders` table.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub id: i64,
    pub sku: String,
    pub amount: i32,
}

impl Event for Order {
    const TOPIC: &str = "orders";
}

/// The event that billing sends when it has created an order's invoice.
#[derive(Serialize, Deserialize)]
pub struct Invoiced {
    pub order: i64,
}

impl Event for Invoiced {
    const TOPIC: &str = "invoiced";

    fn id(&self) -> Option<String> {
        Some(self.order.to_string())
    }
}

/// Enables logging, connects to the database whose URL is in the environment variable
/// `url_variable`, executes `schema_sql`, and loads `recheck.toml`.
pub async fn initialize_service(
    url_variable: &str,
    schema_sql: &'static str,
) -> Result<(Config, PgPool)> {
    tracing_subscriber::fmt().with_env_filter("recheck=info").init();
    let url = std::env::var(url_variable).with_context(|| {
        format!("environment variable {url_variable} must be set to a PostgreSQL URL")
    })?;
    let pool = PgPool::connect(&url).await?;
    sqlx::raw_sql(schema_sql).execute(&pool).await?;
    Ok((Config::load("recheck.toml")?, pool))
}

/// Waits for `SIGTERM`, Ctrl-C or a task failure, and then shuts Recheck down gracefully.
pub async fn run_until_shutdown(recheck: Recheck) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
        _ = recheck.failed() => {}
    }
    Ok(recheck.shutdown().await?)
}
