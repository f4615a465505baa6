//! The timing of alerts, with the default `alerts.after` of 60 s and `repeat_after` of 1 h.

use super::*;
use crate::{
    model::{
        AlertChange::{Cleared, Firing},
        AlertKind::{BrokerUnreachable, NoConsumer, Parked},
    },
    state::fixtures::{create_default_settings, create_timestamp},
};

/// Evaluates conditions given as `(kind, count)`, and returns `(change, kind, count)` for each
/// notification.
fn evaluate_at(
    state: &mut AlertState,
    seconds: u64,
    conditions: &[(AlertKind, u64)],
) -> Vec<(AlertChange, AlertKind, u64)> {
    let now = create_timestamp(seconds);
    let conditions = conditions.iter().map(|&(kind, count)| AlertCondition {
        alert: Alert {
            kind,
            subject: String::new(),
            since: now,
            count,
            summary: String::new(),
            remedy: String::new(),
        },
        pending_duration: Duration::from_secs(if kind == Parked { 0 } else { 60 }),
    });
    state
        .evaluate_conditions(conditions.collect(), &create_default_settings().alerts, now)
        .into_iter()
        .map(|notification| (notification.change, notification.data.kind, notification.data.count))
        .collect()
}

#[test]
fn parked_alert_fires_when_its_count_stabilizes_and_again_after_growth() {
    let state = &mut AlertState::default();
    let evaluations = [
        (0, 6, false),
        (5, 40_000, false),
        (10, 80_000, false),
        (15, 80_000, true),
        (20, 80_001, false),
        (3614, 80_001, false),
        (3615, 80_001, true),
        (9000, 2, false),
        (9005, 20, false),
        (9010, 20, true),
        (9015, 300, false),
        (9074, 400, false),
        (9075, 500, true),
    ];
    for (seconds, count, should_fire) in evaluations {
        let expected = Vec::from_iter(should_fire.then_some((Firing, Parked, count)));
        assert_eq!(evaluate_at(state, seconds, &[(Parked, count); 2]), expected, "at {seconds} s");
    }
}

#[test]
fn parked_alert_fires_again_if_its_count_was_briefly_zero() {
    let state = &mut AlertState::default();
    evaluate_at(state, 0, &[(Parked, 500)]);
    evaluate_at(state, 5, &[(Parked, 500)]);
    evaluate_at(state, 10, &[]);
    evaluate_at(state, 15, &[(Parked, 1)]);
    assert_eq!(evaluate_at(state, 20, &[(Parked, 1)]), [(Firing, Parked, 1)]);
}

#[test]
fn short_outage_does_not_fire_and_short_recovery_does_not_clear() {
    let state = &mut AlertState::default();
    let outage = &[(NoConsumer, 0)][..];
    for (seconds, conditions) in [(0, outage), (59, outage), (60, &[]), (61, outage), (120, outage)]
    {
        assert_eq!(evaluate_at(state, seconds, conditions), []);
    }
    assert_eq!(evaluate_at(state, 121, outage), [(Firing, NoConsumer, 0)]);
    for (seconds, conditions) in [(130, &[][..]), (140, outage), (150, &[]), (164, &[])] {
        assert_eq!(evaluate_at(state, seconds, conditions), []);
    }
    assert_eq!(evaluate_at(state, 165, &[]), [(Cleared, NoConsumer, 0)]);
}

#[test]
fn broker_outage_does_not_clear_a_no_consumer_alert() {
    let state = &mut AlertState::default();
    evaluate_at(state, 0, &[(NoConsumer, 0)]);
    evaluate_at(state, 60, &[(NoConsumer, 0)]);
    evaluate_at(state, 70, &[(BrokerUnreachable, 0)]);
    let notifications = evaluate_at(state, 200, &[(BrokerUnreachable, 0)]);
    assert_eq!(notifications, [(Firing, BrokerUnreachable, 0)]);
}
