//! The Prometheus exporter behind `/metrics`.

use std::{sync::OnceLock, time::Duration};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use recheck_core::Pair;

use crate::{Phase, Tasks};

const HISTOGRAM_BUCKETS_SECONDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0];
/// Histogram samples accumulate in memory until upkeep aggregates them into buckets, so upkeep must
/// run even if `/metrics` is never scraped.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

const COUNTER_DESCRIPTIONS: [(&str, &str); 9] = [
    ("published", "Published messages that the broker confirmed."),
    ("refused", "Published messages that were rejected because a queue was full or missing."),
    ("handled", "Deliveries, by their outcome at the consumer."),
    ("buffer_dropped", "Ids dropped from a full buffer while the broker was unavailable."),
    ("confirmed", "Confirmations that this replica recorded."),
    ("redelivered", "Redeliveries that this replica recorded."),
    ("parked", "Messages that this replica parked."),
    ("closed", "Messages that this replica closed."),
    ("task_failures", "Failed attempts of a background task."),
];
const GAUGE_DESCRIPTIONS: [(&str, &str); 13] = [
    ("pending_messages", "Messages that failed, or that a re-check found unconfirmed."),
    ("held_messages", "Pending messages that wait for a predecessor with the same key."),
    ("parked_messages", "Messages that require operator action."),
    ("backlog_messages", "The maximum of the queue depth and the pending count."),
    ("queue_depth", "Messages in the work queue that are not delivered to a consumer."),
    ("consumer_replicas", "Subscriptions to the work queue."),
    ("paused", "1 while the pair is paused by an operator."),
    ("oldest_pending_seconds", "The age of the oldest pending message."),
    ("sweep_age_seconds", "The time since the last sweep completed."),
    ("relay_lag_seconds", "The lag of the relay at the last completed sweep."),
    ("producer_reachable", "1 while the callback service can reach the producer."),
    ("dead_letters", "Unreadable messages stored in the ledger."),
    ("alerts", "Open alerts."),
];
const HISTOGRAM_DESCRIPTIONS: [(&str, &str); 2] = [
    ("handler_duration", "The duration of a handler call, including its commit."),
    ("end_to_end", "The latency from the producer's write to the consumer's commit."),
];

/// Contains `None` if the process already had a different global recorder.
static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();

/// Installs the global recorder that `/metrics` renders, unless the process already has another.
/// The recorder is process-wide, so the library calls this only if the application opts in.
pub fn install_exporter(tasks: &mut Tasks) {
    let Some(recorder) = RECORDER.get_or_init(install_recorder) else { return };
    describe_metrics();
    tasks.spawn(Phase::Report, |shutdown| async move {
        while !shutdown.is_requested() {
            recorder.run_upkeep();
            shutdown.sleep_until_shutdown(UPKEEP_INTERVAL).await;
        }
    });
}

fn install_recorder() -> Option<PrometheusHandle> {
    PrometheusBuilder::new().set_buckets(&HISTOGRAM_BUCKETS_SECONDS).ok()?.install_recorder().ok()
}

fn describe_metrics() {
    for (name, description) in COUNTER_DESCRIPTIONS {
        metrics::describe_counter!(format!("recheck_{name}_total"), description);
    }
    for (name, description) in GAUGE_DESCRIPTIONS {
        metrics::describe_gauge!(format!("recheck_{name}"), description);
    }
    for (name, description) in HISTOGRAM_DESCRIPTIONS {
        metrics::describe_histogram!(format!("recheck_{name}_seconds"), description);
    }
}

/// Returns the `topic` and `consumer` labels for the metrics of `pair`.
pub fn get_pair_labels(pair: &Pair) -> [(&'static str, String); 2] {
    [("topic", pair.topic.to_string()), ("consumer", pair.consumer.to_string())]
}

pub(crate) fn render_metrics() -> String {
    RECORDER.get().and_then(Option::as_ref).map(PrometheusHandle::render).unwrap_or_default()
}
