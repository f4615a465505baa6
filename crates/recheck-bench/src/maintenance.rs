//! Measures setup, a full sweep, an audit and pruning on a large table.

use std::time::{Duration, Instant};

use anyhow::Result;
use recheck_testkit::wait_until;

use crate::{
    environment::{Environment, Servers},
    queries::{create_environment, start_idle_producer},
};

const PRUNING_TIMEOUT: Duration = Duration::from_mins(10);

/// Inserts `row_count` rows before `recheck setup`, and as many after it.
pub(crate) async fn run_suite(servers: &Servers, row_count: u32) -> Result<()> {
    let mut environment = create_environment(servers, false).await?;
    let max_ledger_id = u64::from(row_count);
    environment.insert_orders(max_ledger_id + 1..=2 * max_ledger_id, 1).await?;
    println!("| {row_count} rows | Seconds |\n|---|---:|");
    print_duration("`recheck setup`", environment.run_command("setup")).await?;

    environment.insert_orders(1..=max_ledger_id, 1).await?;
    environment.preload_sequential_ids(row_count, 0).await?;
    let _producer = start_idle_producer(&environment).await?;
    let callback = environment.spawn_service("callback")?;
    let sweep = environment.wait_for_all_pairs(|pair| pair.swept_to.is_some());
    print_duration("a sweep of them all", sweep).await?;
    print_duration("`recheck audit`", environment.run_command("audit orders")).await?;
    callback.terminate().await?;

    environment
        .replace_in_config("recheck_after = '2s',", "recheck_after = '2s', history = '3s',")?;
    let _callback = environment.spawn_service("callback")?;
    // The preloaded entries with the highest ids are the oldest, so they are pruned first.
    let pruning = wait_until_pruned(&environment, max_ledger_id - max_ledger_id / 10);
    print_duration("pruning a tenth of the ledger", pruning).await?;
    environment.verify_and_clean_up(2 * max_ledger_id, 0).await
}

/// Runs `operation`, and prints its duration as a table row.
async fn print_duration(label: &str, operation: impl Future<Output = Result<()>>) -> Result<()> {
    let started_at = Instant::now();
    operation.await?;
    println!("| {label} | {:.1} |", started_at.elapsed().as_secs_f64());
    Ok(())
}

async fn wait_until_pruned(environment: &Environment, order_id: u64) -> Result<()> {
    let path = format!("message?topic=orders&id={order_id}");
    wait_until(&format!("ledger entry {order_id} to be pruned"), PRUNING_TIMEOUT, async || {
        let response = environment.fetch_json::<serde_json::Value>(&path).await;
        Ok(response.is_ok_and(|message| {
            let state = message["consumers"]["billing"]["state"].as_str();
            state.is_some_and(|state| state != "confirmed")
        }))
    })
    .await
}
