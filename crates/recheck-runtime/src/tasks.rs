//! Ownership and ordered shutdown of background tasks.
//!
//! Every task belongs to a [`Tasks`] group, so none outlives its service. A task that exits before
//! shutdown is requested fails the whole service.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{Health, ShutdownSignal};

/// The deadline of each [`Phase`], as a fraction of the shutdown timeout.
const PHASE_DEADLINE_FRACTIONS: [f64; 3] = [0.7, 0.85, 1.0];

/// The position of a task in the shutdown order. Each phase produces input for the next, and
/// therefore stops before it.
#[derive(Debug, Clone, Copy)]
pub enum Phase {
    /// Tasks that accept new work: servers, consumers, the relay and the sweep.
    Intake,
    /// Tasks that publish committed messages.
    Publish,
    /// Tasks that flush the remaining tickets and confirmations.
    Report,
}

/// A background task returned or panicked before shutdown was requested.
#[derive(Debug, thiserror::Error)]
#[error("a background task ended unexpectedly, so the service stopped")]
pub struct TaskFailed;

/// Fails the service if it is dropped before shutdown, which covers both a return and a panic.
struct TaskExitGuard {
    shutdown: ShutdownSignal,
    failure_token: CancellationToken,
}

impl Drop for TaskExitGuard {
    fn drop(&mut self) {
        if !self.shutdown.is_requested() {
            self.failure_token.cancel();
        }
    }
}

#[derive(Debug, Default)]
struct PhaseTasks {
    shutdown: ShutdownSignal,
    join_set: JoinSet<()>,
}

impl PhaseTasks {
    async fn wait_for_completion(&mut self) {
        while self.join_set.join_next().await.is_some() {}
    }
}

/// The background tasks of a service that is starting. Dropping the group aborts them.
#[derive(Debug, Default)]
pub struct Tasks {
    /// Indexed by [`Phase`].
    phases: [PhaseTasks; 3],
    failure_token: CancellationToken,
    health: Health,
}

impl Tasks {
    /// Returns the readiness state of the service.
    pub fn get_health(&self) -> Health {
        self.health.clone()
    }

    /// Spawns a task that must run until its [`ShutdownSignal`] is requested. If it exits earlier,
    /// the service fails.
    pub fn spawn<F>(&mut self, phase: Phase, create_task: impl FnOnce(ShutdownSignal) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let PhaseTasks { shutdown, join_set } = &mut self.phases[phase as usize];
        let task = Box::pin(create_task(shutdown.clone()));
        let exit_guard =
            TaskExitGuard { shutdown: shutdown.clone(), failure_token: self.failure_token.clone() };
        join_set.spawn(async move {
            task.await;
            drop(exit_guard);
        });
    }

    /// Creates an empty group with the same shutdown signals, failure state and readiness, so that
    /// components can start concurrently. Pass it to [`Tasks::merge_group`] afterwards.
    pub fn create_child_group(&self) -> Self {
        let phases = self
            .phases
            .each_ref()
            .map(|phase| PhaseTasks { shutdown: phase.shutdown.clone(), join_set: JoinSet::new() });
        Self { phases, failure_token: self.failure_token.clone(), health: self.health.clone() }
    }

    /// Takes ownership of the tasks of `child_group`.
    pub fn merge_group(&mut self, child_group: Self) {
        for (phase, mut child_phase) in self.phases.iter_mut().zip(child_group.phases) {
            phase.join_set.spawn(async move { child_phase.wait_for_completion().await });
        }
    }

    /// Marks startup as complete. `shutdown_timeout` bounds the later shutdown.
    pub fn into_running(self, shutdown_timeout: Duration) -> RunningService {
        self.health.mark_started();
        RunningService { tasks: self, shutdown_timeout }
    }
}

/// A running service. Dropping it aborts its tasks, with the same guarantees as a process crash.
#[derive(Debug)]
#[must_use = "dropping a running service stops it"]
pub struct RunningService {
    tasks: Tasks,
    shutdown_timeout: Duration,
}

impl RunningService {
    /// Waits until a task has failed. The future does not borrow the service.
    pub fn wait_for_failure(&self) -> impl Future<Output = TaskFailed> + use<> {
        let failure_token = self.tasks.failure_token.clone();
        async move {
            failure_token.cancelled().await;
            TaskFailed
        }
    }

    /// Runs until `signal` completes or a task fails, and then shuts down.
    pub async fn run_until(self, signal: impl Future<Output = ()>) -> Result<(), TaskFailed> {
        self.tasks.failure_token.run_until_cancelled(signal).await;
        self.shutdown().await
    }

    /// Stops the phases in order. Each drains its in-flight work until its deadline, and its
    /// remaining tasks are then aborted.
    pub async fn shutdown(mut self) -> Result<(), TaskFailed> {
        let has_failed = self.tasks.failure_token.is_cancelled();
        let start = Instant::now();
        for (phase, fraction) in self.tasks.phases.iter_mut().zip(PHASE_DEADLINE_FRACTIONS) {
            phase.shutdown.request_shutdown();
            let deadline = start + self.shutdown_timeout.mul_f64(fraction);
            if timeout_at(deadline, phase.wait_for_completion()).await.is_err() {
                tracing::warn!(
                    tasks = phase.join_set.len(),
                    "shutdown_timeout exceeded; aborting tasks, whose messages the re-check recovers"
                );
                phase.join_set.shutdown().await;
            }
        }
        if has_failed { Err(TaskFailed) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn panicking_task_fails_the_service() {
        let mut tasks = Tasks::default();
        tasks.spawn(Phase::Intake, |_| async { panic!("injected panic") });
        assert!(tasks.into_running(SHUTDOWN_TIMEOUT).run_until(pending()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn early_exit_in_child_group_fails_the_service() {
        let mut tasks = Tasks::default();
        let mut child_group = tasks.create_child_group();
        child_group.spawn(Phase::Publish, |_| async {});
        tasks.merge_group(child_group);
        assert!(tasks.into_running(SHUTDOWN_TIMEOUT).run_until(pending()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn blocked_intake_is_aborted_before_reports_drain() {
        let mut tasks = Tasks::default();
        let (sender, receiver) = oneshot::channel();
        let start = Instant::now();
        tasks.spawn(Phase::Intake, |_| pending());
        tasks.spawn(Phase::Report, |shutdown| async move {
            shutdown.wait_for_request().await;
            sender.send(start.elapsed()).unwrap();
        });
        tasks.into_running(SHUTDOWN_TIMEOUT).shutdown().await.unwrap();
        assert_eq!(receiver.await.unwrap(), Duration::from_secs(7));
    }
}
