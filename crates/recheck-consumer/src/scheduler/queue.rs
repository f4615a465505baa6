//! The jobs that are not running, and the selection of the next batch from them.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use recheck_transport::{DeliveryId, ReceivedMessage};

use super::{
    BATCH_LINGER,
    in_flight::{InFlightIndex, SequenceNumber},
};

/// How long a delivered message waits for an in-flight predecessor. It then starts and moves to
/// the reorder buffer, so that a slow key cannot fill the prefetch window.
pub(super) const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(1);
/// The same timeout for a released message, which occupies no slot of the prefetch window.
pub(super) const RELEASED_PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(30);
/// A batch accepts no further message once its bodies reach this size.
pub(super) const MAX_BATCH_BYTES: usize = 8 * 1024 * 1024;
pub(super) const ORDER_CHECK_BATCH_SIZE: usize = 128;

/// One copy of a message, from its arrival until it is settled.
pub(super) struct Job {
    pub(super) message: Arc<ReceivedMessage>,
    /// `None` for a message that was released from the reorder buffer.
    pub(super) delivery_id: Option<DeliveryId>,
    /// Set if a consumer received the message before, or its batch hit an unavailable dependency.
    pub(super) requires_isolation: bool,
    /// Set once an order check has found the message to be in order.
    is_order_checked: bool,
    sequence_number: SequenceNumber,
    received_at: Instant,
}

pub(super) struct JobQueue {
    batch_size: usize,
    queued_jobs: VecDeque<Job>,
    /// Jobs that hit an unavailable dependency. They are requeued at the next heartbeat.
    deferred_jobs: Vec<Job>,
    in_flight: InFlightIndex,
    /// The number of consecutive batches that hit an unavailable dependency.
    unavailable_count: usize,
}

impl JobQueue {
    pub(super) fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            queued_jobs: VecDeque::new(),
            deferred_jobs: Vec::new(),
            in_flight: InFlightIndex::default(),
            unavailable_count: 0,
        }
    }

    pub(super) fn enqueue_message(
        &mut self,
        message: ReceivedMessage,
        delivery_id: Option<DeliveryId>,
        requires_isolation: bool,
        now: Instant,
    ) {
        self.queued_jobs.push_back(Job {
            sequence_number: self.in_flight.insert(&message.envelope, now),
            message: Arc::new(message),
            delivery_id,
            requires_isolation,
            is_order_checked: false,
            received_at: now,
        });
    }

    pub(super) fn remove_settled(&mut self, job: &Job) {
        self.in_flight.remove(job.sequence_number, &job.message.envelope);
    }

    pub(super) fn get_in_flight(&self) -> &InFlightIndex {
        &self.in_flight
    }

    pub(super) fn has_queued_jobs(&self) -> bool {
        !self.queued_jobs.is_empty()
    }

    /// Returns the jobs of the next transaction, if one should start while `running_count` other
    /// batches are running.
    pub(super) fn take_next_batch(
        &mut self,
        running_count: usize,
        now: Instant,
    ) -> Option<Vec<Job>> {
        let is_runnable = |job: &Job| self.is_runnable(job, now);
        // After an unavailable result, the newest job best tests whether all messages are affected.
        let index = match self.unavailable_count {
            0 => self.queued_jobs.iter().position(is_runnable)?,
            _ => self.queued_jobs.iter().rposition(is_runnable)?,
        };
        let candidate = &self.queued_jobs[index];
        if candidate.requires_isolation || self.unavailable_count > 0 || self.batch_size == 1 {
            return self.queued_jobs.remove(index).map(|job| vec![job]);
        }
        let should_linger = running_count > 0
            && now - candidate.received_at < BATCH_LINGER
            && self.queued_jobs.len() < self.batch_size;
        (!should_linger)
            .then(|| self.take_matching_jobs(self.batch_size, now, |job| !job.requires_isolation))
    }

    /// Returns delivered messages whose order is unchecked. After a gap most are out of order, and
    /// storing them together is far cheaper than starting a batch for each.
    pub(super) fn take_order_check_batch(&mut self, now: Instant) -> Option<Vec<Job>> {
        if self.unavailable_count > 0 {
            return None;
        }
        let jobs = self.take_matching_jobs(ORDER_CHECK_BATCH_SIZE, now, |job| {
            job.delivery_id.is_some() && !job.is_order_checked
        });
        (!jobs.is_empty()).then_some(jobs)
    }

    /// Requeues jobs that passed an order check, ahead of all other jobs.
    pub(super) fn requeue_front(&mut self, jobs: Vec<Job>) {
        for job in jobs.into_iter().rev() {
            self.queued_jobs.push_front(Job { is_order_checked: true, ..job });
        }
    }

    pub(super) fn reset_unavailable_count(&mut self) {
        self.unavailable_count = 0;
    }

    /// Defers the jobs of one batch, and returns the number of consecutive deferred batches.
    pub(super) fn defer_jobs(&mut self, jobs: Vec<Job>) -> usize {
        for job in jobs {
            self.in_flight.deactivate_id(&job.message.envelope.id);
            self.deferred_jobs.push(Job { requires_isolation: true, ..job });
        }
        self.unavailable_count += 1;
        self.unavailable_count
    }

    pub(super) fn requeue_deferred(&mut self) {
        for job in self.deferred_jobs.drain(..) {
            self.in_flight.reactivate_id(&job.message.envelope.id);
            self.queued_jobs.push_back(job);
        }
    }

    /// Returns whether `job` has no active predecessor, or has timed out waiting for it. The inbox
    /// may still find the job to be out of order.
    fn is_runnable(&self, job: &Job, now: Instant) -> bool {
        let Some(predecessor_id) = &job.message.envelope.predecessor_id else { return true };
        let timeout = match job.delivery_id {
            Some(_) => PREDECESSOR_TIMEOUT,
            None => RELEASED_PREDECESSOR_TIMEOUT,
        };
        !self.in_flight.is_active(predecessor_id) || now - job.received_at > timeout
    }

    /// Removes up to `max_count` jobs that satisfy `predicate`, in queue order. A job that is not
    /// runnable is taken only after its predecessor in the same batch.
    fn take_matching_jobs(
        &mut self,
        max_count: usize,
        now: Instant,
        predicate: impl Fn(&Job) -> bool,
    ) -> Vec<Job> {
        let mut batch = Vec::new();
        let mut skipped_jobs = Vec::new();
        let mut batched_predecessor_ids = HashSet::new();
        let mut batch_bytes = 0;
        while batch.len() < max_count
            && batch_bytes < MAX_BATCH_BYTES
            && let Some(job) = self.queued_jobs.pop_front()
        {
            let envelope = &job.message.envelope;
            let follows_batched_job =
                || envelope.predecessor_id.iter().any(|id| batched_predecessor_ids.contains(id));
            if predicate(&job) && (follows_batched_job() || self.is_runnable(&job, now)) {
                batch_bytes += envelope.body.len();
                if self.in_flight.has_successor_of(&envelope.id) {
                    batched_predecessor_ids.insert(envelope.id.clone());
                }
                batch.push(job);
            } else {
                skipped_jobs.push(job);
            }
        }
        for job in skipped_jobs.into_iter().rev() {
            self.queued_jobs.push_front(job);
        }
        batch
    }
}
