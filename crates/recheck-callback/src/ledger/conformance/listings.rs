//! Tests of the operations that read pairs and entries.

use std::time::Duration;

use recheck_core::{Reason, limits::VERSIONS};

use super::fixture::{LedgerFixture, create_failures, create_id, create_ids, create_second_pair};
use crate::{
    ledger::EntrySelection,
    model::MessageFilter,
    state::{EntryState, FindingSource, PairChangeSet, ReportEvent, fixtures::create_timestamp},
};

super::test_each_backend!(
    settlement_lists_the_pending_and_parked_ids,
    only_pairs_with_work_are_active,
    held_chains_include_their_predecessors,
    snapshot_has_only_the_requested_entries,
    version_ids_match_the_whole_key,
    time_bounds_of_a_filter_are_inclusive,
    parked_messages_are_filtered_and_paged,
    parked_page_spans_pairs_and_causes_are_ordered_by_count,
);

async fn settlement_lists_the_pending_and_parked_ids(fixture: LedgerFixture) {
    fixture.confirm_messages(&create_ids(0..2)).await;
    fixture.fail_messages(&create_ids(2..3), Some(Reason::Permanent)).await;
    fixture.fail_messages(&create_ids(3..4), None).await;
    fixture.discover_messages(&create_ids(0..5)).await;
    fixture.hold_message(5, 4, 0).await;
    fixture.fail_messages(&create_ids(6..7), Some(Reason::Shed)).await;
    let load_settlement = async || fixture.ledger.load_settlement(&fixture.pair).await.unwrap();
    assert_eq!(load_settlement().await, None, "the pair has no cursor");

    let set_first_cursor = |cursor| {
        fixture.update_pair(EntrySelection::None, move |change_set| {
            change_set.advance_sweep_cursor(None, cursor, None)
        })
    };
    assert!(set_first_cursor("current").await);
    assert!(!set_first_cursor("stale").await);
    let mut settlement = load_settlement().await.unwrap();
    settlement.exception_ids.sort();
    assert_eq!(settlement.cursor, "current");
    assert_eq!(settlement.exception_ids, ["2", "3", "4", "5"]);

    fixture.update_pair(EntrySelection::None, PairChangeSet::retire_pair).await;
    assert_eq!(load_settlement().await, None, "the pair is retired");
}

async fn only_pairs_with_work_are_active(fixture: LedgerFixture) {
    let list_active_pairs = async || fixture.ledger.list_active_pairs().await.unwrap();
    let confirmation = ReportEvent::Confirmed(create_id(0));
    fixture.apply_events(&create_second_pair(), None, &[confirmation]).await;
    fixture.discover_messages(&create_ids(0..1)).await;
    assert_eq!(list_active_pairs().await, [fixture.pair.clone()].into());

    fixture.confirm_messages(&create_ids(0..1)).await;
    assert!(list_active_pairs().await.is_empty());
}

async fn held_chains_include_their_predecessors(fixture: LedgerFixture) {
    let LedgerFixture { ledger, pair, .. } = &fixture;
    fixture.fail_messages(&create_ids(0..2), Some(Reason::Permanent)).await;
    assert!(ledger.load_held_chains(pair).await.unwrap().is_none());
    assert_eq!(ledger.load_oldest_pending_time(pair).await.unwrap(), None);

    fixture.hold_message(2, 1, 20).await;
    fixture.hold_message(3, 2, 10).await;
    fixture.hold_message(4, 99, 30).await;
    let snapshot = ledger.load_held_chains(pair).await.unwrap().unwrap();
    assert_eq!(snapshot.entries.into_keys().collect::<Vec<_>>(), create_ids(1..5));
    assert_eq!(ledger.load_oldest_pending_time(pair).await.unwrap(), Some(create_timestamp(10)));

    fixture.confirm_messages(&create_ids(2..5)).await;
    let add_order_finding = |change_set: &mut PairChangeSet| {
        change_set.pair_state.findings.set(FindingSource::Order, vec!["blocked".to_owned()]);
    };
    fixture.update_pair(EntrySelection::None, add_order_finding).await;
    assert!(ledger.load_held_chains(pair).await.unwrap().unwrap().entries.is_empty());
}

async fn snapshot_has_only_the_requested_entries(fixture: LedgerFixture) {
    fixture.confirm_messages(&create_ids(0..3)).await;
    let ids = [&create_id(1), &create_id(99)];
    let snapshot = fixture.ledger.load_snapshot(&fixture.pair, &ids).await.unwrap();

    assert_eq!(snapshot.pair_state.counts.confirmed, 3);
    assert!(snapshot.entries[ids[0]].state_time <= snapshot.now);
    assert_eq!(snapshot.entries.into_keys().collect::<Vec<_>>(), [create_id(1)]);
}

async fn version_ids_match_the_whole_key(fixture: LedgerFixture) {
    let list_version_ids =
        async |key| fixture.ledger.list_version_ids(&fixture.pair, key).await.unwrap();
    let ids = ["1", "1:1", "1:10", "1:9", "1:2:3", "10:1", "1;1"].map(create_id);
    fixture.confirm_messages(&ids).await;
    assert_eq!(list_version_ids("1").await, ["1:9", "1:10", "1:1"].map(create_id));
    assert_eq!(list_version_ids("1:2").await, [create_id("1:2:3")]);

    let ids: Vec<_> = (0..=VERSIONS).map(|version| create_id(format!("2:{version}"))).collect();
    fixture.confirm_messages(&ids).await;
    assert_eq!(list_version_ids("2").await.len(), VERSIONS);
}

async fn time_bounds_of_a_filter_are_inclusive(fixture: LedgerFixture) {
    for seconds in 0..5 {
        let confirmation = ReportEvent::Confirmed(create_id(seconds));
        fixture.apply_events(&fixture.pair, Some(create_timestamp(seconds)), &[confirmation]).await;
    }
    let filter = MessageFilter {
        since: Some(create_timestamp(1)),
        until: Some(create_timestamp(3)),
        limit: Some(2),
        ..MessageFilter::default()
    };
    let count_entries =
        async |state| fixture.ledger.count_entries(&fixture.pair, state, &filter).await.unwrap();
    assert_eq!(count_entries(EntryState::Confirmed).await, 3);
    assert_eq!(count_entries(EntryState::Closed).await, 0);

    let selection = EntrySelection::InState(EntryState::Confirmed, &filter);
    let is_loaded = fixture.update_pair(selection, |change_set| {
        [0, 1, 2, 3].map(|id| change_set.get_entry(&create_id(id)).is_some())
    });
    assert_eq!(is_loaded.await, [false, true, true, false]);
}

async fn parked_messages_are_filtered_and_paged(fixture: LedgerFixture) {
    fixture.fail_messages(&create_ids(0..7), Some(Reason::Permanent)).await;
    fixture.fail_messages(&create_ids(7..9), Some(Reason::Crashed)).await;
    let list_parked = async |filter| fixture.ledger.list_parked_messages(&filter).await.unwrap();
    let match_all = MessageFilter::default;

    let page = list_parked(MessageFilter { skip: Some(6), limit: Some(2), ..match_all() }).await;
    let page_ids: Vec<_> = page.messages.into_iter().map(|message| message.id).collect();
    assert_eq!(page.total, 9);
    assert_eq!(page.causes.len(), 2);
    assert_eq!(page_ids, create_ids(6..8));

    let cause = Some(page.causes[0].cause);
    for (filter, expected_total) in [
        (MessageFilter { reason: Some(Reason::Crashed), ..match_all() }, 2),
        (MessageFilter { id: Some(create_id(3)), ..match_all() }, 1),
        (MessageFilter { since: Some(page.as_of + Duration::from_secs(1)), ..match_all() }, 0),
        (MessageFilter { cause, ..match_all() }, 7),
        (MessageFilter { cause, id: Some(create_id(8)), ..match_all() }, 0),
        (MessageFilter::for_pair(&create_second_pair()), 0),
    ] {
        assert_eq!(list_parked(filter.clone()).await.total, expected_total, "{filter:?}");
    }
}

async fn parked_page_spans_pairs_and_causes_are_ordered_by_count(fixture: LedgerFixture) {
    let second_pair = create_second_pair();
    for (pair, numbers, error) in [
        (&second_pair, 0..2, "disk is full"),
        (&fixture.pair, 0..1, "invalid currency"),
        (&fixture.pair, 1..2, "unknown order 1"),
        (&fixture.pair, 2..3, "unknown order 2"),
    ] {
        let failures = create_failures(&create_ids(numbers), Some(Reason::Permanent), error);
        fixture.apply_events(pair, None, &failures).await;
    }
    let filter = MessageFilter { skip: Some(2), limit: Some(2), ..MessageFilter::default() };
    let listing = fixture.ledger.list_parked_messages(&filter).await.unwrap();

    assert_eq!(listing.total, 5);
    let messages: Vec<_> =
        listing.messages.iter().map(|message| (&message.pair, message.id.as_str())).collect();
    assert_eq!(messages, [(&fixture.pair, "2"), (&second_pair, "0")]);
    let causes: Vec<_> =
        listing.causes.iter().map(|group| (group.count, group.example.as_str())).collect();
    assert_eq!(causes, [(2, "unknown order 1"), (1, "invalid currency"), (2, "disk is full")]);
}
