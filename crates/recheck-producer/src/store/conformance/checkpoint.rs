//! The contract of `CheckpointStore`.

use serde_json::json;
use tokio::time::sleep;

use super::*;
use crate::{checkpoint::Checkpoint, test_support::build_pair};

fn build_cursor(text: &str) -> Cursor {
    Cursor(text.to_owned())
}

async fn new_topic_starts_at_the_beginning_and_a_later_consumer_at_the_end(engine: Engine) {
    let fixture = StoreFixture::create(engine, json!({"outbox": true})).await;
    let checkpoints = &fixture.store.checkpoints;
    let consumers = &fixture.topic.consumers;
    assert!(checkpoints.load_checkpoint(&build_pair("billing")).await.is_err());
    for (consumer_count, end_cursor) in [(1, "first"), (2, "second"), (2, "third")] {
        let end_cursor = build_cursor(end_cursor);
        checkpoints
            .register_consumers(&fixture.topic, &consumers[..consumer_count], &end_cursor)
            .await
            .unwrap();
    }
    for (consumer, cursor) in [("billing", ""), ("shipping", "second")] {
        let expected =
            Checkpoint { cursor: build_cursor(cursor), is_settled: false, exceptions: vec![] };
        assert_eq!(checkpoints.load_checkpoint(&build_pair(consumer)).await.unwrap(), expected);
    }
}

async fn save_replaces_and_delete_removes_only_one_pairs_checkpoint(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let checkpoints = &fixture.store.checkpoints;
    let [billing, shipping] = ["billing", "shipping"].map(build_pair);
    checkpoints
        .save_checkpoint(&shipping, &build_cursor("other"), &["a".to_owned()])
        .await
        .unwrap();
    for (cursor, exceptions) in [("it's", ["A", "a"]), ("é", ["A", "b'"])] {
        let exceptions = exceptions.map(str::to_owned).to_vec();
        let expected = Checkpoint { cursor: build_cursor(cursor), is_settled: true, exceptions };
        checkpoints
            .save_checkpoint(&billing, &expected.cursor, &expected.exceptions)
            .await
            .unwrap();
        let mut loaded = checkpoints.load_checkpoint(&billing).await.unwrap();
        loaded.exceptions.sort();
        assert_eq!(loaded, expected);
    }

    checkpoints.delete_checkpoint(&billing).await.unwrap();
    let remaining = checkpoints.list_consumer_cursors(&fixture.topic.name).await.unwrap();
    assert_eq!(remaining.len(), 1);
    assert_eq!(remaining[0].consumer, "shipping");
    assert_eq!(remaining[0].cursor.as_str(), "other");
    assert_eq!(checkpoints.load_checkpoint(&shipping).await.unwrap().exceptions, ["a"]);
    let consumers = &fixture.topic.consumers;
    checkpoints.register_consumers(&fixture.topic, consumers, &Cursor::default()).await.unwrap();
    assert!(checkpoints.load_checkpoint(&billing).await.unwrap().exceptions.is_empty());
}

async fn relay_lease_is_exclusive_until_it_is_released_or_expires(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let checkpoints = &fixture.store.checkpoints;
    let topic = &fixture.topic.name;
    let acquire_lease = async |owner, duration| {
        checkpoints.acquire_relay_lease(topic, owner, duration).await.unwrap()
    };
    let lease_duration = Duration::from_mins(1);
    assert_eq!(checkpoints.load_relay_cursor(topic).await.unwrap(), Cursor::default());
    assert!(acquire_lease("first", lease_duration).await);
    assert!(acquire_lease("first", lease_duration).await);
    checkpoints.release_relay_lease(topic, "second").await.unwrap();
    assert!(!acquire_lease("second", lease_duration).await);
    for owner in ["first", "second"] {
        checkpoints.save_relay_cursor(topic, owner, &build_cursor(owner)).await.unwrap();
    }
    assert_eq!(checkpoints.load_relay_cursor(topic).await.unwrap().as_str(), "first");

    checkpoints.release_relay_lease(topic, "first").await.unwrap();
    assert!(acquire_lease("second", Duration::from_millis(1)).await);
    sleep(CLOCK_SEPARATION).await;
    assert!(acquire_lease("first", Duration::from_hours(1)).await);
    // An expiry that is an hour away is indistinguishable from a clock that stepped back.
    assert!(acquire_lease("second", lease_duration).await);
}

test_on_each_engine!(
    new_topic_starts_at_the_beginning_and_a_later_consumer_at_the_end,
    save_replaces_and_delete_removes_only_one_pairs_checkpoint,
    relay_lease_is_exclusive_until_it_is_released_or_expires,
);
