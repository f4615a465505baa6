//! Posts the queued alert notifications to `alerts.url`, in order and at least once each.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recheck_core::{ConfigError, Settings, settings::AlertSettings};
use recheck_runtime::{
    RetrySupervisor, ShutdownSignal,
    webhook::{Webhook, WebhookError},
};

use crate::{
    ledger::{Ledger, LedgerError},
    model::AlertNotification,
};

const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// The receiver of alert notifications.
#[async_trait]
pub(crate) trait AlertSink: Send + Sync {
    /// Posts `notification` once. A retry has the same `id`, so the receiver can deduplicate it.
    async fn post_notification(
        &self,
        id: &str,
        notification: &AlertNotification,
    ) -> Result<(), WebhookError>;
}

#[async_trait]
impl AlertSink for Webhook {
    async fn post_notification(
        &self,
        id: &str,
        notification: &AlertNotification,
    ) -> Result<(), WebhookError> {
        self.post_message(id, &[], serde_json::json!(notification).to_string().into()).await
    }
}

/// Validates `alerts.url` and `alerts.secret` as [`start`](crate::start) does. It sends no request.
pub fn validate_alert_webhook(settings: &Settings) -> Result<(), ConfigError> {
    create_alert_webhook(&settings.alerts).map(drop)
}

/// Returns `None` if `alerts.url` is not set.
pub(crate) fn create_alert_webhook(
    settings: &AlertSettings,
) -> Result<Option<Box<dyn AlertSink>>, ConfigError> {
    if !settings.url.is_set() {
        return Ok(None);
    }
    Ok(Some(Box::new(Webhook::new(&settings.url, &settings.secret, WEBHOOK_TIMEOUT)?)))
}

#[derive(Debug, thiserror::Error)]
enum NotifyError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("failed to post notification {id} to alerts.url")]
    Webhook { id: String, source: WebhookError },
}

pub(super) struct AlertNotifier {
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) sink: Box<dyn AlertSink>,
    pub(super) poll_interval: Duration,
}

impl AlertNotifier {
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("alerting", "webhook")
            .run_periodically(shutdown, || self.post_next_notification())
            .await;
    }

    /// Posts the oldest queued notification if this replica holds the alert lease, and returns the
    /// delay before the next call.
    async fn post_next_notification(&self) -> Result<Duration, NotifyError> {
        let mut state = self.ledger.load_alert_state().await?.state;
        let holds_lease = state.lease.is_held_by(self.ledger.get_replica_id());
        let Some(queued) = state.webhook_queue.pop_front().filter(|_| holds_lease) else {
            return Ok(self.poll_interval);
        };
        let result = self.sink.post_notification(&queued.id, &queued.notification).await;
        let error = result.as_ref().err().map(ToString::to_string);
        // After a crash before this commit, the notification is posted again with the same id.
        self.ledger
            .update_alert_state(|state, _| state.record_webhook_result(&queued.id, error))
            .await?;
        result.map_err(|source| NotifyError::Webhook { id: queued.id, source })?;
        Ok(Duration::ZERO)
    }
}
