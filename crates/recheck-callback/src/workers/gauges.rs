//! Exports the system's status as Prometheus gauges.

use recheck_runtime::prometheus::get_pair_labels;

use crate::model::{AlertKind, PairCondition, PairStatus, SystemStatus};

pub(super) fn update_gauges(status: &SystemStatus) {
    // Any client of the broker can report on a pair, so only configured pairs become label values.
    for pair_status in &status.pairs {
        if !matches!(pair_status.condition, PairCondition::Unknown | PairCondition::Retired) {
            update_pair_gauges(pair_status);
        }
    }
    metrics::gauge!("recheck_dead_letters").set(status.dead_letters as f64);
    for kind in AlertKind::ALL {
        let firing_count = status.alerts.iter().filter(|alert| alert.kind == kind).count();
        metrics::gauge!("recheck_alerts", "kind" => kind.to_string()).set(firing_count as f64);
    }
}

/// The values that come from the broker are NaN while it is unavailable.
fn update_pair_gauges(status: &PairStatus) {
    let labels = get_pair_labels(&status.pair);
    for (name, value) in [
        ("recheck_pending_messages", status.counts.pending as f64),
        ("recheck_held_messages", status.counts.held as f64),
        ("recheck_parked_messages", status.counts.parked as f64),
        ("recheck_backlog_messages", status.get_backlog() as f64),
        ("recheck_queue_depth", status.depth.map_or(f64::NAN, f64::from)),
        ("recheck_consumer_replicas", status.replicas.map_or(f64::NAN, f64::from)),
        ("recheck_paused", f64::from(status.condition == PairCondition::Paused)),
        ("recheck_oldest_pending_seconds", status.oldest_pending_seconds.unwrap_or(0.0)),
        ("recheck_sweep_age_seconds", status.sweep_age_seconds),
        ("recheck_relay_lag_seconds", status.relay_lag_seconds),
        ("recheck_producer_reachable", f64::from(status.producer_error.is_none())),
    ] {
        metrics::gauge!(name, &labels).set(value);
    }
}
