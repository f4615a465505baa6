//! Measures the standalone services' idle CPU usage, and their peak memory during an outage.

use std::time::Duration;

use anyhow::Result;
use recheck_testkit::Engine;
use tokio::time::sleep;

use crate::{
    environment::{Environment, Servers},
    recovery::create_standalone_environment,
    usage::{CpuScope, CpuTimer, read_peak_megabytes},
    workload::DEFAULT_NOTE_BYTES,
};

const ORDER_COUNT: u64 = 1_000_000;
const IDLE_DURATION: Duration = Duration::from_secs(20);
const SERVICE_COMMANDS: [&str; 3] = ["producer shop", "consumer billing", "callback"];

/// `recheck_after` and `sweep_every` have their default values.
pub(crate) async fn run_suite(servers: &mut Servers) -> Result<()> {
    let mut environment = create_standalone_environment(servers).await?;
    environment.replace_in_config("recheck_after = '2s', sweep_every = '2s',", "")?;
    let services = SERVICE_COMMANDS.into_iter().map(|command| environment.spawn_service(command));
    let services = services.collect::<Result<Vec<_>>>()?;
    environment.wait_until_ready().await?;

    let service_timers: Vec<_> = services
        .iter()
        .map(|service| CpuTimer::start(service.get_id(), CpuScope::Process))
        .collect();
    let database_timer = servers
        .get_database_process_id(Engine::Postgres)
        .map(|process_id| CpuTimer::start(process_id, CpuScope::ProcessTree));
    sleep(IDLE_DURATION).await;
    let service_percents: Vec<_> = service_timers.iter().map(compute_idle_cpu_percent).collect();
    let database_percent = database_timer.as_ref().map_or(0.0, compute_idle_cpu_percent);

    run_broker_outage(servers, &environment).await?;
    println!("| Service | Idle, % of a core | Peak MB |\n|---|---:|---:|");
    for ((command, service), percent) in
        SERVICE_COMMANDS.iter().zip(&services).zip(service_percents)
    {
        println!("| {command} | {percent:.1} | {:.0} |", read_peak_megabytes(service.get_id()));
    }
    println!("| PostgreSQL, for all three | {database_percent:.1} | |");
    drop(services);
    environment.verify_and_clean_up(ORDER_COUNT, ORDER_COUNT).await
}

fn compute_idle_cpu_percent(timer: &CpuTimer) -> f64 {
    timer.read_elapsed_micros() / IDLE_DURATION.as_micros() as f64 * 100.0
}

/// Commits [`ORDER_COUNT`] orders while the broker is down. The consumer stays paused until 90% of
/// them are queued.
async fn run_broker_outage(servers: &mut Servers, environment: &Environment) -> Result<()> {
    environment.run_command("pause orders --consumer billing").await?;
    servers.rabbitmq.crash();
    environment.insert_orders(1..=ORDER_COUNT, DEFAULT_NOTE_BYTES).await?;
    servers.rabbitmq.restart().await?;
    environment.wait_for_all_pairs(|pair| pair.depth >= Some(ORDER_COUNT as u32 * 9 / 10)).await?;
    environment.run_command("resume orders --consumer billing").await?;
    environment.wait_for_counts(|counts| counts.confirmed >= ORDER_COUNT).await
}
