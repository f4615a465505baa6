//! Retry with backoff for background tasks.

use std::{error::Error, fmt::Display, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use recheck_core::format_error_chain;

use crate::{ShutdownSignal, StartError, health::TaskReadiness};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Manages the retry backoff, failure metric and readiness of one task. It logs an error only when
/// the text differs from the previous one, and logs once more on recovery.
#[derive(Debug)]
pub struct RetrySupervisor {
    task: &'static str,
    subject: String,
    readiness: Option<TaskReadiness>,
    last_error: Option<String>,
    backoff: ExponentialBackoff,
}

fn create_backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(MIN_RETRY_DELAY)
        .with_max_delay(MAX_RETRY_DELAY)
        .with_jitter()
        .without_max_times()
        .build()
}

impl RetrySupervisor {
    /// Creates a supervisor that does not affect readiness. `task` and `subject` are label values
    /// of `recheck_task_failures_total`.
    pub fn new(task: &'static str, subject: impl Display) -> Self {
        Self {
            task,
            subject: subject.to_string(),
            readiness: None,
            last_error: None,
            backoff: create_backoff(),
        }
    }

    pub(crate) fn with_readiness(self, readiness: TaskReadiness) -> Self {
        Self { readiness: Some(readiness), ..self }
    }

    /// Marks this task as ready in `/readyz`. Unlike [`RetrySupervisor::record_success`], it does
    /// not reset the retry backoff.
    pub fn mark_ready(&self) {
        if let Some(readiness) = &self.readiness {
            readiness.mark_ready();
        }
    }

    /// Marks this task as ready and resets the retry backoff.
    pub fn record_success(&mut self) {
        self.mark_ready();
        if self.last_error.take().is_some() {
            tracing::info!(task = self.task, subject = self.subject, "task recovered");
            self.backoff = create_backoff();
        }
    }

    /// Counts and logs `error`, marks this task as unready, and sleeps for the next backoff delay
    /// or until `shutdown` is requested.
    pub async fn record_failure_and_wait(
        &mut self,
        error: &(dyn Error + Send + Sync),
        shutdown: &ShutdownSignal,
    ) {
        let labels = [("task", self.task.to_owned()), ("subject", self.subject.clone())];
        metrics::counter!("recheck_task_failures_total", &labels).increment(1);
        let error_text = format_error_chain(error);
        if self.last_error.as_ref() != Some(&error_text) {
            tracing::warn!(
                task = self.task,
                subject = self.subject,
                error = %error_text,
                "task failed; retrying with backoff"
            );
            self.last_error = Some(error_text);
        }
        if let Some(readiness) = &self.readiness {
            readiness.mark_unready();
        }
        shutdown.sleep_until_shutdown(self.backoff.next().unwrap_or(MAX_RETRY_DELAY)).await;
    }

    /// Calls `operation` repeatedly until `shutdown` is requested. `operation` returns the delay
    /// before its next call, and must be cancellation safe.
    pub async fn run_periodically<F, E>(
        mut self,
        shutdown: ShutdownSignal,
        mut operation: impl FnMut() -> F,
    ) where
        F: Future<Output = Result<Duration, E>>,
        E: Error + Send + Sync,
    {
        while let Some(result) = shutdown.run_until_shutdown(operation()).await {
            match result {
                Ok(delay) => {
                    self.record_success();
                    shutdown.sleep_until_shutdown(delay).await;
                }
                Err(error) => self.record_failure_and_wait(&error, &shutdown).await,
            }
        }
    }

    /// Retries the startup `operation` for as long as it fails because a database is unavailable.
    pub async fn retry_while_unavailable<T, F>(
        mut self,
        mut operation: impl FnMut() -> F,
    ) -> Result<T, StartError>
    where
        F: Future<Output = Result<T, StartError>>,
    {
        loop {
            match operation().await {
                Err(error) if error.is_outage() => {
                    self.record_failure_and_wait(&error, &ShutdownSignal::default()).await;
                }
                result => return result.inspect(|_| self.record_success()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, io};

    use recheck_core::ErrorKind;
    use tokio::time::Instant;

    use super::*;
    use crate::Health;

    async fn measure_retry_delay(supervisor: &mut RetrySupervisor) -> Duration {
        let start = Instant::now();
        let error = io::Error::other("injected failure");
        supervisor.record_failure_and_wait(&error, &ShutdownSignal::default()).await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn readiness_follows_the_last_result() {
        let health = Health::new_ready();
        let mut supervisor = health.register_task("relay", "orders");
        assert_eq!(health.list_unready_tasks(), ["relay orders"]);
        supervisor.record_success();
        assert!(health.list_unready_tasks().is_empty());
        measure_retry_delay(&mut supervisor).await;
        assert_eq!(health.list_unready_tasks(), ["relay orders"]);
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_is_reset_by_success_but_not_by_readiness() {
        let mut supervisor = RetrySupervisor::new("relay", "orders");
        for _ in 0..10 {
            measure_retry_delay(&mut supervisor).await;
        }
        supervisor.mark_ready();
        assert!(measure_retry_delay(&mut supervisor).await >= MAX_RETRY_DELAY);
        supervisor.record_success();
        assert!(measure_retry_delay(&mut supervisor).await < 3 * MIN_RETRY_DELAY);
    }

    #[tokio::test(start_paused = true)]
    async fn startup_is_retried_only_while_unavailable() {
        let mut kinds =
            [ErrorKind::Unavailable, ErrorKind::Unavailable, ErrorKind::Contention].into_iter();
        let result = RetrySupervisor::new("starting", "shop")
            .retry_while_unavailable(|| {
                ready(Err::<(), _>(StartError::Database {
                    config_key: "producers.shop.database".to_owned(),
                    kind: kinds.next().unwrap(),
                    hint: "check the URL",
                    source: "injected failure".into(),
                }))
            })
            .await;
        assert_eq!(result.unwrap_err().get_kind(), ErrorKind::Contention);
    }
}
