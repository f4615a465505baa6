//! A consumer replica. It prefetches, commits, acknowledges, and only then sends its report.

use std::collections::{BTreeMap, VecDeque};

use rand::RngExt;
use recheck_core::{Envelope, MessageId, Reason};

use super::{
    broker::{Delivery, requeue_front},
    world::World,
};
use crate::state::{FailureReport, ReportEvent, Timestamp};

/// The database that all consumer replicas share.
#[derive(Default)]
pub(super) struct SimulatedInbox {
    /// Each processed message, with the skip reason if it had no effect.
    pub(super) rows: BTreeMap<MessageId, Option<Reason>>,
    /// The keys of `rows` in commit order.
    pub(super) commit_log: Vec<InboxCommit>,
    /// The out-of-order messages, by their predecessors' ids.
    pub(super) reorder_buffer: BTreeMap<MessageId, Delivery>,
}

pub(super) struct InboxCommit {
    pub(super) id: MessageId,
    pub(super) committed_at: Timestamp,
}

impl SimulatedInbox {
    pub(super) fn has_effect(&self, id: &MessageId) -> bool {
        self.rows.get(id) == Some(&None)
    }
}

pub(super) struct InFlightDelivery {
    delivery: Delivery,
    received_at: Timestamp,
}

#[derive(Default)]
pub(super) struct SimulatedConsumer {
    pub(super) in_flight: VecDeque<InFlightDelivery>,
    unsent_reports: Vec<ReportEvent>,
    unavailable_until: Timestamp,
    /// The probability of finishing a message in one step.
    completion_probability: f64,
    next_heartbeat_at: Timestamp,
}

impl SimulatedConsumer {
    pub(super) fn new(world: &mut World) -> Self {
        Self { completion_probability: world.rng.random_range(0.03..1.0), ..Self::default() }
    }

    pub(super) fn is_subscribed(&self, world: &World) -> bool {
        self.unavailable_until <= world.now && !world.ledger.pair_state.is_paused
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.unsent_reports.is_empty()
    }

    pub(super) fn run_step(&mut self, world: &mut World) {
        world.broker.report_queue.extend(self.unsent_reports.drain(..));
        if !self.is_subscribed(world) {
            return self.requeue_in_flight(world);
        }
        let received_at = world.now;
        while self.in_flight.len() < world.settings.prefetch.into()
            && let Some(delivery) = world.broker.work_queue.pop_front()
        {
            self.in_flight.push_back(InFlightDelivery { delivery, received_at });
        }
        // Handlers run concurrently, so messages finish in any order.
        if !self.in_flight.is_empty() && world.rng.random_bool(self.completion_probability) {
            let index = world.rng.random_range(0..self.in_flight.len());
            let delivery = self.in_flight[index].delivery.clone();
            self.unsent_reports.push(process_delivery(&delivery, world));
            if world.should_crash() {
                return self.simulate_crash(world);
            }
            self.in_flight.remove(index);
            if world.inbox.rows.contains_key(&delivery.id)
                && let Some(successor) = world.inbox.reorder_buffer.remove(&delivery.id)
            {
                self.in_flight.push_back(InFlightDelivery { delivery: successor, received_at });
            }
        }
        if world.now >= self.next_heartbeat_at {
            self.send_heartbeat(world);
        }
    }

    pub(super) fn simulate_crash(&mut self, world: &mut World) {
        self.unsent_reports.clear();
        self.simulate_shutdown(world);
    }

    pub(super) fn simulate_shutdown(&mut self, world: &mut World) {
        world.broker.report_queue.extend(self.unsent_reports.drain(..));
        self.requeue_in_flight(world);
        self.unavailable_until = world.pick_future_time();
    }

    fn send_heartbeat(&mut self, world: &mut World) {
        let interval = world.settings.get_heartbeat_interval();
        self.next_heartbeat_at = world.now + interval;
        for InFlightDelivery { delivery, received_at } in &self.in_flight {
            if world.now >= *received_at + interval / 2 {
                world.broker.report_queue.push_back(ReportEvent::InFlight(delivery.id.clone()));
            }
        }
    }

    fn requeue_in_flight(&mut self, world: &mut World) {
        let deliveries = self.in_flight.drain(..).map(|in_flight| in_flight.delivery);
        requeue_front(&mut world.broker.work_queue, deliveries);
    }
}

/// Runs the inbox transaction of `delivery`, and returns its report.
fn process_delivery(delivery: &Delivery, world: &mut World) -> ReportEvent {
    assert_attempt_within_limit(delivery, world);
    let id = delivery.id.clone();
    let message = &world.producer.messages[&id];
    if let Some(&skip_reason) = world.inbox.rows.get(&id) {
        return create_processed_report(delivery, skip_reason);
    }
    if let Some(predecessor_id) = delivery.predecessor_id.clone()
        && !world.inbox.rows.contains_key(&predecessor_id)
    {
        world.inbox.reorder_buffer.insert(predecessor_id.clone(), delivery.clone());
        return ReportEvent::Held { id, predecessor_id, created_at: message.envelope.created };
    }
    assert_predecessors_processed(&id, world);
    let mut envelope: Envelope = message.envelope.clone();
    envelope.discarded = delivery.is_discarded;
    let skip_reason = world.settings.get_skip_reason(&envelope, world.now);
    if skip_reason.is_none() && delivery.attempt <= message.failure_count {
        return create_failure_report(delivery, None);
    }
    world.inbox.rows.insert(id.clone(), skip_reason);
    world.inbox.commit_log.push(InboxCommit { id, committed_at: world.now });
    create_processed_report(delivery, skip_reason)
}

fn create_processed_report(delivery: &Delivery, skip_reason: Option<Reason>) -> ReportEvent {
    match skip_reason {
        Some(_) => create_failure_report(delivery, skip_reason),
        None => ReportEvent::Confirmed(delivery.id.clone()),
    }
}

fn create_failure_report(delivery: &Delivery, reason: Option<Reason>) -> ReportEvent {
    let failure = FailureReport { attempt: Some(delivery.attempt), reason, ..Default::default() };
    ReportEvent::Failed(delivery.id.clone(), failure)
}

fn assert_attempt_within_limit(delivery: &Delivery, world: &World) {
    let entry = world.ledger.entries.get(&delivery.id);
    let attempts_before_replay = entry.map_or(0, |entry| entry.history.attempts_before_replay);
    let max_attempt = attempts_before_replay + world.settings.retry.max_attempts;
    assert!(delivery.attempt <= max_attempt, "seed {}: {delivery:?}", world.seed);
}

fn assert_predecessors_processed(id: &MessageId, world: &World) {
    let get_predecessor =
        |id: &MessageId| world.producer.messages[id].envelope.predecessor_id.as_ref();
    let mut predecessors = std::iter::successors(get_predecessor(id), |id| get_predecessor(id));
    assert!(
        predecessors.all(|id| world.inbox.rows.contains_key(id)),
        "seed {}: {id} is processed before a predecessor",
        world.seed
    );
}
