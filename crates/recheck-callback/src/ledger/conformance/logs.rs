//! Tests of the alert state, the action log and the dead letters.

use futures_util::future::join_all;

use super::fixture::LedgerFixture;
use crate::{
    model::{ActionKind, ActionLogQuery},
    state::AlertState,
};

super::test_each_backend!(
    concurrent_alert_updates_are_serialized_and_survive_reopening,
    calls_of_one_bulk_action_share_a_log_entry,
    pauses_are_logged_separately_and_paged_newest_first,
    dead_letter_keeps_its_body,
    dead_letters_are_listed_newest_first_and_numbers_are_not_reused,
);

async fn concurrent_alert_updates_are_serialized_and_survive_reopening(fixture: LedgerFixture) {
    assert_eq!(fixture.ledger.load_alert_state().await.unwrap().state, AlertState::default());
    let updates = (0..4).map(|_| {
        fixture.ledger.update_alert_state(|alert_state, now| {
            alert_state.webhook_error.get_or_insert_default().push('x');
            now
        })
    });
    let update_times = join_all(updates).await;

    let snapshot = fixture.reopen_ledger().await.ledger.load_alert_state().await.unwrap();
    assert_eq!(snapshot.state.webhook_error.as_deref(), Some("xxxx"));
    assert!(update_times.into_iter().all(|time| time.unwrap() <= snapshot.now));
}

async fn calls_of_one_bulk_action_share_a_log_entry(fixture: LedgerFixture) {
    let ledger = &fixture.ledger;
    let number = ledger.begin_action("alice", ActionKind::Replay, "t/c").await.unwrap();
    ledger.record_action_changes(number, 1000).await.unwrap();
    assert_eq!(ledger.begin_action("alice", ActionKind::Replay, "t/c").await.unwrap(), number);
    ledger.record_action_changes(number, 7).await.unwrap();

    for (caller, kind, target) in [
        ("bob", ActionKind::Replay, "t/c"),
        ("alice", ActionKind::Discard, "t/c"),
        ("alice", ActionKind::Replay, "t/d"),
    ] {
        assert!(ledger.begin_action(caller, kind, target).await.unwrap() > number);
    }
    let actions = ledger.list_actions(ActionLogQuery::default()).await.unwrap();
    assert_eq!(actions.iter().map(|action| action.changed).collect::<Vec<_>>(), [0, 0, 0, 1007]);
    assert_eq!(actions[3].by, "alice");
    assert_eq!(actions[3].action, ActionKind::Replay);
    assert_eq!(actions[3].target, "t/c");
}

async fn pauses_are_logged_separately_and_paged_newest_first(fixture: LedgerFixture) {
    let mut numbers = Vec::new();
    for kind in [ActionKind::Pause, ActionKind::Resume].repeat(2) {
        numbers.push(fixture.ledger.begin_action("alice", kind, "t/c").await.unwrap());
    }
    let query = ActionLogQuery { before: Some(numbers[3]), limit: Some(2) };
    let page = fixture.ledger.list_actions(query).await.unwrap();
    let page_numbers: Vec<_> = page.iter().map(|action| action.number).collect();
    assert_eq!(page_numbers, [numbers[2], numbers[1]]);
}

async fn dead_letter_keeps_its_body(fixture: LedgerFixture) {
    let ledger = &fixture.ledger;
    ledger.insert_dead_letter("queue\0", "error\0", b"\0\xff").await.unwrap();
    let letter = ledger.list_dead_letters(9).await.unwrap().remove(0);
    assert_eq!(letter.queue, "queue\u{fffd}");
    assert_eq!(letter.error, "error\u{fffd}");
    assert_eq!(letter.bytes, 2);
    assert_eq!(ledger.load_dead_letter_body(letter.number).await.unwrap(), Some(vec![0, 255]));

    assert!(ledger.delete_dead_letter(letter.number).await.unwrap());
    assert!(!ledger.delete_dead_letter(letter.number).await.unwrap());
    assert_eq!(ledger.load_dead_letter_body(letter.number).await.unwrap(), None);
    assert_eq!(ledger.count_dead_letters().await.unwrap(), 0);
}

async fn dead_letters_are_listed_newest_first_and_numbers_are_not_reused(fixture: LedgerFixture) {
    let ledger = &fixture.ledger;
    for error in ["first", "second", "third"] {
        ledger.insert_dead_letter("queue", error, b"").await.unwrap();
    }
    let letters = ledger.list_dead_letters(2).await.unwrap();
    assert_eq!(letters.iter().map(|letter| &letter.error).collect::<Vec<_>>(), ["third", "second"]);
    assert_eq!(ledger.count_dead_letters().await.unwrap(), 3);

    ledger.delete_dead_letter(letters[0].number).await.unwrap();
    ledger.insert_dead_letter("queue", "fourth", b"").await.unwrap();
    assert!(ledger.list_dead_letters(1).await.unwrap()[0].number > letters[0].number);
}
