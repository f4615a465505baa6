//! Samples the system's status periodically, for the charts, the gauges and the alerts.

use std::{sync::Arc, time::Duration};

use recheck_core::Settings;
use recheck_runtime::{RetrySupervisor, ShutdownSignal};

use super::gauges::update_gauges;
use crate::{
    ledger::{Ledger, LedgerError},
    model::{Alert, AlertChange, AlertNotification, SystemStatus},
    operations::StatusReader,
    state::collect_alert_conditions,
    traffic::TrafficHistory,
};

const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// Added to the duration of the alert lease, to cover the time that loading the status takes.
const LEASE_MARGIN: Duration = Duration::from_secs(3);

/// Returns the shortest of every topic's `recheck_after` and half of `alerts.after`, within bounds.
pub(super) fn compute_monitor_interval(settings: &Settings) -> Duration {
    let recheck_intervals = settings.topics.values().map(|topic| topic.recheck_after);
    recheck_intervals
        .fold(settings.alerts.after / 2, Duration::min)
        .clamp(MIN_INTERVAL, MAX_INTERVAL)
}

pub(super) struct StatusMonitor {
    pub(super) settings: Arc<Settings>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) status_reader: StatusReader,
    pub(super) traffic: Arc<TrafficHistory>,
}

impl StatusMonitor {
    pub(super) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("monitoring", "pairs")
            .run_periodically(shutdown, || self.sample_status())
            .await;
    }

    /// Returns the delay before the next sample.
    async fn sample_status(&self) -> Result<Duration, LedgerError> {
        let interval = compute_monitor_interval(&self.settings);
        let status = self.status_reader.load_status().await?;
        self.traffic.record_status(&status);
        update_gauges(&status);
        for notification in self.evaluate_alerts(&status, 3 * interval + LEASE_MARGIN).await? {
            log_notification(notification);
        }
        Ok(interval)
    }

    /// Returns no notifications if another replica holds the alert lease.
    async fn evaluate_alerts(
        &self,
        status: &SystemStatus,
        lease_duration: Duration,
    ) -> Result<Vec<AlertNotification>, LedgerError> {
        self.ledger
            .update_alert_state(|state, now| {
                if !state.lease.try_acquire(self.ledger.get_replica_id(), lease_duration, now) {
                    return Vec::new();
                }
                let conditions = collect_alert_conditions(status, &self.settings);
                state.evaluate_conditions(conditions, &self.settings.alerts, now)
            })
            .await
    }
}

fn log_notification(notification: AlertNotification) {
    let Alert { kind, subject, count, summary, remedy, .. } = notification.data;
    match notification.change {
        AlertChange::Firing => tracing::error!(%kind, subject, count, summary, remedy, "alert"),
        AlertChange::Cleared => tracing::info!(%kind, subject, "alert cleared"),
    }
}
