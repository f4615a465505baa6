//! The I/O of one subscription. It converts deliveries, timers and finished tasks into scheduler
//! events, and performs the resulting actions. No other code acknowledges a delivery.

use std::{mem, time::Instant};

use recheck_core::MessageId;
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use recheck_transport::{MessageDelivery, ReceivedMessage, Subscription, TransportError};
use tokio::{
    task::JoinSet,
    time::{self, MissedTickBehavior, interval, sleep_until, timeout},
};

use super::{PairWorker, SESSION_CLOSE_TIMEOUT, SessionError};
use crate::{
    inbox::InboxError,
    scheduler::{BatchScheduler, SchedulerAction, SchedulerEvent, SchedulerSettings, WorkDelivery},
};

pub(super) struct Session<'a> {
    scheduler: BatchScheduler,
    io: SessionIo<'a>,
    /// The payload of [`SchedulerEvent::Started`].
    processed_predecessors: Vec<MessageId>,
}

/// The subscription and the tasks of a session. Dropping it aborts the tasks.
struct SessionIo<'a> {
    worker: &'a PairWorker,
    subscription: Box<dyn Subscription<MessageDelivery>>,
    /// Each task returns a [`SchedulerEvent::BatchFinished`].
    batch_tasks: JoinSet<SchedulerEvent>,
    // Each of the following sets contains at most one task.
    lookup_task: JoinSet<Result<Vec<ReceivedMessage>, InboxError>>,
    heartbeat_task: JoinSet<()>,
    pause_check_task: JoinSet<bool>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        worker: &'a PairWorker,
        subscription: Box<dyn Subscription<MessageDelivery>>,
        processed_predecessors: Vec<MessageId>,
    ) -> Self {
        let settings = worker.get_settings();
        let scheduler = BatchScheduler::new(SchedulerSettings {
            batch_size: worker.executor.get_batch_size().into(),
            concurrency: settings.concurrency.into(),
            prefetch: settings.prefetch.into(),
            is_ordered: settings.topic.ordered,
            heartbeat_interval: settings.get_heartbeat_interval(),
        });
        let io = SessionIo {
            worker,
            subscription,
            batch_tasks: JoinSet::new(),
            lookup_task: JoinSet::new(),
            heartbeat_task: JoinSet::new(),
            pause_check_task: JoinSet::new(),
        };
        Self { scheduler, io, processed_predecessors }
    }

    /// Consumes until shutdown or an error. In both cases running batches finish, and the broker
    /// requeues the remaining deliveries.
    pub(super) async fn run_to_completion(
        mut self,
        supervisor: &mut RetrySupervisor,
        shutdown: &ShutdownSignal,
    ) -> Result<(), SessionError> {
        supervisor.mark_ready();
        let result = self.run_event_loop(supervisor, shutdown).await;
        self.dispatch_event(SchedulerEvent::DrainRequested, supervisor).await?;
        while let Some(event) = self.io.batch_tasks.join_next().await {
            self.dispatch_event(event?, supervisor).await?;
        }
        // If closing fails, the broker redelivers and the inbox deduplicates.
        timeout(SESSION_CLOSE_TIMEOUT, self.close_subscription(supervisor)).await.ok();
        result
    }

    async fn run_event_loop(
        &mut self,
        supervisor: &mut RetrySupervisor,
        shutdown: &ShutdownSignal,
    ) -> Result<(), SessionError> {
        let mut heartbeats = interval(self.io.worker.get_settings().get_heartbeat_interval());
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let processed_predecessors = mem::take(&mut self.processed_predecessors);
        self.dispatch_event(SchedulerEvent::Started { processed_predecessors }, supervisor).await?;
        loop {
            let io = &mut self.io;
            let event = tokio::select! {
                () = shutdown.wait_for_request() => return Ok(()),
                result = io.subscription.wait_for_deliveries() => {
                    result?;
                    SchedulerEvent::DeliveriesReceived(io.take_valid_deliveries().await?)
                }
                Some(event) = io.batch_tasks.join_next() => event?,
                Some(messages) = io.lookup_task.join_next() => {
                    SchedulerEvent::SuccessorsLoaded(messages??)
                }
                () = wait_for_deadline(self.scheduler.get_next_deadline()) => {
                    SchedulerEvent::DeadlineReached
                }
                _ = heartbeats.tick() => SchedulerEvent::HeartbeatDue,
                Some(is_paused) = io.pause_check_task.join_next() => {
                    if is_paused? {
                        return Err(SessionError::PausedByOperator);
                    }
                    continue;
                }
            };
            self.dispatch_event(event, supervisor).await?;
        }
    }

    async fn dispatch_event(
        &mut self,
        event: SchedulerEvent,
        supervisor: &mut RetrySupervisor,
    ) -> Result<(), SessionError> {
        for action in self.scheduler.handle_event(event, time::Instant::now().into_std()) {
            self.io.perform_action(action, supervisor).await?;
        }
        Ok(())
    }

    async fn close_subscription(
        mut self,
        supervisor: &mut RetrySupervisor,
    ) -> Result<(), SessionError> {
        self.dispatch_event(SchedulerEvent::Closing, supervisor).await?;
        Ok(self.io.subscription.close().await?)
    }
}

impl SessionIo<'_> {
    /// Returns the available deliveries, and dead-letters those that cannot be decoded.
    async fn take_valid_deliveries(&mut self) -> Result<Vec<WorkDelivery>, TransportError> {
        let deliveries = self.subscription.take_deliveries().await?;
        let mut valid_deliveries = Vec::with_capacity(deliveries.len());
        for MessageDelivery { id, is_redelivered, messages } in deliveries {
            match messages {
                Ok(messages) => {
                    valid_deliveries.push(WorkDelivery { id, messages, is_redelivered })
                }
                Err(error) => {
                    let pair = &self.worker.get_settings().pair;
                    tracing::warn!(%pair, %error, "dead-lettered a malformed delivery");
                    self.subscription.reject_delivery(id, &error).await?;
                }
            }
        }
        Ok(valid_deliveries)
    }

    async fn perform_action(
        &mut self,
        action: SchedulerAction,
        supervisor: &mut RetrySupervisor,
    ) -> Result<(), SessionError> {
        match action {
            SchedulerAction::StartBatch(batch) => {
                let executor = self.worker.executor.clone();
                self.batch_tasks.spawn(async move {
                    let results = executor.execute_batch(&batch).await;
                    SchedulerEvent::BatchFinished { batch_id: batch.id, results }
                });
            }
            SchedulerAction::Report { message, outcome } => {
                if let Some(reporter) = &self.worker.reporter {
                    reporter.record_outcome(&message, outcome);
                }
            }
            SchedulerAction::Acknowledge(ids) => {
                self.subscription.acknowledge_deliveries(&ids).await?
            }
            SchedulerAction::LoadSuccessors(ids) => {
                let executor = self.worker.executor.clone();
                self.lookup_task.spawn(async move { executor.load_successors(&ids).await });
            }
            SchedulerAction::SendHeartbeat(ids) => self.spawn_heartbeat(ids),
            SchedulerAction::CheckPauseFlag => self.spawn_pause_check(),
            SchedulerAction::RecordSuccess => supervisor.record_success(),
            SchedulerAction::Pause { cause } => {
                return Err(SessionError::DependencyUnavailable(cause));
            }
        }
        Ok(())
    }

    /// Does nothing while the previous heartbeat is still being sent.
    fn spawn_heartbeat(&mut self, ids: Vec<MessageId>) {
        self.heartbeat_task.try_join_next();
        if self.heartbeat_task.is_empty()
            && let Some(reporter) = self.worker.reporter.clone()
        {
            self.heartbeat_task.spawn(async move { reporter.send_heartbeat(ids).await });
        }
    }

    /// Does nothing while the previous check is running. A failed check does not pause the pair.
    fn spawn_pause_check(&mut self) {
        if self.pause_check_task.is_empty() {
            let pause_flags = self.worker.pause_flags.clone();
            let pair = self.worker.get_settings().pair.clone();
            self.pause_check_task
                .spawn(async move { pause_flags.is_paused(&pair).await.unwrap_or(false) });
        }
    }
}

async fn wait_for_deadline(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
