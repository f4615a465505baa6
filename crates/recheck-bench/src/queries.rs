//! Measures the response times of commands and dashboard pages on a large ledger.

use std::time::Instant;

use anyhow::{Context, Result};
use recheck::Recheck;
use reqwest::header::{CONTENT_TYPE, COOKIE, HeaderValue, SET_COOKIE};

use crate::{
    case::{Case, ConsumerKind, ProducerKind},
    environment::{Environment, Servers, TOKEN},
    report::compute_median,
    workload::DEFAULT_NOTE_BYTES,
};

const RUN_COUNT: usize = 9;
const AUDIT_RUN_COUNT: usize = 3;
const COMMANDS: [&str; 4] = ["status", "show orders 700", "parked list", "actions"];
const PAGE_PATHS: [&str; 8] = [
    "/",
    "/pairs/orders/billing",
    "/search?id=700",
    "/body?topic=orders&id=700",
    "/parked",
    "/parked/replay",
    "/audit",
    "/actions",
];

/// The response times of one command or page.
struct Timing {
    label: String,
    median_millis: f64,
    max_millis: f64,
}

impl Timing {
    fn format_cell(&self) -> String {
        format!("{:.0} ({:.0})", self.median_millis, self.max_millis)
    }
}

/// Creates an environment in which `sweep_every` has its default value.
pub(crate) async fn create_environment(
    servers: &Servers,
    has_postgres_ledger: bool,
) -> Result<Environment> {
    let case = Case::new("", ProducerKind::Standalone, ConsumerKind::BatchHandler, &[]);
    let mut environment = Environment::new(servers, &Case { has_postgres_ledger, ..case }).await?;
    environment.replace_in_config("sweep_every = '2s',", "")?;
    Ok(environment)
}

/// Starts an embedded producer that is never asked to publish, so it only serves the callback
/// service's requests.
pub(crate) async fn start_idle_producer(environment: &Environment) -> Result<Recheck> {
    let pool = environment.get_postgres_shop_pool()?;
    Ok(Recheck::builder(environment.config.clone(), pool).producer("shop").start().await?)
}

pub(crate) async fn run_suite(servers: &Servers, entry_count: u32) -> Result<()> {
    let sqlite_timings =
        measure_queries(&create_environment(servers, false).await?, entry_count).await?;
    let postgres_timings =
        measure_queries(&create_environment(servers, true).await?, entry_count).await?;
    println!("| Median (worst), ms | SQLite | PostgreSQL |\n|---|---:|---:|");
    for (sqlite, postgres) in sqlite_timings.iter().zip(&postgres_timings) {
        println!("| {} | {} | {} |", sqlite.label, sqlite.format_cell(), postgres.format_cell());
    }
    Ok(())
}

/// A tenth of the ledger's entries have a row in the source table, and a tenth of those are parked.
async fn measure_queries(environment: &Environment, entry_count: u32) -> Result<Vec<Timing>> {
    let row_count = u64::from(entry_count / 10);
    environment.run_command("setup").await?;
    environment.insert_orders(1..=row_count, DEFAULT_NOTE_BYTES).await?;
    environment.preload_sequential_ids(entry_count, entry_count / 100).await?;
    let _producer = start_idle_producer(environment).await?;
    let _callback = environment.spawn_service("callback")?;
    environment
        .wait_for_all_pairs(|pair| pair.swept_to.is_some() && pair.sweep_age_seconds < 2.0)
        .await?;

    let mut timings = Vec::new();
    for command in COMMANDS {
        let operation = async || environment.run_command(command).await;
        timings
            .push(measure_operation(format!("`recheck {command}`"), RUN_COUNT, operation).await?);
    }
    let session_cookie = create_session(environment).await?;
    for path in PAGE_PATHS {
        let operation = async || fetch_page(environment, path, &session_cookie).await;
        timings.push(measure_operation(format!("page `{path}`"), RUN_COUNT, operation).await?);
    }
    let label = format!("`recheck audit`, {row_count} rows");
    let operation = async || environment.run_command("audit orders").await;
    timings.push(measure_operation(label, AUDIT_RUN_COUNT, operation).await?);
    Ok(timings)
}

/// Signs in to the dashboard, and returns the session cookie.
async fn create_session(environment: &Environment) -> Result<HeaderValue> {
    let response = environment
        .http_client
        .post(format!("{}/sign-in", environment.callback_url))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(format!("token={TOKEN}"))
        .send()
        .await?;
    let cookie = response.headers().get(SET_COOKIE).cloned();
    cookie.context("the response to POST /sign-in has no Set-Cookie header")
}

async fn fetch_page(environment: &Environment, path: &str, cookie: &HeaderValue) -> Result<()> {
    let request = environment.http_client.get(format!("{}{path}", environment.callback_url));
    request.header(COOKIE, cookie).send().await?.error_for_status()?.bytes().await?;
    Ok(())
}

async fn measure_operation(
    label: String,
    run_count: usize,
    operation: impl AsyncFn() -> Result<()>,
) -> Result<Timing> {
    let mut durations_millis = Vec::new();
    for _ in 0..run_count {
        let started_at = Instant::now();
        operation().await?;
        durations_millis.push(started_at.elapsed().as_secs_f64() * 1000.0);
    }
    let max_millis = durations_millis.iter().copied().fold(0.0, f64::max);
    Ok(Timing { label, median_millis: compute_median(durations_millis), max_millis })
}
