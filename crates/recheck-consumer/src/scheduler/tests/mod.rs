//! Seeded property tests of the scheduler. Each runs one workload through a simulated broker,
//! inbox and executor, while `InvariantChecker` verifies every action against its own model.

mod examples;
mod invariants;
mod simulation;

use self::simulation::{Coverage, Simulation, Workload};

const SEED_COUNT: u64 = 100;

/// Runs `workload` with every seed. The result shows which branches the runs reached.
fn run_simulations(workload: Workload) -> Coverage {
    let mut coverage = Coverage::default();
    for seed in 0..SEED_COUNT {
        // The test harness shows this output only on failure, where the last line is the seed.
        println!("seed {seed}");
        Simulation::new(workload, seed, &mut coverage).run_to_completion();
    }
    coverage
}

#[test]
fn batches_respect_size_concurrency_and_linger() {
    let coverage = run_simulations(Workload { failure_rate: 0.1, ..Workload::default() });
    assert!(coverage.multi_message_batch_count > 0);
    assert!(coverage.heartbeat_count > 0);
}

#[test]
fn multi_message_deliveries_are_acknowledged_once_after_their_last_message() {
    let workload = Workload { max_delivery_size: 12, failure_rate: 0.1, ..Workload::default() };
    assert!(run_simulations(workload).multi_message_delivery_count > 0);
}

#[test]
fn redelivered_messages_run_in_isolation() {
    let workload = Workload {
        max_delivery_size: 3,
        redelivery_rate: 0.3,
        duplicate_rate: 0.2,
        ..Workload::default()
    };
    assert!(run_simulations(workload).isolated_batch_count > 0);
}

#[test]
fn reordered_keys_are_fully_processed_without_redelivery() {
    let workload = Workload {
        is_ordered: true,
        max_delivery_size: 2,
        reorder_rate: 0.2,
        ..Workload::default()
    };
    let coverage = run_simulations(workload);
    assert_eq!(coverage.unprocessed_message_count, 0);
    assert!(coverage.order_check_count > 0);
    assert!(coverage.released_message_count > 0);
}

#[test]
fn unavailable_results_defer_jobs_and_then_pause() {
    let coverage = run_simulations(Workload { unavailable_rate: 0.15, ..Workload::default() });
    assert!((1..SEED_COUNT).contains(&coverage.pause_count), "{coverage:?}");
    assert!(coverage.isolated_batch_count > 0);
}

#[test]
fn invariants_hold_with_all_faults_combined() {
    let coverage = run_simulations(Workload {
        is_ordered: true,
        max_delivery_size: 5,
        redelivery_rate: 0.1,
        duplicate_rate: 0.1,
        reorder_rate: 0.1,
        failure_rate: 0.03,
        unavailable_rate: 0.05,
        shutdown_rate: 0.002,
    });
    assert!(coverage.pause_count > 0);
    assert!(coverage.released_message_count > 0);
}
