//! Combines the ledger's counts, the queue statistics and the firing alerts into one status.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use recheck_core::{Pair, settings::Settings};
use recheck_transport::{QueueMonitor, QueueStats};
use tokio::time::timeout;

use crate::{
    ledger::{AlertSnapshot, Ledger, LedgerError},
    model::{Alert, AlertKind, PairCondition, PairStatus, SystemStatus},
    state::{FindingSource, PairSummary},
};

/// The timeout for reading queue statistics, so that an unavailable broker does not prevent the
/// ledger's counts from being reported. Each configured pair increases it by 1%.
const BASE_QUEUE_STATS_TIMEOUT: Duration = Duration::from_millis(500);

/// Loads the [`SystemStatus`], for operators and for the alert monitor.
#[derive(Clone)]
pub(crate) struct StatusReader {
    settings: Arc<Settings>,
    ledger: Arc<dyn Ledger>,
    queue_monitor: Arc<dyn QueueMonitor>,
}

impl StatusReader {
    pub(crate) fn new(
        settings: Arc<Settings>,
        ledger: Arc<dyn Ledger>,
        queue_monitor: Arc<dyn QueueMonitor>,
    ) -> Self {
        Self { settings, ledger, queue_monitor }
    }

    /// Returns the status of every pair in the ledger. If the broker is unavailable, each pair's
    /// `depth` and `replicas` are `None`.
    pub(crate) async fn load_status(&self) -> Result<SystemStatus, LedgerError> {
        let summaries = self.ledger.list_pair_summaries().await?;
        let queue_stats = join_all(summaries.keys().map(|pair| self.read_queue_stats(pair))).await;
        let AlertSnapshot { state: alert_state, now } = self.ledger.load_alert_state().await?;
        let dead_letters = self.ledger.count_dead_letters().await?;
        let alerts = alert_state.list_firing_alerts();
        let webhook_error = alert_state.webhook_error.filter(|_| self.settings.alerts.url.is_set());

        let mut pairs = Vec::new();
        for ((pair, summary), stats) in summaries.into_iter().zip(queue_stats) {
            let mut status = self.load_pair_status(pair, &summary, stats).await?;
            let stall_alerts = alerts.iter().filter(|alert| is_stall_alert(alert, &status.pair));
            status.findings.extend(stall_alerts.map(|alert| alert.summary.clone()));
            pairs.push(status);
        }
        Ok(SystemStatus { as_of: now, pairs, dead_letters, alerts, webhook_error })
    }

    async fn load_pair_status(
        &self,
        pair: Pair,
        summary: &PairSummary,
        queue_stats: Option<QueueStats>,
    ) -> Result<PairStatus, LedgerError> {
        let state = &summary.pair_state;
        let settings = self.settings.pairs.get(&pair);
        let oldest_pending_time = match state.counts.pending {
            0 => None,
            _ => self.ledger.load_oldest_pending_time(&pair).await?,
        };
        Ok(PairStatus {
            condition: classify_pair(summary, settings.is_some(), queue_stats),
            pair,
            producer: settings.map(|settings| settings.topic.producer.clone()),
            counts: state.counts,
            depth: queue_stats.map(|stats| stats.ready_count),
            replicas: queue_stats.map(|stats| stats.consumer_count),
            oldest_pending_seconds: oldest_pending_time
                .map(|time| (summary.now - time).as_seconds_f64().max(0.0)),
            swept_to: state.sweep.complete_to,
            sweep_age_seconds: state.sweep.get_age(summary.now).as_seconds_f64(),
            relay_lag_seconds: state.sweep.get_relay_lag().as_seconds_f64(),
            producer_error: state.findings.get(FindingSource::Producer).last().cloned(),
            source_findings: state.findings.get(FindingSource::Source).to_vec(),
            findings: state.findings.iter().cloned().collect(),
        })
    }

    /// Returns `None` if `pair` is not configured or the broker is unavailable. A missing queue is
    /// reported as empty, with no consumers.
    async fn read_queue_stats(&self, pair: &Pair) -> Option<QueueStats> {
        let settings = self.settings.pairs.get(pair)?;
        let pair_count = self.settings.pairs.len() as f64;
        let stats_timeout = BASE_QUEUE_STATS_TIMEOUT.mul_f64(1.0 + pair_count / 100.0);
        match timeout(stats_timeout, self.queue_monitor.get_queue_stats(settings)).await.ok()? {
            Err(error) if error.is_not_found() => Some(QueueStats::default()),
            result => result.ok(),
        }
    }
}

/// Returns whether `alert` reports that the relay or the sweep of `pair` is stalled. Messages then
/// do not reach the ledger, so the pair's counts alone would appear healthy.
fn is_stall_alert(alert: &Alert, pair: &Pair) -> bool {
    match alert.kind {
        AlertKind::RelayStalled => alert.subject == pair.topic.as_str(),
        AlertKind::SweepStalled => alert.subject == pair.to_string(),
        _ => false,
    }
}

fn classify_pair(
    summary: &PairSummary,
    is_configured: bool,
    queue_stats: Option<QueueStats>,
) -> PairCondition {
    if summary.pair_state.is_retired {
        PairCondition::Retired
    } else if !is_configured {
        PairCondition::Unknown
    } else if summary.pair_state.is_paused {
        PairCondition::Paused
    } else if queue_stats.is_some_and(|stats| stats.consumer_count == 0) {
        PairCondition::NoConsumer
    } else if summary.get_earliest_overdue_time().is_some() || summary.has_redeliverable() {
        PairCondition::Lagging
    } else {
        PairCondition::Ok
    }
}
