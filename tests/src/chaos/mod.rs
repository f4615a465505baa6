//! The chaos run: steady load on two topics and four pairs, under a seeded schedule of faults.
//!
//! A seed determines the faults and the load through the order of the calls to each random number
//! generator. Adding, removing or reordering a call changes the schedule of every seed.

mod checker;
mod environment;
mod faults;
mod load;
mod options;
mod servers;
mod workload;

use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::task::JoinHandle;

pub use self::{
    checker::{ChaosReport, count_out_of_order_effects},
    faults::{Fault, Link, Queue},
    options::{ChaosOptions, Sabotage},
};
use self::{environment::ChaosEnvironment, load::LoadOptions};
use crate::{Counter, TestSystem};

/// The mean interval between faults, excluding the time that a server takes to restart.
const MEAN_FAULT_INTERVAL: Duration = Duration::from_millis(1500);
const COMPLETION_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The pairs that must process every message.
const LOSSLESS_PAIRS: [&str; 3] = ["orders/billing", "orders/shipping", "payments/billing"];
/// The pair that processes a sample of the messages and sheds the rest.
const SAMPLING_PAIR: &str = "payments/charts";

/// Runs the load and the faults, waits for delivery to complete, and checks every effect.
pub async fn run_chaos_test(options: ChaosOptions) -> ChaosReport {
    let mut environment = ChaosEnvironment::start(&options).await;
    let load_options = LoadOptions {
        message_count: options.message_count,
        duration: MEAN_FAULT_INTERVAL * options.min_fault_count as u32,
        seed: options.seed,
        is_ordered: options.is_ordered,
    };
    let load_task =
        tokio::spawn(load::generate_load(environment.system.shop_db.clone(), load_options));
    let fault_count = inject_faults(&mut environment, &options, &load_task).await;
    while !load_task.is_finished() {
        environment.supervise_for(MEAN_FAULT_INTERVAL).await;
    }
    load_task.await.unwrap();
    environment.wait_for_operator_commands().await;

    let stall_timeout = Duration::from_secs(options.stall_timeout_seconds);
    let totals = wait_for_completion(&mut environment, stall_timeout).await;
    let TestSystem { shop_db, billing_db, .. } = &environment.system;
    let mut report = checker::check_effects(shop_db, billing_db, totals.shed).await;
    if options.is_ordered {
        report.out_of_order_count = count_out_of_order_effects(billing_db).await;
    }
    ChaosReport {
        fault_count,
        parked_count: totals.parked,
        redelivered_count: totals.redelivered,
        ..report
    }
}

/// Injects the scripted faults, or random ones until the load ends. Returns their number.
async fn inject_faults(
    environment: &mut ChaosEnvironment,
    options: &ChaosOptions,
    load_task: &JoinHandle<()>,
) -> usize {
    let mut rng = StdRng::seed_from_u64(options.seed);
    let started_at = Instant::now();
    let mut fault_count = 0;
    while fault_count < options.min_fault_count
        || (options.scripted_faults.is_empty() && !load_task.is_finished())
    {
        environment.supervise_for(MEAN_FAULT_INTERVAL.mul_f64(rng.random_range(0.5..1.5))).await;
        let scripted_fault = options.scripted_faults.get(fault_count).copied();
        let fault = scripted_fault.unwrap_or_else(|| Fault::generate_random(&mut rng));
        fault_count += 1;
        eprintln!("{:6.1}s fault {fault_count}: {fault:?}", started_at.elapsed().as_secs_f64());
        environment.inject_fault(fault).await;
    }
    fault_count
}

/// The ledger's counters, summed over all pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct LedgerTotals {
    confirmed: i64,
    pending: i64,
    /// Counts as progress: while every key waits for a predecessor, no other counter changes.
    held: i64,
    parked: i64,
    redelivered: i64,
    shed: i64,
}

/// Returns `None` while the callback service or its ledger is unavailable.
async fn fetch_ledger_totals(system: &TestSystem) -> Option<LedgerTotals> {
    let mut totals = LedgerTotals::default();
    for pair in list_pairs() {
        let status = system.try_get_status(pair).await?;
        totals.confirmed += status.get_count(Counter::Confirmed);
        totals.pending += status.get_count(Counter::Pending);
        totals.held += status.get_count(Counter::Held);
        totals.parked += status.get_count(Counter::Parked);
        totals.redelivered += status.get_count(Counter::Redelivered);
        totals.shed += status.get_count(Counter::Shed);
    }
    Some(totals)
}

/// Waits until every message is confirmed or shed, or no counter changes for `stall_timeout`.
async fn wait_for_completion(
    environment: &mut ChaosEnvironment,
    stall_timeout: Duration,
) -> LedgerTotals {
    let expected_count = checker::count_expected_effects(&environment.system.shop_db).await;
    let mut previous_totals = None;
    let mut changed_at = Instant::now();
    loop {
        environment.supervise_for(COMPLETION_POLL_INTERVAL).await;
        let system = &environment.system;
        let current_totals = fetch_ledger_totals(system).await;
        if current_totals != previous_totals {
            previous_totals = current_totals;
            changed_at = Instant::now();
            if let Some(totals @ LedgerTotals { pending, held, parked, .. }) = current_totals {
                let completed_count = totals.confirmed + totals.shed;
                eprintln!(
                    "settling: {completed_count} of {expected_count} done, {pending} pending, \
                     {held} held, {parked} parked"
                );
                if completed_count >= expected_count && pending + parked == 0 {
                    return totals;
                }
            }
        }
        if changed_at.elapsed() > stall_timeout {
            eprintln!("stalled: {}", system.run_command("status --json").await.stdout);
            system.print_logs();
            return current_totals.unwrap_or_else(|| {
                panic!("the callback service returned no status for {stall_timeout:?}")
            });
        }
    }
}

fn list_pairs() -> impl Iterator<Item = &'static str> {
    LOSSLESS_PAIRS.into_iter().chain([SAMPLING_PAIR])
}
