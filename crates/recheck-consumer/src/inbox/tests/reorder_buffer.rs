//! The reorder buffer and pruning, which Redis does not provide.

use std::time::Duration;

use super::InboxFixture;
use crate::inbox::store::{HeldRow, MAX_RELEASED_MESSAGES, ReleasedRow, ReorderBuffer};

const BINARY_BODY: &[u8] = b"\0\xff'\\";

/// The row's `envelope_json` is its id, by which the tests identify loaded rows.
fn create_row<'a>(predecessor_id: &'a str, id: &'a str) -> HeldRow<'a> {
    HeldRow { id, predecessor_id, attempt: 1, envelope_json: id.to_owned(), body: BINARY_BODY }
}

impl InboxFixture {
    fn get_buffer(&self) -> &dyn ReorderBuffer {
        self.store.get_reorder_buffer().unwrap()
    }

    /// Holds every element of `ids` but the first, each as the successor of the previous one.
    async fn hold_chain(&self, ids: &[&str]) {
        let rows: Vec<_> = ids
            .array_windows()
            .map(|[predecessor_id, id]| create_row(predecessor_id, id))
            .collect();
        self.get_buffer().insert_held(&rows).await.unwrap();
    }

    async fn load_successor_ids(&self, predecessor_ids: &[&str], max_depth: u16) -> Vec<String> {
        let rows = self.get_buffer().load_successors(predecessor_ids, max_depth).await.unwrap();
        rows.into_iter().map(|row| row.envelope_json).collect()
    }
}

pub(super) async fn only_committed_ids_count_as_processed(fixture: InboxFixture) {
    fixture.commit_ids(&["1"]).await;
    let _open_claim = fixture.claim_ids(&["2"]).await;
    assert_eq!(fixture.get_buffer().filter_processed_ids(&["1", "2", "3"]).await.unwrap(), ["1"]);
}

pub(super) async fn successors_are_loaded_in_order_of_depth(fixture: InboxFixture) {
    fixture.hold_chain(&["a0", "a1", "a2", "a3"]).await;
    fixture.hold_chain(&["b0", "b1"]).await;
    fixture.hold_chain(&["c0", "c1"]).await;
    let mut ids = fixture.load_successor_ids(&["a0", "b0"], 2).await;
    // The order within one depth is unspecified.
    ids[..2].sort();
    assert_eq!(ids, ["a1", "b1", "a2"]);
    for store in &fixture.other_stores {
        let buffer = store.get_reorder_buffer().unwrap();
        assert_eq!(buffer.load_successors(&["a0"], 2).await.unwrap(), []);
    }
}

pub(super) async fn successor_count_is_limited(fixture: InboxFixture) {
    let ids: Vec<_> = (0..MAX_RELEASED_MESSAGES + 10).map(|index| index.to_string()).collect();
    fixture.hold_chain(&Vec::from_iter(ids.iter().map(String::as_str))).await;
    assert_eq!(fixture.load_successor_ids(&["0"], 1000).await, ids[1..=MAX_RELEASED_MESSAGES]);
}

pub(super) async fn copy_with_the_higher_attempt_is_kept(fixture: InboxFixture) {
    for attempt in [1, 3, 2] {
        let body = [0, 0xff, attempt];
        let envelope_json = format!("attempt {attempt}");
        let row =
            HeldRow { attempt: attempt.into(), envelope_json, body: &body, ..create_row("0", "1") };
        fixture.get_buffer().insert_held(&[row]).await.unwrap();
    }
    let expected =
        ReleasedRow { attempt: 3, envelope_json: "attempt 3".into(), body: vec![0, 0xff, 3] };
    assert_eq!(fixture.get_buffer().load_successors(&["0"], 1).await.unwrap(), [expected]);
}

pub(super) async fn held_messages_are_deleted_by_predecessor(fixture: InboxFixture) {
    fixture.hold_chain(&["0", "1", "2"]).await;
    fixture.get_buffer().delete_held(&["0"]).await.unwrap();
    assert_eq!(fixture.load_successor_ids(&["0", "1"], 1).await, ["2"]);
}

pub(super) async fn processed_predecessors_are_listed(fixture: InboxFixture) {
    fixture.hold_chain(&["a0", "a1", "a2"]).await;
    fixture.hold_chain(&["b0", "b1"]).await;
    fixture.commit_ids(&["a0", "c0"]).await;
    assert_eq!(fixture.get_buffer().list_processed_predecessors().await.unwrap(), ["a0"]);
}

pub(super) async fn pruning_deletes_expired_and_superseded_rows(fixture: InboxFixture) {
    let store = &fixture.store;
    fixture.hold_chain(&["0", "1", "2"]).await;
    fixture.commit_ids(&["1"]).await;
    store.increment_crash_count("2").await.unwrap();

    store.prune_expired(Duration::from_hours(1)).await.unwrap();
    assert_eq!(fixture.load_successor_ids(&["0", "1"], 1).await, ["2"]);
    assert_eq!(fixture.get_buffer().filter_processed_ids(&["1"]).await.unwrap(), ["1"]);
    assert_eq!(store.get_crash_count("2").await.unwrap(), 1);

    assert!(store.prune_expired(Duration::ZERO).await.unwrap() >= 1);
    assert!(fixture.load_successor_ids(&["1"], 1).await.is_empty());
    assert_eq!(store.get_crash_count("2").await.unwrap(), 0);
    assert_eq!(fixture.commit_ids(&["1"]).await, ["1"]);
}
