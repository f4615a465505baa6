use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};

use super::*;

/// Builds an audit page with one message of consumer `billing` in each of `states`.
fn build_audit_page(states: &[DeliveryState]) -> AuditReport {
    let consumer: recheck_core::ConsumerName = "billing".parse().unwrap();
    let mut counts = BTreeMap::new();
    let mut exceptions = Vec::new();
    for (index, &state) in states.iter().enumerate() {
        *counts.entry(state).or_default() += 1;
        if state >= DeliveryState::OnItsWay {
            let id = index.to_string().parse().unwrap();
            exceptions.push(AuditException {
                consumer: consumer.clone(),
                id,
                state,
                committed_at: None,
            });
        }
    }
    AuditReport {
        messages: states.len() as u64,
        consumers: BTreeMap::from([(consumer, counts)]),
        exceptions,
        ..AuditReport::default()
    }
}

#[test]
fn durations_are_formatted_in_their_two_largest_units() {
    for (seconds, expected) in [
        (-1.0, "0ms"),
        (0.25, "250ms"),
        (9.5, "9.5s"),
        (59.0, "59s"),
        (200.0, "3m 20s"),
        (3720.0, "1h 2m"),
        (180_000.0, "2d 2h"),
    ] {
        assert_eq!(format_duration(seconds), expected);
    }
}

#[test]
fn counts_are_formatted_with_thousands_separators() {
    assert_eq!(format_count(999), "999");
    assert_eq!(format_count(1_002_003), "1,002,003");
    assert_eq!(format_message_count(1), "1 message");
    assert_eq!(format_message_count(80_000), "80,000 messages");
}

#[test]
fn parse_time_accepts_durations_and_timestamps_with_a_zone() {
    let elapsed = Utc::now() - parse_time("2h").unwrap();
    assert!((elapsed - TimeDelta::hours(2)).abs() < TimeDelta::minutes(1));
    assert_eq!(parse_time("2030-01-31T09:00:00+01:00"), parse_time("2030-01-31T08:00:00Z"));
    assert_eq!(parse_time("2030-01-31T09:00:00"), Err(ParseTimeError));
    assert_eq!(parse_time("999999999years"), Err(ParseTimeError));
}

#[test]
fn cause_id_is_exactly_eight_hexadecimal_characters() {
    assert_eq!(CauseId::from(0xab).to_string(), "000000ab");
    assert_eq!("000000ab".parse(), Ok(CauseId::from(0xab)));
    assert_eq!("ab".parse::<CauseId>(), Err(ParseCauseIdError));
    assert_eq!("0000000g".parse::<CauseId>(), Err(ParseCauseIdError));
}

#[test]
fn merging_audit_pages_sums_counts_and_retains_the_most_severe_exceptions() {
    use DeliveryState::{Confirmed, Parked, Pending, Unaccounted};

    let mut report = AuditReport::default();
    report.merge_page(build_audit_page(&[Confirmed, Pending, Parked]), 2);
    assert!(report.is_clean());
    assert_eq!(report.summarize_result().severity, Severity::Warning);

    report.merge_page(build_audit_page(&[Confirmed, Unaccounted]), 2);
    assert_eq!(report.messages, 5);
    assert_eq!(report.count_in_state(Confirmed), 2);
    let states: Vec<_> = report.exceptions.iter().map(|exception| exception.state).collect();
    assert_eq!(states, [Unaccounted, Parked]);
    assert!(!report.is_clean());
    assert_eq!(report.summarize_result().severity, Severity::Error);
}
