//! The shared state of a simulation run, and its main loop.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use recheck_core::settings::PairSettings;

use super::{
    broker::{Delivery, SimulatedBroker},
    consumer::{SimulatedConsumer, SimulatedInbox},
    faults::FaultProfile,
    ledger::SimulatedLedger,
    producer::SimulatedProducer,
    replica::CallbackReplica,
};
use crate::state::{
    EntryState, LedgerEntry, PairChangeSet, Timestamp,
    fixtures::{create_pair_settings, create_timestamp},
};

const STEP_DURATION: Duration = Duration::from_millis(100);
/// The number of initial steps during which messages are written and faults are injected.
const FAULT_STEP_COUNT: u32 = 300;
/// The number of further steps within which every message must reach a final state.
const MAX_RECOVERY_STEP_COUNT: u32 = 20_000;

pub(super) struct World {
    pub(super) seed: u64,
    pub(super) rng: SmallRng,
    pub(super) now: Timestamp,
    pub(super) settings: PairSettings,
    pub(super) fault_profile: FaultProfile,
    pub(super) producer: SimulatedProducer,
    pub(super) broker: SimulatedBroker,
    pub(super) ledger: SimulatedLedger,
    pub(super) inbox: SimulatedInbox,
    pub(super) subscribed_consumer_count: u32,
    work_queue_capacity: usize,
}

impl World {
    /// Runs until every message has reached a final state, and panics if that takes too long.
    pub(super) fn run_simulation(seed: u64, fault_profile: FaultProfile) -> Self {
        let mut world = Self::new(seed, fault_profile);
        let mut consumers: Vec<_> = (0..world.rng.random_range(1..=3))
            .map(|_| SimulatedConsumer::new(&mut world))
            .collect();
        let mut replicas: Vec<_> =
            (0..world.rng.random_range(1..=3)).map(|_| CallbackReplica::new(&mut world)).collect();
        let mut is_restore_pending = world.roll_fault(0.3);
        for step in 0..FAULT_STEP_COUNT + MAX_RECOVERY_STEP_COUNT {
            world.now += STEP_DURATION;
            world.publish_due_delayed_messages();
            world.run_scheduled_replay();
            if step < FAULT_STEP_COUNT {
                world.generate_traffic();
                world.inject_fault(&mut consumers, &mut replicas);
            } else if world.fault_profile != FaultProfile::NoFaults || !world.is_settled() {
                world.fault_profile = FaultProfile::NoFaults;
                world.resolve_remaining();
            } else if !is_restore_pending {
                return world;
            } else if world.broker.report_queue.is_empty()
                && consumers.iter().all(SimulatedConsumer::is_idle)
                && replicas.iter().all(|replica| replica.unacknowledged_reports.is_empty())
            {
                world.restore_inbox_and_rewind();
                is_restore_pending = false;
            }
            consumers.iter_mut().for_each(|consumer| consumer.run_step(&mut world));
            let subscribed = consumers.iter().filter(|consumer| consumer.is_subscribed(&world));
            world.subscribed_consumer_count = subscribed.count() as u32;
            replicas.iter_mut().for_each(|replica| replica.run_step(&mut world));
        }
        panic!("seed {seed} did not settle: {:?}", world.ledger.pair_state)
    }

    fn new(seed: u64, fault_profile: FaultProfile) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut world = Self {
            seed,
            settings: generate_settings(&mut rng, fault_profile),
            rng,
            now: create_timestamp(0),
            fault_profile,
            producer: SimulatedProducer::default(),
            broker: SimulatedBroker::default(),
            ledger: SimulatedLedger::default(),
            inbox: SimulatedInbox::default(),
            subscribed_consumer_count: 0,
            work_queue_capacity: usize::MAX,
        };
        world.ledger.update_pair(world.now, [], PairChangeSet::register_pair);
        if world.roll_fault(0.2) {
            world.work_queue_capacity = 5;
        }
        if !world.settings.topic.ordered && world.roll_fault(0.4) {
            world.producer.backfill_ids = (0..10).map(|_| world.write_message()).collect();
        }
        world
    }

    /// Returns whether the work queue accepted `delivery`. It may still lose or duplicate it.
    pub(super) fn publish_delivery(&mut self, delivery: Delivery) -> bool {
        let is_accepted = self.broker.work_queue.len() < self.work_queue_capacity;
        let copy_count = usize::from(!self.roll_fault(0.05)) + usize::from(self.roll_fault(0.05));
        if is_accepted {
            self.broker.work_queue.extend(std::iter::repeat_n(delivery, copy_count));
        }
        is_accepted
    }

    pub(super) fn pick_future_time(&mut self) -> Timestamp {
        self.now + STEP_DURATION * self.rng.random_range(2..80)
    }

    /// Whether no work remains. It also asserts P4: every confirmed message has taken effect.
    fn is_settled(&self) -> bool {
        for (id, entry) in &self.ledger.entries {
            let is_valid = entry.state != EntryState::Confirmed || self.inbox.has_effect(id);
            assert!(is_valid, "seed {}: {id} is confirmed and has no effect", self.seed);
        }
        // With `replay_after` a parked message is replayed, and in an ordered topic it is discarded.
        let is_parking_final = self.settings.replay_after.is_none() && !self.settings.topic.ordered;
        let is_final = |entry: &LedgerEntry| match entry.state {
            EntryState::Parked => is_parking_final,
            state => !state.is_pending(),
        };
        self.broker.work_queue.is_empty()
            && self.producer.delayed_due_times.is_empty()
            && self
                .producer
                .messages
                .keys()
                .all(|id| self.ledger.entries.get(id).is_some_and(is_final))
    }
}

fn generate_settings(rng: &mut SmallRng, fault_profile: FaultProfile) -> PairSettings {
    let mut settings = create_pair_settings();
    let topic = Arc::make_mut(&mut settings.topic);
    topic.recheck_after = Duration::from_secs(1);
    topic.sweep_every = Duration::from_secs(3);
    settings.prefetch = rng.random_range(1..12);
    settings.retry.max_attempts = rng.random_range(1..5);
    settings.retry.backoff = 3 * STEP_DURATION;
    settings.retry.max_backoff = 80 * STEP_DURATION;
    if fault_profile == FaultProfile::AllFaults {
        topic.ordered = rng.random_bool(0.5);
        settings.replay_after = rng.random_bool(0.2).then_some(20 * STEP_DURATION);
        settings.shedding.shed_after = rng.random_bool(0.15).then_some(30 * STEP_DURATION);
        settings.shedding.sample = rng.random_bool(0.15).then_some(0.5);
    } else {
        settings.retry.unanswered_after = STEP_DURATION;
    }
    settings
}
