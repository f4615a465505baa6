//! Handler failures, crashes and outages.

use std::{
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use recheck_transport::QueueStats;

use super::fixture::{TestHandler, WorkerFixture};
use crate::{Failure, inbox::InboxStore};

#[tokio::test(start_paused = true)]
async fn failed_batch_is_bisected_and_only_the_failing_message_is_reported() {
    let mut fixture = WorkerFixture::new("", "batch_size = 8").await;
    let handler = TestHandler::new_batch(|ids| async move {
        if ids.iter().any(|id| id == "6") { Err(Failure::retry("no stock")) } else { Ok(()) }
    });
    fixture.publish_ids(1..=8).await;
    let worker = fixture.start_worker(&handler);
    fixture.wait_for_confirmations(7).await;
    assert_eq!(fixture.wait_for_failure().await.id, "6");
    let calls = Vec::from_iter(handler.list_calls().iter().map(|ids| ids.concat()));
    assert_eq!(calls, ["12345678", "1234", "5678", "56", "5", "6", "78"]);
    fixture.assert_all_acknowledged(worker).await;
}

#[tokio::test(start_paused = true)]
async fn handler_timeout_is_a_retryable_failure() {
    let mut fixture = WorkerFixture::new("", "timeout = '30s'").await;
    let _worker = fixture.start_worker(&TestHandler::new(|_| pending()));
    fixture.publish_ids([1]).await;
    fixture.advance_time(Duration::from_secs(29)).await;
    assert_eq!(fixture.reports.failures, []);
    let failure = fixture.wait_for_failure().await;
    assert_eq!(failure.error, "the handler did not finish in 30s");
    assert!(!failure.permanent);
}

#[tokio::test(start_paused = true)]
async fn handler_panic_is_a_retryable_failure() {
    let mut fixture = WorkerFixture::new("", "").await;
    let _worker =
        fixture.start_worker(&TestHandler::new(|id| async move { panic!("bad id {id}") }));
    fixture.publish_ids([1]).await;
    let failure = fixture.wait_for_failure().await;
    assert_eq!(failure.error, "the handler panicked: bad id 1");
    assert!(!failure.permanent);
    assert_eq!(fixture.store.count_rows(), 0);
}

#[tokio::test(start_paused = true)]
async fn unavailable_dependency_pauses_the_pair_and_reports_no_failure() {
    let mut fixture = WorkerFixture::new("", "").await;
    let is_available = Arc::new(AtomicBool::new(false));
    let is_available_for_handler = is_available.clone();
    let handler = TestHandler::new(move |_| {
        let is_available = is_available_for_handler.load(Ordering::Relaxed);
        ready(if is_available { Ok(()) } else { Err(Failure::unavailable("bank outage")) })
    });
    let _worker = fixture.start_worker(&handler);
    fixture.publish_ids(0..100).await;
    fixture.advance_time(Duration::from_mins(5)).await;
    let requeued = QueueStats { ready_count: 100, consumer_count: 0 };
    fixture.wait_until(async |fixture| fixture.get_queue_stats().await == requeued).await;
    let expected_reason = "a dependency of the handler is unavailable: bank outage";
    assert_eq!(fixture.reports.pause_reasons.last().unwrap(), expected_reason);

    is_available.store(true, Ordering::Relaxed);
    fixture.wait_for_confirmations(100).await;
    assert_eq!(fixture.reports.failures, []);
}

#[tokio::test(start_paused = true)]
async fn messages_with_their_own_unavailable_dependency_block_no_others() {
    let mut fixture = WorkerFixture::new("", "").await;
    let handler = TestHandler::new(|id| async move {
        if id.len() == 1 { Err(Failure::unavailable("tenant outage")) } else { Ok(()) }
    });
    let _worker = fixture.start_worker(&handler);
    fixture.publish_ids(1..=309).await;
    fixture.wait_for_confirmations(300).await;
    assert_eq!(fixture.store.count_rows(), 300);
    assert_eq!(handler.list_handled_ids().iter().filter(|id| id.len() > 1).count(), 300);
    assert_eq!(fixture.reports.failures, []);
}

#[tokio::test(start_paused = true)]
async fn inbox_outage_during_a_handler_counts_as_neither_failure_nor_crash() {
    let mut fixture = WorkerFixture::new("", "").await;
    let store = fixture.store.clone();
    let handler = TestHandler::new(move |_| {
        store.set_available(false);
        ready(Err(Failure::retry("connection reset")))
    });
    let _worker = fixture.start_worker(&handler);
    fixture.publish_ids([1]).await;
    for call_count in 1..=6 {
        fixture.store.set_available(true);
        fixture.advance_time(Duration::from_secs(30)).await;
        assert_eq!(handler.list_calls().len(), call_count);
        assert_eq!(
            fixture.get_queue_stats().await,
            QueueStats { ready_count: 1, consumer_count: 0 }
        );
    }
    assert_eq!(fixture.reports.failures, []);
    let pause_reason = fixture.reports.pause_reasons.last().unwrap();
    assert!(
        pause_reason.starts_with("failed to check that the inbox is writable"),
        "{pause_reason}"
    );
}

#[tokio::test(start_paused = true)]
async fn message_is_parked_after_four_crashes() {
    let mut fixture = WorkerFixture::new("", "").await;
    let handler = TestHandler::new(|_| pending());
    fixture.publish_ids([1]).await;
    for crash_count in 1..=4 {
        let _crashing_worker = fixture.start_worker(&handler);
        fixture.wait_until(async |_| handler.list_calls().len() == crash_count).await;
    }
    let worker = fixture.start_worker(&handler);
    assert_eq!(fixture.wait_for_failure().await.reason, "crashed");
    assert_eq!(handler.list_calls().len(), 4);
    assert_eq!(fixture.store.get_crash_count("1").await.unwrap(), 0);
    fixture.assert_all_acknowledged(worker).await;
}

#[tokio::test(start_paused = true)]
async fn worker_resubscribes_after_a_broker_outage() {
    let fixture = WorkerFixture::new("", "").await;
    let handler = TestHandler::new_succeeding();
    let worker = fixture.start_worker(&handler);
    for is_available in [true, false, true] {
        fixture.transport.set_available(is_available);
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
    fixture.publish_ids([1]).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(handler.list_handled_ids(), ["1"]);
    fixture.assert_all_acknowledged(worker).await;
}
