//! Scheduled replay, pruning and traffic sampling.

use std::time::Duration;

use recheck_core::Reason;

use super::{
    consumer::ConsumerResponse::{Confirm, Fail},
    system::{TestConfig, TestSystem, sleep_seconds},
};

const SHORT_HISTORY: &str = "recheck_after = '1s'\nsweep_every = '500ms'\nhistory = '1m'";

#[tokio::test(start_paused = true)]
async fn parked_message_is_replayed_after_replay_after() {
    let config = TestConfig { pair: "replay_after = '2s'", ..TestConfig::default() };
    let system = TestSystem::start(config).await;
    let consumer =
        system.start_consumer(|attempt| if attempt < 3 { Fail { reason: "" } } else { Confirm });
    system.send_messages([1]).await;
    let counts = system.wait_for_counts(|counts| counts.confirmed == 1).await;
    assert_eq!((counts.pending, counts.parked), (0, 0));
    assert_eq!(consumer.list_attempts(), [1, 2, 3]);
    let intervals = consumer.list_intervals();
    let expected_range = Duration::from_secs(2)..Duration::from_secs(3);
    assert!(intervals.iter().all(|interval| expected_range.contains(interval)), "{intervals:?}");
}

#[tokio::test(start_paused = true)]
async fn message_that_crashed_its_consumer_is_not_replayed_automatically() {
    let config = TestConfig { pair: "replay_after = '2s'", ..TestConfig::default() };
    let system = TestSystem::start(config).await;
    let consumer = system.start_consumer(|_| Fail { reason: "crashed" });
    system.send_messages([1]).await;
    sleep_seconds(30).await;
    assert_eq!(system.load_entry("1").await.unwrap().reason, Some(Reason::Crashed));
    assert_eq!(consumer.list_attempts(), [1]);
}

#[tokio::test(start_paused = true)]
async fn confirmed_entry_is_pruned_after_history_and_stays_counted() {
    let system =
        TestSystem::start(TestConfig { topic: SHORT_HISTORY, ..TestConfig::default() }).await;
    let _consumer = system.start_consumer(|_| Confirm);
    system.send_messages([1]).await;
    sleep_seconds(59).await;
    assert!(system.load_entry("1").await.is_some());
    sleep_seconds(20).await;
    assert_eq!(system.load_entry("1").await, None);
    let counts = system.load_pair_status().await.counts;
    assert_eq!((counts.confirmed, counts.redelivered), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn entry_is_not_pruned_before_the_sweep_has_passed_it() {
    let system =
        TestSystem::start(TestConfig { topic: SHORT_HISTORY, ..TestConfig::default() }).await;
    let consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(1).await;
    system.producer.set_available(false);
    system.send_messages([1]).await;
    sleep_seconds(180).await;
    assert!(system.load_entry("1").await.is_some());

    system.producer.set_available(true);
    sleep_seconds(60).await;
    assert_eq!(system.load_entry("1").await, None);
    assert_eq!(consumer.list_attempts(), [1]);
}

#[tokio::test(start_paused = true)]
async fn traffic_points_sum_to_the_confirmed_count() {
    let system = TestSystem::start(TestConfig::default()).await;
    let _consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(2).await;
    system.send_messages(1..=20).await;
    sleep_seconds(3).await;
    // The sampling interval is 1 s, so each throughput is also a count.
    let points = system.traffic.compute_points(|_| true);
    let confirmed_count: f64 = points.iter().map(|point| point.throughput).sum();
    assert_eq!(confirmed_count.round(), 20.0, "{points:?}");
    assert_eq!(system.traffic.compute_points(|_| false), []);
}
