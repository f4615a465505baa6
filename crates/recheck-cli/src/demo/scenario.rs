//! The demo's four steps: normal traffic, and three kinds of loss.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use recheck_testkit::{Process, Signal, wait_until};
use recheck_transport::{CallbackQueue, QueueMonitor};

use super::environment::DemoEnvironment;
use crate::output::{print_line, render_table};

const ORDERS_PER_STEP: u64 = 1000;
const STEP_TIMEOUT: Duration = Duration::from_mins(1);
/// Longer than the interval at which a consumer batches its confirmations.
const REPORT_FLUSH_DELAY: Duration = Duration::from_millis(300);
const PRODUCER_ARGUMENTS: &[&str] = &["producer", "shop"];
const CONSUMER_ARGUMENTS: &[&str] = &["consumer", "billing"];
const CALLBACK_ARGUMENTS: &[&str] = &["callback"];
const UNBILLED_ORDERS: &str = "orders WHERE NOT EXISTS (SELECT FROM invoices WHERE order_id = id)";

/// Returns the three services' processes, which are still running.
pub(super) async fn run_scenario(environment: &DemoEnvironment) -> Result<[Process; 3]> {
    environment.create_resources().await?;
    print_step(1, "The producer, the consumer and the callback service start, and orders flow.")?;
    let producer = environment.spawn_command(PRODUCER_ARGUMENTS)?;
    let consumer = environment.spawn_command(CONSUMER_ARGUMENTS)?;
    let callback = environment.spawn_command(CALLBACK_ARGUMENTS)?;
    environment.insert_orders(ORDERS_PER_STEP).await?;
    wait_until_confirmed(environment).await?;

    print_step(2, "The broker loses messages that it has acknowledged.")?;
    consumer.terminate().await?;
    let lost_count = purge_orders(environment).await?;
    let consumer = environment.spawn_command(CONSUMER_ARGUMENTS)?;
    wait_until_confirmed(environment).await?;

    print_step(3, "Orders are billed, and their confirmations are dropped.")?;
    callback.terminate().await?;
    purge_confirmations(environment).await?;
    let callback = environment.spawn_command(CALLBACK_ARGUMENTS)?;
    wait_until_confirmed(environment).await?;

    print_step(4, "The producer is killed between commit and publish.")?;
    producer.send_signal(Signal::SIGSTOP);
    environment.insert_orders(ORDERS_PER_STEP).await?;
    drop(producer);
    let unpublished_count = environment.count_rows(UNBILLED_ORDERS).await?;
    print_line(&format!("   {unpublished_count} committed orders were never published"))?;
    let producer = environment.spawn_command(PRODUCER_ARGUMENTS)?;
    wait_until_confirmed(environment).await?;

    print_summary(environment, lost_count).await?;
    Ok([producer, consumer, callback])
}

fn print_step(number: u32, title: &str) -> Result<()> {
    Ok(print_line(&format!("\n{number}. {title}"))?)
}

/// Returns the number of committed orders that are in neither the queue nor the consumer's database.
async fn purge_orders(environment: &DemoEnvironment) -> Result<u64> {
    let DemoEnvironment { transport, pair, .. } = environment;
    environment.insert_orders(ORDERS_PER_STEP).await?;
    wait_until("the orders to reach the queue", STEP_TIMEOUT, async || {
        Ok(u64::from(transport.get_queue_stats(pair).await?.ready_count) >= ORDERS_PER_STEP)
    })
    .await?;
    transport.purge_pair_queue(&pair.pair).await?;
    let lost_count = environment.count_rows(UNBILLED_ORDERS).await?;
    print_line(&format!("   {lost_count} orders purged from the work queue"))?;
    Ok(lost_count)
}

async fn purge_confirmations(environment: &DemoEnvironment) -> Result<()> {
    environment.insert_orders(ORDERS_PER_STEP).await?;
    wait_until("the orders to be billed", STEP_TIMEOUT, async || {
        Ok(environment.count_rows(UNBILLED_ORDERS).await? == 0)
    })
    .await?;
    tokio::time::sleep(REPORT_FLUSH_DELAY).await;
    let report_count = environment.transport.purge_callback_queue(CallbackQueue::Reports).await?;
    let line = format!("   {report_count} batches of confirmations purged from the status queue");
    Ok(print_line(&line)?)
}

async fn wait_until_confirmed(environment: &DemoEnvironment) -> Result<()> {
    let order_count = environment.count_rows("orders").await?;
    let style = ProgressStyle::with_template("   {bar:40} {pos}/{len} confirmed, {msg}")?;
    let bar = ProgressBar::new(order_count).with_style(style);
    wait_until("every order to be confirmed", STEP_TIMEOUT, async || {
        let counts = environment.get_ledger_counts().await;
        bar.set_position(counts.confirmed);
        bar.set_message(format!("{} pending, {} redelivered", counts.pending, counts.redelivered));
        Ok(counts.confirmed >= order_count)
    })
    .await?;
    bar.finish_and_clear();
    Ok(print_line(&format!("   all {order_count} orders confirmed after {:.1?}", bar.elapsed()))?)
}

/// Fails unless every order has exactly one invoice.
async fn print_summary(environment: &DemoEnvironment, lost_count: u64) -> Result<()> {
    let order_count = environment.count_rows("orders").await?;
    let invoice_count = environment.count_rows("invoices").await?;
    let unbilled_count = environment.count_rows(UNBILLED_ORDERS).await?;
    let ledger = environment.get_ledger_counts().await;
    let header = ["committed", "lost", "redelivered", "deduplicated", "effects"];
    let row = [order_count, lost_count, ledger.redelivered, ledger.duplicates, invoice_count];
    print_line(&format!("\n{}", render_table(header, [row.map(|count| count.to_string())])))?;
    ensure!(
        unbilled_count == 0 && invoice_count == order_count,
        "expected one invoice for each of {order_count} orders, but there are {invoice_count} \
         invoices, and {unbilled_count} orders have none"
    );
    Ok(print_line("\nEvery order took effect exactly once.")?)
}
