//! The stored JSON formats, with every field at a non-default value.
//!
//! The structs load under `#[serde(default)]`, so a renamed key would load as zero with no error.
//! Existing ledgers contain these formats: add literals for new keys, and never edit the others.

use recheck_transport::drain::DrainState;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    AlertState, DeliveryHistory, FindingSource, PairState,
    alerts::{LastFiring, QueuedNotification, TrackedAlert},
    findings::Findings,
    fixtures::create_timestamp,
    history::{HistoryEvent, UnansweredRedeliveries},
    lease::Lease,
    sweep::{CompletedSweep, SweepState},
};
use crate::model::{Alert, AlertChange, AlertKind, AlertNotification, PairCounts, TimelineStep};

const HISTORY_JSON: &str = r#"{
    "attempts": 7, "forgiven": 3, "copies": 5, "unanswered": [2, "2030-01-01T00:00:01Z"],
    "error": "card declined", "after": "41", "unchained": true, "discarded": true,
    "prepared": 1893456002000123, "notes": [[1893456003456, "failed", 7, "card declined"]]
}"#;

const COUNTS_JSON: &str = r#"{
    "confirmed": 1, "pending": 2, "held": 3, "parked": 4, "closed": 5, "expired": 6, "shed": 7,
    "redelivered": 8, "would_redeliver": 9, "duplicates": 10, "timed": 11, "delay_ms": 12
}"#;

const SWEEP_JSON: &str = r#"{
    "cursor": "cursor-1", "complete_to": "2030-01-01T00:00:04Z",
    "known_since": "2030-01-01T00:00:01Z", "in_sync": true, "last_step": "2030-01-01T00:00:31Z",
    "finished": true, "began": "2030-01-01T00:00:30Z",
    "last_whole": ["2030-01-01T00:00:10Z", "2030-01-01T00:00:20Z"]
}"#;

const LEASE_JSON: &str = r#"["replica-1", "2030-01-01T00:00:40Z"]"#;

const DRAIN_PHASES_JSON: [&str; 5] = [
    r#""idle""#,
    r#"{"opening": {"left": 17, "sent": "2030-01-01T00:00:07Z"}}"#,
    r#"{"counting": {"left": 16}}"#,
    r#"{"settling": {"until": "2030-01-01T00:00:08Z"}}"#,
    r#"{"closing": {"sent": "2030-01-01T00:00:09Z"}}"#,
];

const ALERT_JSON: &str = r#"{
    "kind": "no_consumer", "subject": "orders/billing", "since": "2030-01-01T00:00:01Z",
    "count": 6, "summary": "No consumer.", "remedy": "Start it."
}"#;

fn format_drain_json(phase_json: &str) -> String {
    format!(
        r#"{{
            "evidence": "2030-01-01T00:00:05Z", "serial": 21, "began": "2030-01-01T00:00:06Z",
            "phase": {phase_json}
        }}"#
    )
}

fn format_pair_state_json(phase_json: &str) -> String {
    let drain_json = format_drain_json(phase_json);
    format!(
        r#"{{
            "counts": {COUNTS_JSON}, "sweep": {SWEEP_JSON}, "round": {drain_json},
            "lease": {LEASE_JSON},
            "findings": {{
                "consumer": ["c"], "order": ["o1", "o2"], "producer": ["p"], "settling": ["se"],
                "source": ["so"]
            }},
            "retired": true, "paused": true, "backfill": "cursor-2",
            "pruned_to": "2030-01-01T00:00:02Z"
        }}"#
    )
}

fn format_alert_state_json() -> String {
    format!(
        r#"{{
            "watched": [{{
                "alert": {ALERT_JSON}, "told": ["2030-01-01T00:00:02Z", 4],
                "growing_since": "2030-01-01T00:00:03Z", "gone_since": "2030-01-01T00:00:04Z"
            }}],
            "unsent": [
                ["alert_1", {{"type": "alert.firing", "timestamp": "2030-01-01T00:00:05Z", "data": {ALERT_JSON}}}],
                ["alert_2", {{"type": "alert.cleared", "timestamp": "2030-01-01T00:00:06Z", "data": {ALERT_JSON}}}]
            ],
            "webhook_error": "status 500", "serial": 2, "lease": {LEASE_JSON}
        }}"#
    )
}

/// Deserializes `json`, and asserts that the result serializes back to the same JSON value.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(json: &str) -> T {
    let loaded: T = serde_json::from_str(json).unwrap();
    let expected: Value = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_value(&loaded).unwrap(), expected);
    loaded
}

#[test]
fn delivery_history_format_is_stable() {
    let expected = DeliveryHistory {
        attempt_count: 7,
        attempts_before_replay: 3,
        redelivery_count: 5,
        unanswered: Some(UnansweredRedeliveries { count: 2, first_sent_at: create_timestamp(1) }),
        last_error: "card declined".into(),
        predecessor_id: Some("41".parse().unwrap()),
        ignore_predecessor: true,
        is_discarded: true,
        prepared_at_micros: 1_893_456_002_000_123,
        events: vec![HistoryEvent {
            time_millis: 1_893_456_003_456,
            step: TimelineStep::Failed,
            attempt: 7,
            detail: "card declined".into(),
        }],
    };
    assert_eq!(assert_round_trip::<DeliveryHistory>(HISTORY_JSON), expected);
    assert_eq!(assert_round_trip::<DeliveryHistory>("{}"), DeliveryHistory::default());
}

#[test]
fn history_event_format_is_stable() {
    for (name, step) in [
        ("committed", TimelineStep::Committed),
        ("rechecked", TimelineStep::Rechecked),
        ("redelivered", TimelineStep::Redelivered),
        ("failed", TimelineStep::Failed),
        ("held", TimelineStep::Held),
        ("parked", TimelineStep::Parked),
        ("replayed", TimelineStep::Replayed),
        ("rewound", TimelineStep::Rewound),
        ("backfilled", TimelineStep::Backfilled),
        ("discarded", TimelineStep::Discarded),
        ("closed", TimelineStep::Closed),
        ("confirmed", TimelineStep::Confirmed),
    ] {
        let event: HistoryEvent = assert_round_trip(&format!(r#"[1500, "{name}", 2, "detail"]"#));
        assert_eq!(
            event,
            HistoryEvent { time_millis: 1500, step, attempt: 2, detail: "detail".into() }
        );
    }
}

#[test]
fn counts_format_is_stable() {
    let expected = PairCounts {
        confirmed: 1,
        pending: 2,
        held: 3,
        parked: 4,
        closed: 5,
        expired: 6,
        shed: 7,
        redelivered: 8,
        would_redeliver: 9,
        duplicates: 10,
        timed: 11,
        delay_ms: 12,
    };
    assert_eq!(assert_round_trip::<PairCounts>(COUNTS_JSON), expected);
}

#[test]
fn lease_format_is_stable() {
    let mut lease: Lease = assert_round_trip(LEASE_JSON);
    assert_eq!(lease.try_release("replica-1"), Some(create_timestamp(40)));
    assert_eq!(assert_round_trip::<Lease>("null"), Lease::default());
}

#[test]
fn sweep_state_format_is_stable() {
    let expected = SweepState {
        cursor: Some("cursor-1".into()),
        complete_to: Some(create_timestamp(4)),
        known_since: Some(create_timestamp(1)),
        has_read_earlier_reports: true,
        last_progress_at: create_timestamp(31),
        is_finished: true,
        started_at: create_timestamp(30),
        last_completed: Some(CompletedSweep {
            started_at: create_timestamp(10),
            finished_at: create_timestamp(20),
        }),
    };
    assert_eq!(assert_round_trip::<SweepState>(SWEEP_JSON), expected);
}

#[test]
fn drain_state_format_is_stable_in_each_phase() {
    for phase_json in DRAIN_PHASES_JSON {
        let drain: DrainState = assert_round_trip(&format_drain_json(phase_json));
        assert_eq!(drain.drained_before, Some(create_timestamp(5)));
        assert_eq!(drain.round_number, 21);
        let phase: Value = serde_json::from_str(phase_json).unwrap();
        let expected_progress = json!({"began": "2030-01-01T00:00:06Z", "phase": phase});
        assert_eq!(Value::Object(drain.round_progress), expected_progress);
    }
}

#[test]
fn pair_state_format_is_stable() {
    let mut findings = Findings::default();
    findings.set(FindingSource::Consumer, vec!["c".into()]);
    findings.set(FindingSource::Order, vec!["o1".into(), "o2".into()]);
    findings.set(FindingSource::Producer, vec!["p".into()]);
    findings.set(FindingSource::Settling, vec!["se".into()]);
    findings.set(FindingSource::Source, vec!["so".into()]);
    for phase_json in DRAIN_PHASES_JSON {
        let expected = PairState {
            counts: assert_round_trip(COUNTS_JSON),
            sweep: assert_round_trip(SWEEP_JSON),
            drain: assert_round_trip(&format_drain_json(phase_json)),
            redelivery_lease: assert_round_trip(LEASE_JSON),
            findings: findings.clone(),
            is_retired: true,
            is_paused: true,
            backfill_cursor: "cursor-2".into(),
            pruned_to: Some(create_timestamp(2)),
        };
        assert_eq!(assert_round_trip::<PairState>(&format_pair_state_json(phase_json)), expected);
    }
    assert_eq!(serde_json::from_str::<PairState>("{}").unwrap(), PairState::default());
}

#[test]
fn findings_of_an_unknown_source_are_preserved() {
    let findings: Findings = assert_round_trip(r#"{"unknown_source": ["x"]}"#);
    assert_eq!(Vec::from_iter(findings.iter()), ["x"]);
}

#[test]
fn alert_state_format_is_stable() {
    let alert = Alert {
        kind: AlertKind::NoConsumer,
        subject: "orders/billing".into(),
        since: create_timestamp(1),
        count: 6,
        summary: "No consumer.".into(),
        remedy: "Start it.".into(),
    };
    let create_notification = |id: &str, change, seconds| {
        let timestamp = create_timestamp(seconds);
        let notification = AlertNotification { change, timestamp, data: alert.clone() };
        QueuedNotification { id: id.to_owned(), notification }
    };
    let expected = AlertState {
        tracked_alerts: vec![TrackedAlert {
            alert: alert.clone(),
            last_fired: Some(LastFiring { fired_at: create_timestamp(2), min_count: 4 }),
            growing_since: Some(create_timestamp(3)),
            absent_since: Some(create_timestamp(4)),
        }],
        webhook_queue: [
            create_notification("alert_1", AlertChange::Firing, 5),
            create_notification("alert_2", AlertChange::Cleared, 6),
        ]
        .into(),
        webhook_error: Some("status 500".into()),
        notification_count: 2,
        lease: assert_round_trip(LEASE_JSON),
    };
    assert_eq!(assert_round_trip::<AlertState>(&format_alert_state_json()), expected);
}
