//! Deduplication, acknowledgements, heartbeats, pausing and shutdown.

use std::{sync::Arc, time::Duration};

use recheck_testkit::Engine;
use recheck_transport::{CallbackQueue, PauseFlags, QueueStats};
use tokio::{sync::Semaphore, time::sleep};

use super::fixture::{TestHandler, WorkerFixture};
use crate::{
    inbox::tests::InboxFixture,
    test_support::{CREATION_TIME, create_message},
};

/// Creates a handler that takes `duration` for the message `slow_id`, and no time for the others.
fn create_slow_handler(slow_id: &'static str, duration: Duration) -> TestHandler {
    TestHandler::new(move |id| async move {
        sleep(if id == slow_id { duration } else { Duration::ZERO }).await;
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn duplicates_are_confirmed_without_calling_the_handler() {
    let mut fixture = WorkerFixture::new("", "").await;
    let handler = TestHandler::new_succeeding();
    let worker = fixture.start_worker(&handler);
    fixture.publish_ids(0..500).await;
    fixture.publish_ids(0..100).await;
    fixture.wait_for_confirmations(600).await;
    assert_eq!(fixture.reports.duplicate_count, 100);
    assert_eq!(handler.list_calls().len(), 500);
    fixture.assert_all_acknowledged(worker).await;
}

#[tokio::test(start_paused = true)]
async fn slow_message_delays_the_acknowledgement_of_its_delivery_but_no_confirmation() {
    let mut fixture = WorkerFixture::new("", "").await;
    fixture.transport.set_max_messages_per_delivery(10);
    fixture.publish_ids(0..30).await;
    let worker = fixture.start_worker(&create_slow_handler("15", Duration::from_secs(20)));
    fixture.advance_time(Duration::from_secs(5)).await;
    assert_eq!(fixture.reports.confirmed_ids.len(), 29);
    drop(worker);
    fixture.wait_until(async |fixture| fixture.get_queue_stats().await.consumer_count == 0).await;
    assert_eq!(fixture.get_queue_stats().await.ready_count, 1);

    let handler = TestHandler::new_succeeding();
    let worker = fixture.start_worker(&handler);
    fixture.wait_for_confirmations(39).await;
    assert_eq!(handler.list_handled_ids(), ["15"]);
    fixture.assert_all_acknowledged(worker).await;
}

#[tokio::test(start_paused = true)]
async fn heartbeats_list_running_and_queued_messages() {
    let mut fixture = WorkerFixture::new("recheck_after = '4s'", "concurrency = 1").await;
    fixture.publish_ids(1..=3).await;
    let _worker = fixture.start_worker(&create_slow_handler("2", Duration::from_millis(5500)));
    fixture.advance_time(Duration::from_secs(20)).await;
    assert_eq!(fixture.reports.heartbeats, [["2", "3"]; 5]);
}

#[tokio::test(start_paused = true)]
async fn pause_flag_stops_consumption_until_it_is_cleared() {
    let mut fixture = WorkerFixture::new("", "").await;
    let _worker = fixture.start_worker(&TestHandler::new_succeeding());
    fixture.publish_ids([1]).await;
    fixture.wait_for_confirmations(1).await;

    fixture.transport.set_paused(&fixture.settings.pair, true).await.unwrap();
    fixture.advance_time(2 * fixture.settings.get_heartbeat_interval()).await;
    fixture.publish_ids([2]).await;
    fixture.advance_time(Duration::from_mins(10)).await;
    assert_eq!(fixture.get_queue_stats().await, QueueStats { ready_count: 1, consumer_count: 0 });
    assert!(fixture.reports.pause_reasons.is_empty());

    fixture.transport.set_paused(&fixture.settings.pair, false).await.unwrap();
    fixture.wait_for_confirmations(2).await;
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_running_handlers_and_requeues_the_rest() {
    let mut fixture = WorkerFixture::new("", "concurrency = 1").await;
    fixture.publish_ids(1..=3).await;
    let worker = fixture.start_worker(&create_slow_handler("1", Duration::from_secs(5)));
    fixture.advance_time(Duration::from_secs(1)).await;
    worker.shutdown().await.unwrap();
    fixture.advance_time(Duration::ZERO).await;
    assert_eq!(fixture.reports.confirmed_ids, ["1"]);
    assert_eq!(fixture.get_queue_stats().await, QueueStats { ready_count: 2, consumer_count: 0 });
}

#[tokio::test(start_paused = true)]
async fn malformed_delivery_is_dead_lettered() {
    let mut fixture = WorkerFixture::new("", "").await;
    fixture.transport.inject_malformed_delivery(&fixture.settings.pair, "malformed".into());
    fixture.publish_ids([1]).await;
    let worker = fixture.start_worker(&TestHandler::new_succeeding());
    fixture.wait_for_confirmations(1).await;
    assert_eq!(fixture.transport.purge_callback_queue(CallbackQueue::DeadLetters), 1);
    fixture.assert_all_acknowledged(worker).await;
}

#[tokio::test(start_paused = true)]
async fn duplicate_of_an_expired_message_is_not_confirmed() {
    let mut fixture = WorkerFixture::new("", "").await;
    let handler = TestHandler::new_succeeding();
    let _worker = fixture.start_worker(&handler);
    let mut message = create_message("1", None);
    message.envelope.expires = Some(CREATION_TIME);
    fixture.publish_messages([message]).await;
    assert_eq!(fixture.wait_for_failure().await.reason, "expired");

    fixture.reports.failures.clear();
    fixture.publish_ids([1]).await;
    assert_eq!(fixture.wait_for_failure().await.reason, "expired");
    assert!(fixture.reports.confirmed_ids.is_empty());
    assert!(handler.list_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn inbox_is_pruned_after_the_dedup_window_and_a_later_copy_is_parked() {
    let mut fixture = WorkerFixture::new("dedup_window = '1m'", "").await;
    let handler = TestHandler::new_succeeding();
    let _worker = fixture.start_worker(&handler);
    fixture.publish_ids([1]).await;
    fixture.advance_time(Duration::from_secs(110)).await;
    assert_eq!(fixture.store.count_rows(), 1);
    fixture.wait_until(async |fixture| fixture.store.count_rows() == 0).await;

    fixture.publish_ids([1]).await;
    assert_eq!(fixture.wait_for_failure().await.reason, "too_old");
    assert_eq!(handler.list_handled_ids(), ["1"]);
}

/// The lock timeouts are the servers' own, so this test uses real time and all engines at once.
#[tokio::test]
async fn concurrent_duplicates_are_neither_run_nor_reported() {
    futures_util::future::join_all(Engine::ALL.map(check_concurrent_duplicates)).await;
}

async fn check_concurrent_duplicates(engine: Engine) {
    let store = InboxFixture::with_engine(engine).await.store;
    let mut fixture = WorkerFixture::new("recheck_after = '400ms'", "timeout = '2m'").await;
    let permits = Arc::new(Semaphore::new(0));
    let handler_permits = permits.clone();
    let handler = TestHandler::new(move |_| {
        let permits = handler_permits.clone();
        async move { Ok(permits.acquire().await.map(drop)?) }
    });
    for id in [1, 1, 1, 1, 2, 2] {
        fixture.publish_ids([id]).await;
    }
    let worker = fixture.start_worker_with_store(&handler, store);
    fixture
        .wait_until(async |fixture| {
            fixture.reports.heartbeats.last().is_some_and(|ids| *ids == ["1", "2"])
        })
        .await;
    assert!(fixture.reports.confirmed_ids.is_empty(), "{engine:?}");

    permits.add_permits(2);
    fixture.wait_for_confirmations(2).await;
    fixture.assert_all_acknowledged(worker).await;
    fixture.advance_time(Duration::ZERO).await;
    fixture.reports.confirmed_ids.sort();
    assert_eq!(fixture.reports.confirmed_ids, ["1", "2"], "{engine:?}");
    assert_eq!(fixture.reports.duplicate_count, 0, "{engine:?}");
    assert_eq!(fixture.reports.failures, [], "{engine:?}");
    assert_eq!(handler.list_calls().len(), 2, "{engine:?}");
}
