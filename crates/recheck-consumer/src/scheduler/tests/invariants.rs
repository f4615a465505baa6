//! A model of what the scheduler may do, built only from its events and actions.

use std::{collections::BTreeMap, mem::discriminant, time::Instant};

use recheck_core::MessageId;
use recheck_transport::{DeliveryId, ReceivedMessage};

use crate::{
    failure::FailureKind,
    outcome::ProcessingOutcome,
    scheduler::{
        BATCH_LINGER, Batch, BatchId, BatchKind, JobResult, SchedulerAction, SchedulerEvent,
        SchedulerSettings,
        queue::{ORDER_CHECK_BATCH_SIZE, PREDECESSOR_TIMEOUT, RELEASED_PREDECESSOR_TIMEOUT},
    },
};

/// The `attempt` of a message, which the simulation makes unique for each copy.
type CopyNumber = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum CopyState {
    Queued,
    Running,
    Deferred,
}

#[derive(Debug)]
struct UnsettledCopy {
    id: MessageId,
    predecessor_id: Option<MessageId>,
    delivery_id: Option<DeliveryId>,
    requires_isolation: bool,
    received_at: Instant,
    state: CopyState,
}

pub(super) struct InvariantChecker {
    settings: SchedulerSettings,
    copies: BTreeMap<CopyNumber, UnsettledCopy>,
    batches: BTreeMap<BatchId, Vec<CopyNumber>>,
    /// Unacknowledged deliveries, each with the time at which its last message was settled.
    deliveries: BTreeMap<DeliveryId, Option<Instant>>,
    expected_reports: BTreeMap<CopyNumber, ProcessingOutcome>,
    expected_heartbeat: Vec<MessageId>,
    is_pause_expected: bool,
    unavailable_count: usize,
    is_lookup_running: bool,
    is_draining: bool,
}

impl InvariantChecker {
    pub(super) fn new(settings: SchedulerSettings) -> Self {
        Self {
            settings,
            copies: BTreeMap::new(),
            batches: BTreeMap::new(),
            deliveries: BTreeMap::new(),
            expected_reports: BTreeMap::new(),
            expected_heartbeat: Vec::new(),
            is_pause_expected: false,
            unavailable_count: 0,
            is_lookup_running: false,
            is_draining: false,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.copies.is_empty() && self.deliveries.is_empty()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub(super) fn count_unacknowledged(&self) -> usize {
        self.deliveries.len()
    }

    pub(super) fn assert_settled_deliveries_acknowledged(&self) {
        assert!(self.deliveries.values().all(Option::is_none), "missing acknowledgement at close");
    }

    pub(super) fn observe_event(&mut self, event: &SchedulerEvent, now: Instant) {
        match event {
            SchedulerEvent::DeliveriesReceived(deliveries) => {
                for delivery in deliveries {
                    self.deliveries.insert(delivery.id, None);
                    for message in &delivery.messages {
                        self.insert_copy(message, Some(delivery.id), delivery.is_redelivered, now);
                    }
                }
            }
            SchedulerEvent::SuccessorsLoaded(messages) => {
                self.is_lookup_running = false;
                for message in messages {
                    if !self.is_active(&message.envelope.id) {
                        self.insert_copy(message, None, false, now);
                    }
                }
            }
            SchedulerEvent::BatchFinished { batch_id, results } => {
                self.observe_results(*batch_id, results, now);
            }
            SchedulerEvent::HeartbeatDue => self.observe_heartbeat(now),
            SchedulerEvent::DrainRequested | SchedulerEvent::Closing => self.is_draining = true,
            SchedulerEvent::Started { .. } | SchedulerEvent::DeadlineReached => {}
        }
    }

    fn insert_copy(
        &mut self,
        message: &ReceivedMessage,
        delivery_id: Option<DeliveryId>,
        requires_isolation: bool,
        now: Instant,
    ) {
        let copy = UnsettledCopy {
            id: message.envelope.id.clone(),
            predecessor_id: message.envelope.predecessor_id.clone(),
            delivery_id,
            requires_isolation,
            received_at: now,
            state: CopyState::Queued,
        };
        self.copies.insert(message.attempt, copy);
    }

    fn observe_results(&mut self, batch_id: BatchId, results: &[JobResult], now: Instant) {
        let mut is_unavailable = false;
        for (copy_number, result) in self.batches.remove(&batch_id).unwrap().iter().zip(results) {
            let copy = self.copies.get_mut(copy_number).unwrap();
            match result {
                JobResult::InOrder => copy.state = CopyState::Queued,
                JobResult::Finished(ProcessingOutcome::Failed(failure))
                    if failure.kind == FailureKind::Unavailable =>
                {
                    copy.state = CopyState::Deferred;
                    copy.requires_isolation = true;
                    is_unavailable = true;
                }
                JobResult::Finished(outcome) => {
                    self.expected_reports.insert(*copy_number, outcome.clone());
                    if let Some(id) = self.copies.remove(copy_number).unwrap().delivery_id
                        && self.copies.values().all(|copy| copy.delivery_id != Some(id))
                    {
                        self.deliveries.insert(id, Some(now));
                    }
                }
            }
        }
        self.unavailable_count = if is_unavailable { self.unavailable_count + 1 } else { 0 };
        let is_all_deferred = self.copies.values().all(|copy| copy.state == CopyState::Deferred);
        self.is_pause_expected = is_unavailable
            && !self.is_draining
            && (self.unavailable_count > self.settings.concurrency || is_all_deferred);
    }

    fn observe_heartbeat(&mut self, now: Instant) {
        for copy in self.copies.values_mut() {
            if copy.state == CopyState::Deferred {
                copy.state = CopyState::Queued;
            }
            if now - copy.received_at >= self.settings.heartbeat_interval / 2 {
                self.expected_heartbeat.push(copy.id.clone());
            }
        }
        self.expected_heartbeat.sort();
    }

    pub(super) fn check_actions(
        &mut self,
        actions: &[SchedulerAction],
        deadline: Option<Instant>,
        now: Instant,
    ) {
        for action in actions {
            self.check_action(action, now);
        }
        assert!(self.expected_reports.is_empty(), "missing reports {:?}", self.expected_reports);
        assert!(self.expected_heartbeat.is_empty(), "missing heartbeat");
        assert!(!self.is_pause_expected, "missing pause");
        if !self.is_draining {
            self.check_progress(deadline, now);
        }
    }

    fn check_action(&mut self, action: &SchedulerAction, now: Instant) {
        match action {
            SchedulerAction::StartBatch(batch) => self.check_batch(batch, now),
            SchedulerAction::Report { message, outcome } => {
                let expected = self.expected_reports.remove(&message.attempt);
                assert_eq!(expected.as_ref().map(discriminant), Some(discriminant(outcome)));
            }
            SchedulerAction::Acknowledge(ids) => {
                assert!(self.expected_reports.is_empty(), "acknowledged before reporting");
                for id in ids {
                    let settled_at = self.deliveries.remove(id).expect("acknowledged twice");
                    assert!(settled_at.is_some(), "{id:?} acknowledged with unsettled messages");
                }
            }
            SchedulerAction::LoadSuccessors(_) => {
                assert!(self.settings.is_ordered && !self.is_draining, "unexpected lookup");
                assert!(self.copies.len() < 2 * self.settings.prefetch, "lookup exceeds the bound");
                assert!(!self.is_lookup_running, "two lookups run at once");
                self.is_lookup_running = true;
            }
            SchedulerAction::SendHeartbeat(ids) => {
                let mut ids = ids.clone();
                ids.sort();
                assert_eq!(ids, std::mem::take(&mut self.expected_heartbeat), "wrong heartbeat");
            }
            SchedulerAction::Pause { .. } => {
                assert!(std::mem::take(&mut self.is_pause_expected), "unexpected pause");
                self.is_draining = true;
            }
            SchedulerAction::RecordSuccess => assert_eq!(self.unavailable_count, 0),
            SchedulerAction::CheckPauseFlag => {}
        }
    }

    fn check_batch(&mut self, batch: &Batch, now: Instant) {
        assert!(!self.is_draining, "batch started while draining");
        assert!(self.batches.len() < self.settings.concurrency, "concurrency exceeded");
        let max_size = match batch.kind {
            BatchKind::CheckOrder => ORDER_CHECK_BATCH_SIZE,
            BatchKind::Process if self.unavailable_count == 0 => self.settings.batch_size,
            BatchKind::Process | BatchKind::ProcessInIsolation => 1,
        };
        assert!((1..=max_size).contains(&batch.messages.len()), "batch size exceeded");
        self.check_linger(batch, now);
        for (index, message) in batch.messages.iter().enumerate() {
            let copy = &self.copies[&message.attempt];
            assert_eq!(copy.state, CopyState::Queued, "started a job that is not queued");
            assert_eq!(batch.released_indexes.contains(&index), copy.delivery_id.is_none());
            if batch.kind != BatchKind::CheckOrder {
                let is_isolated = batch.kind == BatchKind::ProcessInIsolation;
                assert_eq!(is_isolated, copy.requires_isolation, "wrong isolation");
            }
            let follows_predecessor = batch.messages[..index]
                .iter()
                .any(|earlier| copy.predecessor_id.as_ref() == Some(&earlier.envelope.id));
            assert!(follows_predecessor || self.is_runnable(copy, now), "key order violated");
            self.copies.get_mut(&message.attempt).unwrap().state = CopyState::Running;
        }
        let copy_numbers = batch.messages.iter().map(|message| message.attempt).collect();
        assert!(self.batches.insert(batch.id, copy_numbers).is_none(), "batch id reused");
    }

    fn check_linger(&self, batch: &Batch, now: Instant) {
        let must_linger = batch.kind == BatchKind::Process
            && self.unavailable_count == 0
            && !self.batches.is_empty()
            && self.iter_queued().count() < self.settings.batch_size;
        let age = now - self.copies[&batch.messages[0].attempt].received_at;
        assert!(!must_linger || age >= BATCH_LINGER, "partial batch started after only {age:?}");
    }

    /// Checks that no acknowledgement or runnable job waits longer than the linger time allows.
    fn check_progress(&self, deadline: Option<Instant>, now: Instant) {
        let is_due_by = |time: Instant| deadline.is_some_and(|deadline| deadline <= time);
        for settled_at in self.deliveries.values().flatten() {
            assert!(is_due_by(*settled_at + BATCH_LINGER), "acknowledgement is late");
        }
        let newest_runnable = self
            .iter_queued()
            .filter(|copy| self.is_runnable(copy, now))
            .max_by_key(|copy| copy.received_at);
        if self.batches.len() < self.settings.concurrency
            && let Some(copy) = newest_runnable
        {
            assert!(!self.batches.is_empty(), "a runnable job waits while nothing runs");
            assert!(now - copy.received_at < BATCH_LINGER, "a job lingers too long");
            assert!(is_due_by(now + BATCH_LINGER), "a lingering job has no deadline");
        }
    }

    fn iter_queued(&self) -> impl Iterator<Item = &UnsettledCopy> {
        self.copies.values().filter(|copy| copy.state == CopyState::Queued)
    }

    fn is_active(&self, id: &MessageId) -> bool {
        self.copies.values().any(|copy| copy.state != CopyState::Deferred && copy.id == *id)
    }

    fn is_runnable(&self, copy: &UnsettledCopy, now: Instant) -> bool {
        let timeout = match copy.delivery_id {
            Some(_) => PREDECESSOR_TIMEOUT,
            None => RELEASED_PREDECESSOR_TIMEOUT,
        };
        now - copy.received_at > timeout
            || copy.predecessor_id.as_ref().is_none_or(|id| !self.is_active(id))
    }
}
