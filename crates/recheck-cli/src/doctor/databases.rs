//! Checks the databases of the producers, the consumers and the ledger.

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use recheck::standalone::{create_consumer, create_producer, diagnose_ledger};
use recheck_core::{Settings, settings::ProducerSettings};
use recheck_sql::DatabaseDiagnostics;

use super::checks::{Check, CheckCollector, CheckOutcome, collect_checks};

pub(super) async fn check_databases(settings: &Settings) -> Vec<Check> {
    let producers = settings.producers.values().map(|producer| {
        collect_checks(format!("database of {}", producer.name), async |checks| {
            check_producer_database(checks, settings, producer).await
        })
    });
    let consumers = settings.consumers.values().filter(|consumer| consumer.database.is_set());
    let consumers = consumers.map(|consumer| {
        collect_checks(format!("database of {}", consumer.name), async |checks| {
            check_consumer_database(checks, settings, &consumer.name).await
        })
    });
    let ledger = collect_checks("ledger", async |checks| {
        if let Some(diagnostics) = diagnose_ledger(settings).await? {
            check_diagnostics(checks, &diagnostics)?;
            checks.add_success(format!("{}; its tables are ready", diagnostics.server_version));
        }
        Ok(())
    });
    let (producers, consumers, ledger) =
        tokio::join!(join_all(producers), join_all(consumers), ledger);
    producers.into_iter().chain(consumers).flatten().chain(ledger).collect()
}

async fn check_producer_database(
    checks: &mut CheckCollector,
    settings: &Settings,
    producer: &ProducerSettings,
) -> Result<()> {
    if !producer.database.is_set() {
        let detail =
            "the producer has no `database`, so only the findings that it reports are shown";
        checks.add_check(CheckOutcome::Skipped, detail);
        return Ok(());
    }
    let producer = create_producer(settings, producer.name.as_str())?;
    let diagnostics = producer.diagnose_database().await?;
    check_diagnostics(checks, &diagnostics)?;
    for finding in producer.collect_findings().await.map_err(|error| anyhow!(error))? {
        checks.add_finding(finding);
    }
    let server = diagnostics.server_version;
    checks.add_success(format!("{server}; its tables and triggers are as configured"));
    Ok(())
}

async fn check_consumer_database(
    checks: &mut CheckCollector,
    settings: &Settings,
    name: &str,
) -> Result<()> {
    let mut consumer = create_consumer(settings, name)?;
    let diagnostics = consumer.diagnose_database().await?;
    check_diagnostics(checks, &diagnostics)?;
    consumer.bind_sinks()?;
    consumer.check_sinks().await?;
    let server = diagnostics.server_version;
    checks.add_success(format!("{server}; its inbox is ready, and its statements are valid"));
    Ok(())
}

/// Fails if the schema is not current, because the subject's remaining checks need its tables.
fn check_diagnostics(checks: &mut CheckCollector, diagnostics: &DatabaseDiagnostics) -> Result<()> {
    checks.check_clock_offset("this host's", diagnostics.clock_offset);
    for finding in &diagnostics.findings {
        checks.add_finding(*finding);
    }
    ensure!(
        diagnostics.is_schema_current,
        "Recheck's tables are missing or out of date; run `recheck setup`"
    );
    Ok(())
}
