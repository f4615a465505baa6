//! `recheck show`, which reports the status of one message at each consumer.

use recheck::Failure;
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

/// Asserts the exit code of `recheck show`, and the state that it reports for `billing`.
async fn assert_delivery_state(
    system: &TestSystem,
    topic_and_id: &str,
    exit_code: i32,
    expected: DeliveryState,
) {
    let output = system.run_json_check::<MessageLookup>(&format!("show {topic_and_id}")).await;
    assert_eq!(output.body.consumers["billing"].state, expected, "{topic_and_id}");
    assert_eq!(output.exit_code, exit_code, "{topic_and_id}");
}

async fn list_version_ids(system: &TestSystem, topic_and_key: &str) -> Vec<String> {
    let versions = system.show_message(topic_and_key).await.versions;
    versions.into_iter().map(|version| version.id).collect()
}

#[tokio::test]
async fn timeline_lists_each_step_from_commit_to_confirmation() {
    use TimelineStep::{Committed, Confirmed, Failed, Parked, Rechecked, Redelivered, Replayed};

    let mut system = TestSystem::new().await;
    system.merge_config("topics.orders.to.billing.max_attempts = 3");
    let _services = system.start_without_consumer().await;
    system.insert_orders(1).await;
    system.wait_and_purge_queue(WORK_QUEUE, 1).await;
    let handler = ScriptedHandler::from_fn(|message| match message.attempt() {
        1 | 2 => Err(Failure::retry("no \x1b[31mstock")),
        3 => Err(Failure::retry("no card")),
        _ => Ok(()),
    });
    let _consumer = system.start_consumer(&handler).await;
    system.wait_for_count(BILLING, Counter::Parked, 1).await;
    let status = system.get_delivery_status("orders 1", "billing").await;
    assert_eq!(status.state, DeliveryState::Parked);
    assert_eq!(status.reason, Some(Reason::Exhausted));
    assert_eq!(status.error.as_deref(), Some("no card"));
    system.run_successful_command("parked replay --id 1").await;
    system.assert_processed_once(BILLING, 1).await;
    system.wait_for_count(BILLING, Counter::Redelivered, 4).await;

    let status = system.get_delivery_status("orders 1", "billing").await;
    assert_eq!(status.state, DeliveryState::Confirmed);
    assert_eq!(status.attempts, 3);
    let steps: Vec<_> = status.timeline.iter().map(|event| event.step).collect();
    let expected_steps = [
        &[Committed, Rechecked][..],
        &[Redelivered, Failed].repeat(3),
        &[Parked, Replayed, Redelivered, Confirmed],
    ];
    assert_eq!(steps, expected_steps.concat());
    assert_eq!(
        [3, 5, 7].map(|index| &status.timeline[index].detail),
        ["attempt 1: no \x1b[31mstock", "attempt 2: no \x1b[31mstock", "attempt 3: no card"]
    );
    let text = system.run_successful_command("show orders 1").await;
    assert!(text.contains("billing: confirmed.") && text.contains("stock"), "{text}");
    assert!(!text.contains('\x1b'), "{text}");
    let body = system.run_successful_command("show orders 1 --body").await;
    assert_eq!(body, r#"{"id":1,"sku":"sku-1"}"#);
}

#[tokio::test]
async fn show_distinguishes_never_committed_in_flight_and_pruned_messages() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.merge_config("topics.orders.history = '2s'\ntopics.payments.recheck_after = '1h'");
    system.insert_orders(1).await;
    let [producer, _callback] = system.start_without_consumer().await;
    execute_sql(&system.shop_pool, "BEGIN; INSERT INTO orders (id) VALUES (99); ROLLBACK").await;
    let insert_payments = "INSERT INTO recheck_outbox (topic, id, payload, deliver_at) \
        VALUES ('payments', 'a/b?', '\\xff', NULL), ('payments', 'later', '', now() + '1h')";
    execute_sql(&system.shop_pool, insert_payments).await;
    assert_delivery_state(&system, "orders 99", 1, DeliveryState::NeverCommitted).await;
    assert_delivery_state(&system, "orders not-a-number", 1, DeliveryState::NeverCommitted).await;
    assert_delivery_state(&system, "orders 1", 0, DeliveryState::NotAMessage).await;
    assert_delivery_state(&system, "payments a/b?", 0, DeliveryState::InFlight).await;
    assert_delivery_state(&system, "payments later", 0, DeliveryState::Delayed).await;
    assert_eq!(system.show_body("payments a/b?").await.base64.as_deref(), Some("/w=="));
    system.assert_command_fails("show odrers 1", 2, "the configuration has orders, payments").await;

    let _consumer = system.start_service(CONSUMER).await;
    system.insert_orders(1).await;
    system
        .wait_for_command("show orders 2 --json", "the pruned state", |output| {
            output.parse_json::<MessageLookup>().consumers["billing"].state == DeliveryState::Pruned
        })
        .await;
    let text = system.run_successful_command("show orders 2").await;
    assert!(text.contains("It was confirmed, and its entry has since been pruned"), "{text}");

    system.wait_for_count("payments/billing", Counter::Parked, 1).await;
    drop(producer);
    assert_delivery_state(&system, "payments a/b?", 0, DeliveryState::Parked).await;
    assert_delivery_state(&system, "orders 2", 1, DeliveryState::Unknown).await;
}

#[tokio::test]
async fn lookup_by_key_lists_all_versions() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.merge_config("topics.orders.version = 'revision'");
    let [producer, _consumer, _callback] = system.start_all_services().await;
    system.insert_orders(11).await;
    for sql in [
        "UPDATE orders SET revision = 9 WHERE id = 1",
        "UPDATE orders SET revision = 10 WHERE id = 1",
        "INSERT INTO recheck_outbox (topic, id, key, payload) \
         VALUES ('payments', 'a', 'k', ''), ('payments', 'b', 'k', ''), ('payments', 'c', 'j', '')",
    ] {
        execute_sql(&system.shop_pool, sql).await;
    }
    system.assert_processed_once(BILLING, 13).await;
    assert_eq!(list_version_ids(&system, "orders 1").await, ["1:10", "1:9", "1:1"]);
    assert_eq!(list_version_ids(&system, "payments k").await, ["b", "a"]);
    for id in ["1:9", "1:10"] {
        let lookup = system.show_message(&format!("orders {id}")).await;
        assert_eq!(lookup.id, id);
        assert!(lookup.committed_at.is_some(), "{lookup:?}");
        assert_eq!(lookup.versions, []);
    }

    // Without the producer, the versions come from the ledger.
    drop(producer);
    assert_eq!(list_version_ids(&system, "orders 1").await, ["1:10", "1:9", "1:1"]);
}
