//! A deterministic broker, inbox and executor around one scheduler, on a virtual clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use recheck_core::MessageId;
use recheck_transport::{DeliveryId, ReceivedMessage};

use super::invariants::InvariantChecker;
use crate::{
    Failure,
    outcome::ProcessingOutcome,
    scheduler::{
        Batch, BatchId, BatchKind, BatchScheduler, JobResult, SchedulerAction, SchedulerEvent,
        SchedulerSettings, WorkDelivery,
    },
    test_support::create_message,
};

const MESSAGE_COUNT: usize = 60;
const KEY_COUNT: usize = 5;
const MAX_STEP_COUNT: usize = 50_000;

/// The traffic and faults of a simulation. Each rate is a probability.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Workload {
    pub(super) is_ordered: bool,
    /// The maximum number of messages in a delivery. Zero means one.
    pub(super) max_delivery_size: usize,
    pub(super) redelivery_rate: f64,
    pub(super) duplicate_rate: f64,
    pub(super) reorder_rate: f64,
    pub(super) failure_rate: f64,
    pub(super) unavailable_rate: f64,
    pub(super) shutdown_rate: f64,
}

#[derive(Debug, Default)]
pub(super) struct Coverage {
    pub(super) multi_message_batch_count: u64,
    pub(super) multi_message_delivery_count: u64,
    pub(super) isolated_batch_count: u64,
    pub(super) order_check_count: u64,
    pub(super) released_message_count: u64,
    pub(super) heartbeat_count: u64,
    pub(super) pause_count: u64,
    pub(super) unprocessed_message_count: usize,
}

/// Asynchronous work that the simulation completes at a later time.
enum Completion {
    Batch { id: BatchId, message_ids: Vec<MessageId>, results: Vec<JobResult> },
    Lookup(Vec<ReceivedMessage>),
    Delivery,
}

pub(super) struct Simulation<'a> {
    workload: Workload,
    settings: SchedulerSettings,
    rng: StdRng,
    now: Instant,
    next_heartbeat: Instant,
    scheduler: BatchScheduler,
    checker: InvariantChecker,
    coverage: &'a mut Coverage,
    broker_queue: VecDeque<ReceivedMessage>,
    completions: Vec<(Instant, Completion)>,
    processed_ids: BTreeSet<MessageId>,
    /// The reorder buffer, keyed by predecessor id.
    held_messages: BTreeMap<MessageId, ReceivedMessage>,
    /// Source of delivery ids, and of the unique `attempt` by which the checker tracks each copy.
    sequence_number: u32,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(workload: Workload, seed: u64, coverage: &'a mut Coverage) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let settings = SchedulerSettings {
            batch_size: *[1, 2, 5, 16].choose(&mut rng).unwrap(),
            concurrency: rng.random_range(1..=4),
            prefetch: rng.random_range(1..=40),
            is_ordered: workload.is_ordered,
            heartbeat_interval: Duration::from_millis(rng.random_range(50..=1000)),
        };
        let now = Instant::now();
        Self {
            workload,
            settings,
            broker_queue: generate_messages(workload, &mut rng),
            rng,
            now,
            next_heartbeat: now,
            scheduler: BatchScheduler::new(settings),
            checker: InvariantChecker::new(settings),
            coverage,
            completions: vec![(now, Completion::Delivery)],
            processed_ids: BTreeSet::new(),
            held_messages: BTreeMap::new(),
            sequence_number: 0,
        }
    }

    pub(super) fn run_to_completion(mut self) {
        for _ in 0..MAX_STEP_COUNT {
            let is_idle = self.checker.is_idle() && self.scheduler.get_next_deadline().is_none();
            if self.completions.is_empty() && (is_idle || self.checker.is_draining()) {
                self.send_event(SchedulerEvent::Closing);
                self.checker.assert_settled_deliveries_acknowledged();
                self.coverage.unprocessed_message_count += MESSAGE_COUNT - self.processed_ids.len();
                return;
            }
            if self.rng.random_bool(self.workload.shutdown_rate) {
                self.send_event(SchedulerEvent::DrainRequested);
            }
            self.advance_to_next_event();
        }
        panic!("the scheduler did not finish within {MAX_STEP_COUNT} steps");
    }

    /// Like the session, a draining simulation only waits for running batches.
    fn advance_to_next_event(&mut self) {
        let deadline = self.scheduler.get_next_deadline();
        let timer = deadline.map_or(self.next_heartbeat, |time| time.min(self.next_heartbeat));
        let earliest_index = (0..self.completions.len())
            .min_by_key(|&index| self.completions[index].0)
            .filter(|&index| self.completions[index].0 < timer || self.checker.is_draining());
        if let Some(index) = earliest_index {
            let (time, completion) = self.completions.remove(index);
            self.now = time;
            self.apply_completion(completion);
        } else if !self.checker.is_draining() {
            self.now = timer;
            if deadline == Some(timer) {
                self.send_event(SchedulerEvent::DeadlineReached);
            } else {
                self.next_heartbeat += self.settings.heartbeat_interval;
                self.send_event(SchedulerEvent::HeartbeatDue);
            }
        }
    }

    fn apply_completion(&mut self, completion: Completion) {
        match completion {
            Completion::Batch { id, message_ids, results } => {
                for (message_id, result) in message_ids.into_iter().zip(&results) {
                    if matches!(result, JobResult::Finished(ProcessingOutcome::Processed)) {
                        self.held_messages.retain(|_, held| held.envelope.id != message_id);
                        self.processed_ids.insert(message_id);
                    }
                }
                self.send_event(SchedulerEvent::BatchFinished { batch_id: id, results });
            }
            _ if self.checker.is_draining() => {}
            Completion::Lookup(messages) => {
                self.send_event(SchedulerEvent::SuccessorsLoaded(messages));
            }
            Completion::Delivery => self.deliver_messages(),
        }
    }

    fn deliver_messages(&mut self) {
        let credit = self.settings.prefetch - self.checker.count_unacknowledged();
        let delivery_count = credit.min(self.rng.random_range(1..=8));
        let deliveries: Vec<_> = (0..delivery_count).map_while(|_| self.take_delivery()).collect();
        if !self.broker_queue.is_empty() {
            self.schedule_completion(Completion::Delivery, 40);
        }
        if !deliveries.is_empty() {
            self.send_event(SchedulerEvent::DeliveriesReceived(deliveries));
        }
    }

    fn take_delivery(&mut self) -> Option<WorkDelivery> {
        let max_size = self.workload.max_delivery_size.max(1);
        let size = self.rng.random_range(1..=max_size).min(self.broker_queue.len());
        let mut messages: Vec<_> = self.broker_queue.drain(..size).collect();
        self.assign_copy_numbers(&mut messages);
        self.coverage.multi_message_delivery_count += u64::from(size > 1);
        let is_redelivered = self.rng.random_bool(self.workload.redelivery_rate);
        let id = DeliveryId(self.sequence_number.into());
        (size > 0).then_some(WorkDelivery { id, messages, is_redelivered })
    }

    fn assign_copy_numbers(&mut self, messages: &mut [ReceivedMessage]) {
        for message in messages {
            self.sequence_number += 1;
            message.attempt = self.sequence_number;
        }
    }

    fn send_event(&mut self, event: SchedulerEvent) {
        self.checker.observe_event(&event, self.now);
        let actions: Vec<_> = self.scheduler.handle_event(event, self.now).collect();
        self.checker.check_actions(&actions, self.scheduler.get_next_deadline(), self.now);
        for action in actions {
            match action {
                SchedulerAction::StartBatch(batch) => self.execute_batch(&batch),
                SchedulerAction::LoadSuccessors(ids) => self.load_successors(ids),
                SchedulerAction::SendHeartbeat(_) => self.coverage.heartbeat_count += 1,
                SchedulerAction::Pause { .. } => self.coverage.pause_count += 1,
                _ => {}
            }
        }
    }

    /// Checks the order when the batch starts and commits when it finishes, so that a predecessor
    /// can commit in between.
    fn execute_batch(&mut self, batch: &Batch) {
        self.coverage.multi_message_batch_count += u64::from(batch.messages.len() > 1);
        self.coverage.isolated_batch_count +=
            u64::from(batch.kind == BatchKind::ProcessInIsolation);
        self.coverage.order_check_count += u64::from(batch.kind == BatchKind::CheckOrder);
        self.coverage.released_message_count += batch.released_indexes.len() as u64;
        let is_unavailable = self.rng.random_bool(self.workload.unavailable_rate);
        let mut completed_ids = self.processed_ids.clone();
        let mut results = Vec::new();
        for message in &batch.messages {
            results.push(if is_unavailable {
                JobResult::Finished(ProcessingOutcome::Failed(Failure::unavailable("outage")))
            } else {
                self.execute_message(message, batch.kind, &mut completed_ids)
            });
        }
        let message_ids = batch.messages.iter().map(|message| message.envelope.id.clone());
        let completion =
            Completion::Batch { id: batch.id, message_ids: message_ids.collect(), results };
        let max_duration_ms = if self.rng.random_bool(0.02) { 1500 } else { 25 };
        self.schedule_completion(completion, max_duration_ms);
    }

    fn execute_message(
        &mut self,
        message: &ReceivedMessage,
        kind: BatchKind,
        completed_ids: &mut BTreeSet<MessageId>,
    ) -> JobResult {
        if let Some(predecessor_id) = &message.envelope.predecessor_id
            && !completed_ids.contains(predecessor_id)
        {
            self.held_messages.insert(predecessor_id.clone(), message.clone());
            return JobResult::Finished(ProcessingOutcome::OutOfOrder);
        }
        if kind != BatchKind::CheckOrder && self.rng.random_bool(self.workload.failure_rate) {
            return JobResult::Finished(ProcessingOutcome::Failed(Failure::retry("failure")));
        }
        let is_new = completed_ids.insert(message.envelope.id.clone());
        match kind {
            BatchKind::CheckOrder => JobResult::InOrder,
            _ if is_new => JobResult::Finished(ProcessingOutcome::Processed),
            _ => JobResult::Finished(ProcessingOutcome::Duplicate),
        }
    }

    fn load_successors(&mut self, mut predecessor_ids: Vec<MessageId>) {
        let mut messages = Vec::new();
        for _depth in 0..4 {
            let level: Vec<_> =
                predecessor_ids.iter().filter_map(|id| self.held_messages.get(id)).collect();
            predecessor_ids = level.iter().map(|message| message.envelope.id.clone()).collect();
            messages.extend(level.into_iter().cloned());
        }
        self.assign_copy_numbers(&mut messages);
        self.schedule_completion(Completion::Lookup(messages), 15);
    }

    fn schedule_completion(&mut self, completion: Completion, max_delay_ms: u64) {
        let delay = Duration::from_millis(self.rng.random_range(0..=max_delay_ms));
        self.completions.push((self.now + delay, completion));
    }
}

fn generate_messages(workload: Workload, rng: &mut StdRng) -> VecDeque<ReceivedMessage> {
    let mut last_ids: [Option<String>; KEY_COUNT] = Default::default();
    let mut messages = VecDeque::new();
    for id in (0..MESSAGE_COUNT).map(|index| index.to_string()) {
        let last_id = last_ids[rng.random_range(0..KEY_COUNT)].replace(id.clone());
        let message = create_message(&id, last_id.as_deref().filter(|_| workload.is_ordered));
        if rng.random_bool(workload.duplicate_rate) {
            messages.push_back(message.clone());
        }
        messages.push_back(message);
    }
    for index in 0..messages.len() {
        if rng.random_bool(workload.reorder_rate) {
            let other_index = rng.random_range(index..messages.len());
            messages.swap(index, other_index);
        }
    }
    messages
}
