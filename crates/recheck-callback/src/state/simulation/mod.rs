//! A deterministic simulation of the state layer, with models of the broker, the ledger, the
//! producer, the consumers and the clock.
//!
//! Every actor advances in single steps. Between any two steps there may be a crash, a queue purge,
//! a loss of all broker data, a lost or duplicated message, or a step of another replica. Once the
//! faults stop, every message must reach a final state.
//!
//! `SEED=17 cargo test -p recheck-callback simulation -- --nocapture` repeats one run and prints
//! its faults.

mod broker;
mod consumer;
mod faults;
mod ledger;
mod operator;
mod producer;
mod replica;
mod world;

use std::{num::NonZero, ops::Range, thread, time::Duration};

use recheck_core::{MessageId, Reason};

use self::{faults::FaultProfile, producer::SourceMessage, world::World};
use super::EntryState;

/// Returns `default_seeds`, or only the seed in the environment variable `SEED`.
fn select_seeds(default_seeds: Range<u64>) -> Range<u64> {
    let selected_seed = std::env::var("SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    selected_seed.map_or(default_seeds, |seed| seed..seed + 1)
}

/// Calls `run_seed` for each of `seeds`, on all cores, and returns the sum of the results.
fn run_seeds_in_parallel(seeds: Range<u64>, run_seed: impl Fn(u64) -> u64 + Sync) -> u64 {
    let thread_count = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        let mut handles = Vec::new();
        for offset in 0..thread_count {
            let thread_seeds = seeds.clone().skip(offset).step_by(thread_count);
            handles.push(scope.spawn(|| thread_seeds.map(&run_seed).sum::<u64>()));
        }
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    })
}

/// Asserts the guarantees P1 to P4 at the end of a run.
fn assert_final_state(world: &World) {
    let seed = world.seed;
    for (id, message) in &world.producer.messages {
        assert_message_outcome(world, id, message);
    }
    let entries = &world.ledger.entries;
    assert_eq!(entries.len(), world.producer.messages.len(), "seed {seed}: entry count");
    let count_entries =
        |state| entries.values().filter(|entry| entry.state == state).count() as u64;
    let counts = world.ledger.pair_state.counts;
    assert_eq!(counts.confirmed, count_entries(EntryState::Confirmed), "seed {seed}");
    assert_eq!(counts.parked, count_entries(EntryState::Parked), "seed {seed}");
    assert_eq!(counts.pending, 0, "seed {seed}");
}

/// Asserts that a message has taken effect, unless it was closed on purpose or its own failures,
/// and nothing else, parked it.
fn assert_message_outcome(world: &World, id: &MessageId, message: &SourceMessage) {
    let context = format!("seed {}, message {id}", world.seed);
    let settings = &world.settings;
    let entry = world.ledger.entries.get(id).expect(&context);
    let has_effect = world.inbox.has_effect(id);
    let exceeds_max_attempts = message.failure_count >= settings.retry.max_attempts;
    if message.envelope.expires.is_some() && entry.state == EntryState::Closed {
        // It was discarded or it expired, possibly after an effect whose confirmation was lost.
    } else if entry.reason == Some(Reason::Shed) {
        assert!(settings.shedding.should_shed(id, Duration::MAX) && !has_effect, "{context}");
    } else if entry.reason == Some(Reason::Discarded) {
        assert!(exceeds_max_attempts && !has_effect, "{context}");
    } else if exceeds_max_attempts && settings.replay_after.is_none() {
        assert_eq!(entry.state, EntryState::Parked, "{context}");
        assert_eq!(entry.reason, Some(Reason::Exhausted), "{context}");
        assert_eq!(entry.history.attempt_count, settings.retry.max_attempts, "{context}");
        assert!(!has_effect, "{context}");
    } else {
        assert_eq!(entry.state, EntryState::Confirmed, "{context}");
        assert!(has_effect, "{context}");
    }
}

#[test]
fn every_message_settles_once_the_faults_stop() {
    let redelivery_count = run_seeds_in_parallel(select_seeds(0..2000), |seed| {
        let world = World::run_simulation(seed, FaultProfile::AllFaults);
        assert_final_state(&world);
        world.ledger.pair_state.counts.redelivered
    });
    assert!(redelivery_count > 0);
}

/// P5: each failure that leaves attempts causes one redelivery, and queueing causes none.
#[test]
fn backlogs_and_outages_cause_no_redeliveries() {
    for seed in select_seeds(2000..2500) {
        let world = World::run_simulation(seed, FaultProfile::OutagesOnly);
        assert_final_state(&world);
        let max_retries = world.settings.retry.max_attempts - 1;
        let messages = world.producer.messages.values();
        let retry_count: u32 = messages.map(|message| message.failure_count.min(max_retries)).sum();
        let redelivery_count = world.ledger.pair_state.counts.redelivered;
        assert_eq!(redelivery_count, u64::from(retry_count), "seed {seed}");
    }
}

#[test]
fn same_seed_gives_the_same_run() {
    let first = World::run_simulation(7, FaultProfile::AllFaults);
    let second = World::run_simulation(7, FaultProfile::AllFaults);
    assert_eq!(first.now, second.now);
    assert_eq!(first.ledger.pair_state, second.ledger.pair_state);
}
