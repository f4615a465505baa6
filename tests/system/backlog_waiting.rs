//! The longest of the `waiting` tests. Tests start in name order, so it has its own module: at the
//! end of the suite it would run alone.

use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

#[tokio::test]
async fn backlog_of_a_stopped_consumer_is_not_treated_as_loss() {
    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing = { max_attempts = 2, unanswered_after = '1s' }");
    let _services = system.start_without_consumer().await;
    system.insert_orders(100_000).await;
    system.wait_for_count(BILLING, Counter::Pending, 100_000).await;
    // Twenty times `recheck_after`.
    sleep_seconds(20.0).await;
    let status = system.get_status(BILLING).await;
    assert_eq!(status.condition, PairCondition::NoConsumer);
    assert_eq!(status.depth, Some(100_000));
    assert!(status.oldest_pending_seconds >= Some(20.0), "{status:?}");
    let expected_stats = QueueStats { message_count: 100_000, consumer_count: 0 };
    assert_eq!(system.get_queue_stats(WORK_QUEUE).await, Some(expected_stats));

    let _consumers = tokio::join!(system.start_service(CONSUMER), system.start_service(CONSUMER));
    system.assert_processed_once(BILLING, 100_000).await;
    let status = system.get_status(BILLING).await;
    println!("redelivered: {}", status.redelivered);
    assert!(status.redelivered < 1000, "{status:?}");
    assert_eq!(status.parked, 0);
    let is_drained =
        |status: &PairStatus| status.depth == Some(0) && status.oldest_pending_seconds.is_none();
    system.wait_for_status(BILLING, "an empty backlog", is_drained).await;
}
