//! The scheduling state of one subscription: which messages run next, in which batches, and when
//! their deliveries are acknowledged.
//!
//! [`BatchScheduler`] performs no I/O and reads no clock. It maintains these invariants:
//!
//! - Each message is settled at most once, and is in at most one running batch.
//! - A delivery is acknowledged once, after the last of its messages is settled.
//! - At most `concurrency` batches run, each with at most `batch_size` messages for the handler.
//! - A message that may have crashed a consumer process is the only one in its batch.
//! - A message does not start while its predecessor is queued or running, except after it in the
//!   same batch or after a timeout. This only saves work: the inbox enforces the order.

mod acknowledgements;
mod events;
mod in_flight;
mod queue;
mod successors;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
    vec::Drain,
};

use recheck_transport::ReceivedMessage;

pub(crate) use self::events::{
    Batch, BatchId, BatchKind, JobResult, SchedulerAction, SchedulerEvent, WorkDelivery,
};
use self::{
    acknowledgements::AcknowledgementTracker,
    queue::{Job, JobQueue},
    successors::SuccessorTracker,
};
use crate::{failure::FailureKind, outcome::ProcessingOutcome};

/// How long a partial batch waits for more messages while another batch is running. It is also
/// the longest delay of an acknowledgement.
const BATCH_LINGER: Duration = Duration::from_millis(10);

/// The settings of a pair that affect scheduling.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SchedulerSettings {
    /// The maximum number of messages in a handler call: 1 unless the handler accepts batches.
    pub(crate) batch_size: usize,
    pub(crate) concurrency: usize,
    pub(crate) prefetch: usize,
    pub(crate) is_ordered: bool,
    pub(crate) heartbeat_interval: Duration,
}

/// The state machine of one subscription.
pub(crate) struct BatchScheduler {
    settings: SchedulerSettings,
    queue: JobQueue,
    running_batches: BTreeMap<BatchId, Vec<Job>>,
    next_batch_id: BatchId,
    acknowledgements: AcknowledgementTracker,
    successors: SuccessorTracker,
    /// When pending acknowledgements are sent and a partial batch starts.
    flush_deadline: Option<Instant>,
    /// Whether the last finished batch contained an out-of-order message.
    has_order_gap: bool,
    is_draining: bool,
    /// Reused for every event, so that returning actions does not allocate.
    actions: Vec<SchedulerAction>,
}

impl BatchScheduler {
    pub(crate) fn new(settings: SchedulerSettings) -> Self {
        Self {
            settings,
            queue: JobQueue::new(settings.batch_size),
            running_batches: BTreeMap::new(),
            next_batch_id: BatchId(0),
            acknowledgements: AcknowledgementTracker::default(),
            successors: SuccessorTracker::default(),
            flush_deadline: None,
            has_order_gap: false,
            is_draining: false,
            actions: Vec::new(),
        }
    }

    /// Applies `event`, and returns the actions that the caller must perform, in order.
    pub(crate) fn handle_event(
        &mut self,
        event: SchedulerEvent,
        now: Instant,
    ) -> Drain<'_, SchedulerAction> {
        match event {
            SchedulerEvent::Started { processed_predecessors } => {
                self.successors.inherit_predecessors(processed_predecessors);
            }
            SchedulerEvent::DeliveriesReceived(deliveries) => {
                self.enqueue_deliveries(deliveries, now);
            }
            SchedulerEvent::BatchFinished { batch_id, results } => {
                self.handle_batch_results(batch_id, results);
            }
            SchedulerEvent::SuccessorsLoaded(messages) => self.enqueue_released(messages, now),
            SchedulerEvent::DeadlineReached => {
                if self.flush_deadline.take_if(|deadline| *deadline <= now).is_some() {
                    self.flush_acknowledgements();
                }
            }
            SchedulerEvent::HeartbeatDue => self.handle_heartbeat(now),
            SchedulerEvent::DrainRequested => self.is_draining = true,
            SchedulerEvent::Closing => {
                self.is_draining = true;
                self.flush_acknowledgements();
            }
        }
        if !self.is_draining {
            self.start_batches(now);
            self.set_flush_deadline(now);
            self.start_successor_lookup(now);
        }
        self.actions.drain(..)
    }

    /// Returns when the caller must send [`SchedulerEvent::DeadlineReached`], if at all.
    pub(crate) fn get_next_deadline(&self) -> Option<Instant> {
        self.flush_deadline.into_iter().chain(self.successors.get_lookup_deadline()).min()
    }

    fn enqueue_deliveries(&mut self, deliveries: Vec<WorkDelivery>, now: Instant) {
        for delivery in deliveries {
            self.acknowledgements.register_delivery(delivery.id, delivery.messages.len());
            for message in delivery.messages {
                self.queue.enqueue_message(
                    message,
                    Some(delivery.id),
                    delivery.is_redelivered,
                    now,
                );
            }
        }
    }

    fn enqueue_released(&mut self, messages: Vec<ReceivedMessage>, now: Instant) {
        let Some(lookup) = self.successors.finish_lookup(messages.len(), now) else { return };
        for message in messages {
            if !self.queue.get_in_flight().is_active(&message.envelope.id) {
                self.queue.enqueue_message(message, None, lookup.requires_isolation, now);
            }
        }
    }

    fn handle_batch_results(&mut self, batch_id: BatchId, results: Vec<JobResult>) {
        let Some(jobs) = self.running_batches.remove(&batch_id) else { return };
        debug_assert_eq!(jobs.len(), results.len(), "{batch_id:?} needs one result for each job");
        self.has_order_gap = results
            .iter()
            .any(|result| matches!(result, JobResult::Finished(ProcessingOutcome::OutOfOrder)));
        let mut in_order_jobs = Vec::new();
        let mut unavailable_jobs = Vec::new();
        let mut unavailable_cause = None;
        for (job, result) in jobs.into_iter().zip(results) {
            match result {
                JobResult::InOrder => in_order_jobs.push(job),
                JobResult::Finished(ProcessingOutcome::Failed(failure))
                    if failure.kind == FailureKind::Unavailable =>
                {
                    unavailable_cause = Some(failure.text);
                    unavailable_jobs.push(job);
                }
                JobResult::Finished(outcome) => self.settle_job(job, outcome),
            }
        }
        self.queue.requeue_front(in_order_jobs);
        match unavailable_cause {
            Some(cause) => self.defer_or_pause(unavailable_jobs, cause),
            None => self.record_success(),
        }
        if !self.is_draining && self.acknowledgements.count_pending() * 4 >= self.settings.prefetch
        {
            self.flush_acknowledgements();
        }
    }

    fn settle_job(&mut self, job: Job, outcome: ProcessingOutcome) {
        self.successors.record_outcome(
            &job.message.envelope,
            &outcome,
            self.queue.get_in_flight(),
            self.settings.is_ordered,
        );
        self.queue.remove_settled(&job);
        if let Some(delivery_id) = job.delivery_id {
            self.acknowledgements.settle_message(delivery_id);
        }
        self.actions.push(SchedulerAction::Report { message: job.message, outcome });
    }

    fn record_success(&mut self) {
        self.queue.reset_unavailable_count();
        if !self.is_draining {
            self.actions.push(SchedulerAction::RecordSuccess);
        }
    }

    /// One message may need an unavailable dependency that the others do not, and must not block
    /// them. The pair therefore pauses only after more than `concurrency` consecutive unavailable
    /// results, or when no other job is queued or running.
    fn defer_or_pause(&mut self, jobs: Vec<Job>, cause: String) {
        let unavailable_count = self.queue.defer_jobs(jobs);
        let is_idle = self.running_batches.is_empty() && !self.queue.has_queued_jobs();
        if !self.is_draining && (unavailable_count > self.settings.concurrency || is_idle) {
            self.is_draining = true;
            self.actions.push(SchedulerAction::Pause { cause });
        }
    }

    /// The broker's queue depth excludes delivered messages, so the consumer reports them itself.
    fn handle_heartbeat(&mut self, now: Instant) {
        self.queue.requeue_deferred();
        let min_age = self.settings.heartbeat_interval / 2;
        let ids = self.queue.get_in_flight().list_ids_older_than(min_age, now);
        if !ids.is_empty() {
            self.actions.push(SchedulerAction::SendHeartbeat(ids));
        }
        self.actions.push(SchedulerAction::CheckPauseFlag);
    }

    fn flush_acknowledgements(&mut self) {
        if self.acknowledgements.count_pending() > 0 {
            self.actions.push(SchedulerAction::Acknowledge(self.acknowledgements.take_pending()));
        }
    }

    fn start_batches(&mut self, now: Instant) {
        while self.has_order_gap
            && self.has_free_slot()
            && let Some(jobs) = self.queue.take_order_check_batch(now)
        {
            self.start_batch(BatchKind::CheckOrder, jobs);
        }
        while self.has_free_slot()
            && let Some(jobs) = self.queue.take_next_batch(self.running_batches.len(), now)
        {
            let kind = match jobs.as_slice() {
                [job] if job.requires_isolation => BatchKind::ProcessInIsolation,
                _ => BatchKind::Process,
            };
            self.start_batch(kind, jobs);
        }
    }

    fn start_batch(&mut self, kind: BatchKind, jobs: Vec<Job>) {
        let id = self.next_batch_id;
        self.next_batch_id = BatchId(id.0 + 1);
        let messages = jobs.iter().map(|job| Arc::clone(&job.message)).collect();
        let released_indexes =
            (0..jobs.len()).filter(|&index| jobs[index].delivery_id.is_none()).collect();
        self.running_batches.insert(id, jobs);
        self.actions.push(SchedulerAction::StartBatch(Batch {
            id,
            kind,
            messages,
            released_indexes,
        }));
    }

    fn set_flush_deadline(&mut self, now: Instant) {
        let has_lingering_jobs = self.queue.has_queued_jobs() && self.has_free_slot();
        if self.acknowledgements.count_pending() > 0 || has_lingering_jobs {
            self.flush_deadline.get_or_insert_with(|| now + BATCH_LINGER);
        }
    }

    /// The broker's prefetch does not bound released messages, so `2 * prefetch` does.
    fn start_successor_lookup(&mut self, now: Instant) {
        self.successors.expire_lookup_delay(now);
        if self.queue.get_in_flight().len() < 2 * self.settings.prefetch
            && let Some(predecessor_ids) = self.successors.start_lookup()
        {
            self.actions.push(SchedulerAction::LoadSuccessors(predecessor_ids));
        }
    }

    fn has_free_slot(&self) -> bool {
        self.running_batches.len() < self.settings.concurrency
    }
}
