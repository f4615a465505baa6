//! Retries, loss detection and recovery from outages.

use std::time::Duration;

use recheck_core::Reason;
use recheck_transport::PauseFlags;
use tokio::time::Instant;

use super::{
    consumer::ConsumerResponse::{Confirm, Drop, Fail, Retry},
    system::{TestConfig, TestSystem, sleep_seconds, wait_until},
};
use crate::{
    ledger::{EntrySelection, Ledger},
    model::PairCondition,
};

/// Asserts that each interval is its expected delay, plus at most 20% of jitter and the time until
/// the next poll.
#[track_caller]
fn assert_retry_intervals(intervals: &[Duration], expected_seconds: &[u64]) {
    assert_eq!(intervals.len(), expected_seconds.len(), "{intervals:?}");
    for (interval, &seconds) in intervals.iter().zip(expected_seconds) {
        let min_interval = Duration::from_secs(seconds);
        let max_interval = min_interval.mul_f64(1.2) + Duration::from_millis(300);
        assert!((min_interval..=max_interval).contains(interval), "{intervals:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_delay_doubles_up_to_max_backoff_until_max_attempts() {
    let pair = "backoff = '2s'\nmax_backoff = '10s'\nmax_attempts = 6";
    let system = TestSystem::start(TestConfig { pair, ..TestConfig::default() }).await;
    let consumer = system.start_consumer(|_| Retry { after_millis: 0 });
    system.send_messages([1]).await;
    system.wait_for_counts(|counts| counts.parked == 1).await;

    let entry = system.load_entry("1").await.unwrap();
    assert_eq!(entry.reason, Some(Reason::Exhausted));
    assert_eq!(entry.history.attempt_count, 6);
    assert_eq!(entry.history.last_error, "out of stock");
    assert_eq!(consumer.list_attempts(), [1, 2, 3, 4, 5, 6]);
    assert_retry_intervals(&consumer.list_intervals(), &[2, 4, 8, 10, 10]);
}

#[tokio::test(start_paused = true)]
async fn schedule_determines_the_retry_delays_and_the_attempt_count() {
    let pair = "schedule = ['3s', '1m', '10s']";
    let system = TestSystem::start(TestConfig { pair, ..TestConfig::default() }).await;
    let consumer = system.start_consumer(|_| Retry { after_millis: 0 });
    system.send_messages([1]).await;
    system.wait_for_counts(|counts| counts.parked == 1).await;
    assert_retry_intervals(&consumer.list_intervals(), &[3, 60, 10]);
}

#[tokio::test(start_paused = true)]
async fn retry_after_of_the_consumer_extends_the_backoff() {
    let system = TestSystem::start(TestConfig::default()).await;
    let consumer =
        system.start_consumer(
            |attempt| if attempt == 1 { Retry { after_millis: 40_000 } } else { Confirm },
        );
    system.send_messages([1]).await;
    system.wait_for_counts(|counts| counts.confirmed == 1).await;
    assert_retry_intervals(&consumer.list_intervals(), &[40]);
}

#[tokio::test(start_paused = true)]
async fn unconfirmed_redeliveries_are_parked() {
    let topic = "recheck_after = '300ms'\nsweep_every = '500ms'";
    let pair = "max_attempts = 3\nunanswered_after = '1s'";
    let system = TestSystem::start(TestConfig { topic, pair, ..TestConfig::default() }).await;
    let _consumer = system.start_consumer(|_| Drop);
    system.send_messages([1]).await;
    let counts = system.wait_for_counts(|counts| counts.parked == 1).await;
    assert_eq!(system.load_entry("1").await.unwrap().reason, Some(Reason::Unanswered));
    assert_eq!(counts.redelivered, 3);
}

#[tokio::test(start_paused = true)]
async fn unconfirmed_message_is_not_parked_before_unanswered_after() {
    let pair = "max_attempts = 2\nunanswered_after = '1m'\nbackoff = '1s'\nmax_backoff = '4s'";
    let system = TestSystem::start(TestConfig { pair, ..TestConfig::default() }).await;
    let _consumer = system.start_consumer(|_| Drop);
    let started_at = Instant::now();
    system.send_messages([1]).await;
    let counts = system.wait_for_counts(|counts| counts.parked == 1).await;
    assert!((60..70).contains(&started_at.elapsed().as_secs()), "{:?}", started_at.elapsed());
    assert!(counts.redelivered > 2, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn sweep_discovers_a_message_that_was_never_published() {
    let system = TestSystem::start(TestConfig::default()).await;
    let consumer = system.start_consumer(|_| Confirm);
    system.producer.commit_message("1");
    let counts = system.wait_for_counts(|counts| counts.confirmed == 1).await;
    assert_eq!(counts.redelivered, 1);
    assert_eq!(consumer.list_attempts(), [1]);
}

#[tokio::test(start_paused = true)]
async fn ticket_reveals_a_loss_long_before_the_next_sweep() {
    let topic = "recheck_after = '1s'\nsweep_every = '5m'";
    let system = TestSystem::start(TestConfig { topic, ..TestConfig::default() }).await;
    sleep_seconds(1).await;
    system.send_messages([1]).await;
    assert_eq!(system.transport.purge_pair_queue(&system.pair), 1);
    let _consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(3).await;
    assert_eq!(system.load_pair_status().await.counts.confirmed, 1);
}

#[tokio::test(start_paused = true)]
async fn status_reports_the_depth_and_the_age_of_a_backlog() {
    let system = TestSystem::start(TestConfig::default()).await;
    system.send_messages(1..=30).await;
    sleep_seconds(2).await;
    system.send_messages(31..=35).await;
    system.wait_for_counts(|counts| counts.pending == 35).await;
    let status = system.load_pair_status().await;
    assert_eq!(status.depth, Some(35));
    assert_eq!(status.condition, PairCondition::NoConsumer);
    assert!(status.oldest_pending_seconds >= Some(2.0), "{status:?}");

    // However long the backlog waits, it is not classified as lost.
    sleep_seconds(60).await;
    let consumer = system.start_consumer(|_| Confirm);
    let counts = system.wait_for_counts(|counts| counts.confirmed == 35).await;
    assert_eq!((counts.pending, counts.redelivered), (0, 0));
    assert_eq!(consumer.list_attempts().len(), 35);
    let status = system.load_pair_status().await;
    assert_eq!(status.depth, Some(0));
    assert_eq!(status.oldest_pending_seconds, None);
}

#[tokio::test(start_paused = true)]
async fn producer_outage_is_a_finding_and_uses_no_attempts() {
    let config = TestConfig { pair: "max_attempts = 2", ..TestConfig::default() };
    let system = TestSystem::start(config).await;
    let consumer = system
        .start_consumer(|attempt| if attempt == 1 { Retry { after_millis: 0 } } else { Confirm });
    system.send_messages([1]).await;
    system.producer.set_available(false);
    sleep_seconds(120).await;
    let status = system.load_pair_status().await;
    assert!(status.producer_error.unwrap().contains("connection refused"));
    assert_eq!((status.counts.pending, status.counts.parked), (1, 0));

    system.producer.set_available(true);
    system.wait_for_counts(|counts| counts.confirmed == 1).await;
    assert_eq!(consumer.list_attempts(), [1, 2]);
    assert_eq!(system.load_pair_status().await.producer_error, None);
}

#[tokio::test(start_paused = true)]
async fn reports_sent_during_a_ledger_outage_are_recorded_after_it() {
    let system = TestSystem::start(TestConfig::default()).await;
    let _consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(1).await;
    system.ledger.set_unavailable(true);
    system.send_messages(1..=10).await;
    sleep_seconds(30).await;
    system.ledger.set_unavailable(false);
    let counts = system.wait_for_counts(|counts| counts.confirmed == 10).await;
    assert_eq!(counts.redelivered, 0);
}

#[tokio::test(start_paused = true)]
async fn pause_flag_is_restored_after_the_broker_loses_its_data() {
    let system = TestSystem::start(TestConfig::default()).await;
    let ledger: &dyn Ledger = &*system.ledger;
    let pair = &system.pair;
    ledger
        .update_pair(pair, EntrySelection::None, |changes| changes.set_paused(true))
        .await
        .unwrap();
    let is_flag_set = async || system.transport.is_paused(pair).await.unwrap();
    wait_until("the pause flag", is_flag_set).await;
    system.transport.wipe_data();
    wait_until("the restored pause flag", is_flag_set).await;
}

#[tokio::test(start_paused = true)]
async fn settlement_lists_a_parked_message_as_an_exception() {
    let system = TestSystem::start(TestConfig::default()).await;
    let _consumer = system.start_consumer(|_| Fail { reason: "" });
    system.send_messages([7]).await;
    sleep_seconds(2).await;
    let settlement = system.producer.get_last_settlement().unwrap();
    assert_eq!(settlement.cursor, "1");
    assert_eq!(settlement.exception_ids, ["7"]);
}
