//! One pair's outer loop: open a session whenever the pair is not paused and its inbox is writable.

mod session;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use recheck_core::settings::PairSettings;
use recheck_runtime::{Phase, RetrySupervisor, ShutdownSignal, Tasks};
use recheck_transport::{PauseFlags, Subscriber, TransportError};
use tokio::{task::JoinError, time::timeout};

use self::session::Session;
use crate::{execution::Executor, inbox::InboxError, reports::Reporter};

/// The timeout for the broker calls that follow a session: the final acknowledgements and close,
/// and the pause report.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The reason why a session ended or could not start. The worker retries after each.
#[derive(Debug, thiserror::Error)]
enum SessionError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Inbox(#[from] InboxError),
    #[error("a dependency of the handler is unavailable: {0}")]
    DependencyUnavailable(String),
    #[error(transparent)]
    Task(#[from] JoinError),
    #[error("an operator has paused the pair")]
    PausedByOperator,
}

pub(crate) struct PairWorker {
    pub(crate) subscriber: Arc<dyn Subscriber>,
    pub(crate) pause_flags: Arc<dyn PauseFlags>,
    pub(crate) executor: Arc<Executor>,
    /// `None` if reports are disabled.
    pub(crate) reporter: Option<Arc<Reporter>>,
}

impl PairWorker {
    /// Spawns the tasks that send reports, consume and prune the inbox.
    pub(crate) fn spawn_tasks(self, tasks: &mut Tasks) {
        if let Some(reporter) = self.reporter.clone() {
            tasks.spawn(Phase::Report, |shutdown| reporter.forward_reports(shutdown));
        }
        let executor = self.executor.clone();
        let supervisor = tasks.get_health().register_task("consuming", &executor.settings.pair);
        tasks.spawn(Phase::Intake, |shutdown| self.run_sessions(supervisor, shutdown));
        let supervisor = RetrySupervisor::new("pruning", &executor.settings.pair);
        tasks.spawn(Phase::Intake, |shutdown| async move {
            supervisor.run_periodically(shutdown, || executor.prune_inbox()).await;
        });
    }

    async fn run_sessions(self, mut supervisor: RetrySupervisor, shutdown: ShutdownSignal) {
        while let Some(session) = shutdown.run_until_shutdown(self.open_session()).await {
            let result = match session {
                Ok(session) => session.run_to_completion(&mut supervisor, &shutdown).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(()) => {}
                Err(SessionError::PausedByOperator) => {
                    supervisor.record_success();
                    let interval = self.get_settings().get_heartbeat_interval();
                    shutdown.sleep_until_shutdown(interval).await;
                }
                Err(error) => {
                    self.report_pause_reason(&error).await;
                    supervisor.record_failure_and_wait(&error, &shutdown).await;
                }
            }
        }
    }

    /// Subscribes only if the inbox is writable. Until then the queue has no consumer, so the
    /// callback service treats its messages as waiting, not as lost.
    async fn open_session(&self) -> Result<Session<'_>, SessionError> {
        let settings = self.get_settings();
        if self.pause_flags.is_paused(&settings.pair).await? {
            return Err(SessionError::PausedByOperator);
        }
        let inbox = &self.executor.inbox;
        inbox.check_writable().await?;
        inbox.clear_crash_counts().await?;
        let processed_predecessors = if settings.topic.ordered {
            inbox.list_processed_predecessors().await?
        } else {
            Vec::new()
        };
        let subscription = self.subscriber.subscribe_to_pair(settings).await?;
        Ok(Session::new(self, subscription, processed_predecessors))
    }

    async fn report_pause_reason(&self, error: &SessionError) {
        if let Some(reporter) = &self.reporter
            && matches!(error, SessionError::Inbox(_) | SessionError::DependencyUnavailable(_))
        {
            timeout(SESSION_CLOSE_TIMEOUT, reporter.send_pause_reason(error.to_string()))
                .await
                .ok();
        }
    }

    fn get_settings(&self) -> &PairSettings {
        &self.executor.settings
    }
}
