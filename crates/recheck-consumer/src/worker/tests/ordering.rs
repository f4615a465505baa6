//! Key order and the reorder buffer.

use std::{future::pending, ops::RangeInclusive, time::Duration};

use recheck_transport::ReceivedMessage;

use super::fixture::{TestHandler, WorkerFixture};
use crate::{Failure, inbox::InboxStore, test_support::create_message};

const ORDERED: &str = "ordered = true";

/// Creates the messages `{key}:{version}`. Version 1 has no predecessor.
fn create_versions(key: u32, versions: RangeInclusive<u32>) -> Vec<ReceivedMessage> {
    let create_version = |version| {
        let predecessor_id = (version > 1).then(|| format!("{key}:{}", version - 1));
        create_message(&format!("{key}:{version}"), predecessor_id.as_deref())
    };
    versions.map(create_version).collect()
}

#[tokio::test(start_paused = true)]
async fn successors_of_a_missing_message_are_held_and_then_processed_in_order() {
    let batch_handler = TestHandler::new_batch(|_| async { Ok(()) });
    for handler in [TestHandler::new_succeeding(), batch_handler] {
        let mut fixture = WorkerFixture::new(ORDERED, "").await;
        let worker = fixture.start_worker(&handler);
        fixture.publish_messages(create_versions(1, 2..=50)).await;
        fixture.wait_until(async |fixture| fixture.reports.held_ids.len() == 49).await;
        assert!(handler.list_calls().is_empty());

        fixture.publish_messages(create_versions(1, 1..=1)).await;
        fixture.wait_for_confirmations(50).await;
        let expected_ids = Vec::from_iter((1..=50).map(|version| format!("1:{version}")));
        assert_eq!(handler.list_handled_ids(), expected_ids);
        assert_eq!(fixture.store.count_held_messages(), 0);
        fixture.assert_all_acknowledged(worker).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_session_processes_successors_that_another_replica_left_held() {
    let mut fixture = WorkerFixture::new(ORDERED, "").await;
    let handler = TestHandler::new_succeeding();
    let worker = fixture.start_worker(&handler);
    fixture.publish_messages(create_versions(1, 2..=3)).await;
    fixture.wait_until(async |fixture| fixture.reports.held_ids.len() == 2).await;
    fixture.assert_all_acknowledged(worker).await;

    fixture.store.claim_ids(&["1:1"]).await.unwrap().unwrap().commit().await.unwrap();
    let _worker = fixture.start_worker(&handler);
    fixture.wait_for_confirmations(2).await;
    assert_eq!(handler.list_handled_ids(), ["1:2", "1:3"]);
}

#[tokio::test(start_paused = true)]
async fn failed_message_leaves_the_reorder_buffer_and_blocks_its_successors() {
    let mut fixture = WorkerFixture::new(ORDERED, "").await;
    let handler = TestHandler::new(|id| async move {
        if id == "1:2" { Err(Failure::retry("no stock")) } else { Ok(()) }
    });
    let _worker = fixture.start_worker(&handler);
    fixture.publish_messages(create_versions(1, 2..=3)).await;
    fixture.wait_until(async |fixture| fixture.reports.held_ids.len() == 2).await;
    fixture.publish_messages(create_versions(1, 1..=1)).await;
    assert_eq!(fixture.wait_for_failure().await.id, "1:2");
    fixture.advance_time(Duration::from_mins(1)).await;
    assert_eq!(handler.list_handled_ids(), ["1:1", "1:2"]);
    assert_eq!(fixture.store.count_held_messages(), 1);
}

/// `handler` must block `1:1`, which has five times as many successors as the prefetch allows.
async fn assert_other_keys_are_processed(handler: TestHandler) {
    let mut fixture = WorkerFixture::new(ORDERED, "prefetch = 20\ntimeout = '5m'").await;
    fixture.publish_messages(create_versions(1, 1..=101)).await;
    fixture.publish_messages((2..=11).flat_map(|key| create_versions(key, 1..=1))).await;
    let _worker = fixture.start_worker(&handler);
    fixture.wait_for_confirmations(10).await;
    let mut handled_ids = handler.list_handled_ids();
    handled_ids.retain(|id| id != "1:1");
    assert_eq!(handled_ids.len(), 10);
    assert!(handled_ids.iter().all(|id| !id.starts_with("1:")), "{handled_ids:?}");
    assert_eq!(fixture.store.count_rows(), 10);
}

#[tokio::test(start_paused = true)]
async fn key_blocked_by_an_unavailable_dependency_does_not_fill_the_prefetch() {
    assert_other_keys_are_processed(TestHandler::new(|id| async move {
        if id == "1:1" { Err(Failure::unavailable("outage")) } else { Ok(()) }
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn key_blocked_by_a_slow_handler_does_not_fill_the_prefetch() {
    assert_other_keys_are_processed(TestHandler::new(|id| async move {
        if id == "1:1" { pending().await } else { Ok(()) }
    }))
    .await;
}
