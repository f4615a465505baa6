//! Checks that any report or ticket, however extreme its values, can be applied and stored.

use std::{assert_matches, sync::Arc};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use recheck_core::limits::ERROR_BYTES;
use recheck_proto::{Failure, Held, Report, Ticket, encode_time};
use recheck_transport::{CallbackContent, drain::QueueDepthDetector};

use super::parse::{ParseError, ParsedDelivery, parse_content};
use crate::state::{
    DeliveryHistory, HeldEntrySnapshot, PairChangeSet, PairState, Timestamp,
    fixtures::{
        create_default_settings, create_empty_change_set, create_pair_settings, create_timestamp,
    },
};

fn generate_id() -> impl Strategy<Value = String> {
    prop_oneof![40 => "[a-c]", 1 => "\\PC{0,90}"]
}

fn generate_time() -> impl Strategy<Value = i64> {
    let now = create_timestamp(0).timestamp_millis();
    let max_time = Timestamp::MAX_UTC.timestamp_millis();
    select(vec![i64::MIN, -1, 0, 0, 1, now, max_time, max_time + 1, i64::MAX])
}

fn generate_count() -> impl Strategy<Value = u32> {
    select(vec![0, 1, 2, 31, u32::MAX - 1, u32::MAX])
}

prop_compose! {
    fn generate_failure()(
        id in generate_id(),
        attempt in generate_count(),
        retry_after in generate_count(),
        permanent: bool,
        reason in select(vec!["", "expired", "crashed", "retired", "?"]),
        error_fragment in "[a\0é]{0,3}",
        repeat_count in select(vec![1, 5000]),
    ) -> Failure {
        let error = error_fragment.repeat(repeat_count);
        Failure { id, attempt, retry_after, permanent, reason: reason.into(), error }
    }
}

prop_compose! {
    fn generate_held()(id in generate_id(), after in generate_id(), created_at in generate_time()) -> Held {
        Held { id, after, created_at }
    }
}

prop_compose! {
    fn generate_report()(
        ids in vec(generate_id(), 0..2),
        in_hand in vec(generate_id(), 0..2),
        failures in vec(generate_failure(), 0..3),
        held in vec(generate_held(), 0..3),
        duplicates in generate_count(),
        started_at in generate_time(),
        marker: u64,
        delay: Option<u64>,
        paused in "[a\0]{0,2}",
    ) -> CallbackContent {
        CallbackContent::Report(Report {
            topic: "t".into(), consumer: "c".into(),
            ids, in_hand, failures, held, duplicates, started_at, marker, delay, paused,
        })
    }
}

prop_compose! {
    fn generate_ticket()(
        ids in vec(generate_id(), 0..3),
        sent_at in generate_time(),
        prepared_at in generate_time(),
        rolled_back: bool,
    ) -> CallbackContent {
        let topic = "t".into();
        CallbackContent::Ticket(Ticket { topic, ids, sent_at, prepared_at, rolled_back, ..Ticket::default() })
    }
}

/// Applies every valid element of `contents` to an ordered pair, then releases its held entries.
fn apply_contents(contents: Vec<CallbackContent>) -> PairChangeSet {
    let settings = create_default_settings();
    let mut pair_settings = create_pair_settings();
    Arc::make_mut(&mut pair_settings.topic).ordered = true;
    let mut changes = create_empty_change_set();
    let now = changes.now;
    for parsed in contents.into_iter().flat_map(|content| parse_content(content, &settings, now)) {
        match parsed {
            ParsedDelivery::Report { events, .. } => {
                changes.apply_report_events(&events, Some(&pair_settings), &QueueDepthDetector);
            }
            ParsedDelivery::Ticket { messages, .. } => {
                changes.record_discovered_messages(&messages, &pair_settings);
            }
        }
    }
    let entries = changes.iter_changed_entries().map(|(id, entry)| (id.clone(), entry.clone()));
    let snapshot = HeldEntrySnapshot { entries: entries.collect(), swept_to: Some(now), now };
    changes.release_held_entries(&snapshot.plan_releases(&pair_settings).releases);
    changes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn extreme_values_keep_the_counts_consistent_and_the_entries_storable(
        contents in vec(prop_oneof![generate_report(), generate_ticket()], 1..10),
    ) {
        let changes = apply_contents(contents);
        let counts = changes.pair_state.counts;
        let entry_count = changes.iter_changed_entries().count() as u64;
        prop_assert_eq!(counts.confirmed + counts.pending + counts.parked + counts.closed, entry_count);
        for (_, entry) in changes.iter_changed_entries() {
            let json = serde_json::to_string(&entry.history)?;
            prop_assert!(entry.history.last_error.len() <= ERROR_BYTES);
            prop_assert!(!json.contains("\\u0000"));
            prop_assert_eq!(&serde_json::from_str::<DeliveryHistory>(&json)?, &entry.history);
        }
        let json = serde_json::to_string(&changes.pair_state)?;
        prop_assert_eq!(serde_json::from_str::<PairState>(&json)?, changes.pair_state);
    }
}

fn parse_ticket(ticket: Ticket) -> Result<ParsedDelivery, ParseError> {
    let ticket = Ticket { topic: "t".into(), ids: vec!["1".into()], ..ticket };
    parse_content(CallbackContent::Ticket(ticket), &create_default_settings(), create_timestamp(0))
}

#[test]
fn ticket_older_than_history_addresses_no_pair() {
    let cutoff_millis = encode_time(create_timestamp(0) - create_pair_settings().topic.history);
    for (sent_at, expected_count) in [(cutoff_millis, 0), (cutoff_millis + 1, 1)] {
        let parsed = parse_ticket(Ticket { sent_at, ..Ticket::default() });
        assert_matches!(parsed, Ok(ParsedDelivery::Ticket { pairs, .. }) if pairs.len() == expected_count);
    }
}

#[test]
fn unconfigured_consumer_is_an_error_only_in_a_half_message_ticket() {
    let ticket = Ticket { consumers: vec!["c".into(), "new".into()], ..Ticket::default() };
    assert_matches!(
        parse_ticket(ticket.clone()),
        Ok(ParsedDelivery::Ticket { pairs, .. }) if pairs.len() == 1
    );
    assert_matches!(
        parse_ticket(Ticket { prepared_at: 1, ..ticket }),
        Err(ParseError::UnknownHalfMessageConsumer { consumer, .. }) if consumer == "new"
    );
}
