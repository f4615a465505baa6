//! Derives alert conditions from the system's status.

use std::time::Duration;

use recheck_core::{Settings, settings::PairSettings};

use crate::{
    model::{
        Alert, AlertKind, PairCondition, PairStatus, SystemStatus, format_duration,
        format_message_count,
    },
    state::Timestamp,
};

/// An idle relay stores its position about once a second, so this much lag is normal.
const RELAY_LAG_TOLERANCE_SECONDS: f64 = 2.0;
const RUN_DOCTOR_REMEDY: &str = "Run `recheck doctor`.";

/// A condition that fires `alert` once it has held for `pending_duration`.
#[derive(Debug, Clone)]
pub(crate) struct AlertCondition {
    pub(super) alert: Alert,
    pub(super) pending_duration: Duration,
}

/// Returns the conditions that hold in `status`. A condition of a topic or of a producer is
/// repeated for each pair that it affects.
pub(crate) fn collect_alert_conditions(
    status: &SystemStatus,
    settings: &Settings,
) -> Vec<AlertCondition> {
    let mut collector = ConditionCollector {
        now: status.as_of,
        outage_threshold: settings.alerts.after,
        conditions: Vec::new(),
    };
    let unretired_pairs =
        status.pairs.iter().filter(|pair| pair.condition != PairCondition::Retired);
    for pair_status in unretired_pairs.clone() {
        collector.check_parked_messages(pair_status);
    }
    let mut queue_depths = Vec::new();
    for pair_status in unretired_pairs {
        if let Some(pair_settings) = settings.pairs.get(&pair_status.pair) {
            collector.check_consumer(pair_status, pair_settings);
            collector.check_producer(pair_status, pair_settings);
            queue_depths.push(pair_status.depth);
        }
    }
    collector.check_broker(&queue_depths, status.dead_letters);
    collector.conditions
}

struct ConditionCollector {
    now: Timestamp,
    /// The value of `alerts.after`.
    outage_threshold: Duration,
    conditions: Vec<AlertCondition>,
}

impl ConditionCollector {
    fn check_parked_messages(&mut self, status: &PairStatus) {
        let pair = &status.pair;
        let parked_count @ 1.. = status.counts.parked else { return };
        let summary = format!("{pair} has {} parked.", format_message_count(parked_count));
        let remedy = format!(
            "See why with `recheck parked list --topic {} --consumer {}`.",
            pair.topic, pair.consumer
        );
        self.add_condition(AlertKind::Parked, pair, parked_count, summary, &remedy);
    }

    fn check_consumer(&mut self, status: &PairStatus, settings: &PairSettings) {
        let pair = &status.pair;
        if status.condition == PairCondition::NoConsumer {
            let summary = format!("{pair} has no consumer.");
            let remedy = format!(
                "Start {}. If it is running, `recheck status` shows what it is waiting for.",
                pair.consumer
            );
            self.add_condition(AlertKind::NoConsumer, pair, 0, summary, &remedy);
        }
        if let Some(age_seconds) = status.oldest_pending_seconds
            && age_seconds > settings.lag_after.as_secs_f64()
        {
            let pending_count = status.counts.pending;
            let summary = format!(
                "{pair} has {} pending, the oldest for {}.",
                format_message_count(pending_count),
                format_duration(age_seconds)
            );
            let remedy = match status.condition {
                PairCondition::Paused => "The pair is paused; run `recheck resume`.",
                _ => "See `recheck status`; if the queue depth is high, add consumer replicas.",
            };
            self.add_condition(AlertKind::Lag, pair, pending_count, summary, remedy);
        }
    }

    /// An unavailable producer also stalls its sweeps and its relay, so only the first of these
    /// three conditions is reported.
    fn check_producer(&mut self, status: &PairStatus, settings: &PairSettings) {
        let pair = &status.pair;
        let topic = &pair.topic;
        let max_sweep_age = 2.0 * settings.topic.sweep_every.as_secs_f64();
        let max_relay_lag = self.outage_threshold.as_secs_f64() + RELAY_LAG_TOLERANCE_SECONDS;
        if let Some(producer) = &status.producer
            && let Some(error) = &status.producer_error
        {
            let summary = format!("No message of producer {producer} can be repaired: {error}");
            let kind = AlertKind::ProducerUnreachable;
            self.add_condition(kind, producer, 0, summary, RUN_DOCTOR_REMEDY);
        } else if status.sweep_age_seconds > max_sweep_age {
            let age = format_duration(status.sweep_age_seconds);
            let summary = format!("No sweep of {pair} has completed for {age}.");
            let remedy = "Read the callback service's log.";
            self.add_condition(AlertKind::SweepStalled, pair, 0, summary, remedy);
        } else if status.relay_lag_seconds > max_relay_lag {
            let lag = format_duration(status.relay_lag_seconds);
            let summary = format!("The relay of {topic} is {lag} behind.");
            let remedy = "Read the producer's log.";
            self.add_condition(AlertKind::RelayStalled, topic, 0, summary, remedy);
        }
        if let Some(finding) = status.source_findings.first() {
            self.add_condition(AlertKind::Source, topic, 0, finding.clone(), RUN_DOCTOR_REMEDY);
        }
    }

    /// `queue_depths` has one element for each configured pair: `None` if the read failed.
    fn check_broker(&mut self, queue_depths: &[Option<u32>], dead_letter_count: u64) {
        if !queue_depths.is_empty() && queue_depths.iter().all(Option::is_none) {
            let summary = "The callback service cannot read any work queue.".to_owned();
            let kind = AlertKind::BrokerUnreachable;
            self.add_condition(kind, "broker", 0, summary, RUN_DOCTOR_REMEDY);
        }
        if dead_letter_count > 0 {
            let count_text = format_message_count(dead_letter_count);
            let summary = format!("Undecodable, and stored as dead letters: {count_text}.");
            let remedy = "See `recheck parked list`.";
            self.add_condition(
                AlertKind::DeadLetters,
                "broker",
                dead_letter_count,
                summary,
                remedy,
            );
        }
    }

    fn add_condition(
        &mut self,
        kind: AlertKind,
        subject: impl ToString,
        count: u64,
        summary: String,
        remedy: &str,
    ) {
        let pending_duration = match kind {
            AlertKind::NoConsumer
            | AlertKind::ProducerUnreachable
            | AlertKind::BrokerUnreachable
            | AlertKind::Source
            | AlertKind::SweepStalled => self.outage_threshold,
            // These conditions have a threshold or a delay of their own.
            AlertKind::Parked
            | AlertKind::DeadLetters
            | AlertKind::Lag
            | AlertKind::RelayStalled => Duration::ZERO,
        };
        let subject = subject.to_string();
        let remedy = remedy.to_owned();
        let alert = Alert { kind, subject, since: self.now, count, summary, remedy };
        self.conditions.push(AlertCondition { alert, pending_duration });
    }
}
