//! The relay, its lease, and the release of delayed messages.

use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use serde_json::json;
use tokio::{task::JoinSet, time::Instant};

use super::{memory_store::DelayedMessage, *};
use crate::{
    Cursor, ProducerMode,
    publish::{DelayReleaser, DelayedTopic, Relay},
};

fn run_relay(
    fixture: &PublishFixture,
    lease_owner: &str,
    shutdown: ShutdownSignal,
) -> impl Future<Output = ()> + use<> {
    let relay = Relay {
        dispatcher: fixture.dispatcher.clone(),
        outbox: fixture.store.clone(),
        checkpoints: fixture.store.clone(),
        lease_owner: lease_owner.to_owned(),
        topic_count: 1,
    };
    relay.run_until_shutdown(RetrySupervisor::new("relaying", "orders"), shutdown)
}

fn spawn_relay(fixture: &PublishFixture, lease_owner: &str) -> Tasks {
    let mut tasks = Tasks::default();
    tasks.spawn(Phase::Intake, |shutdown| run_relay(fixture, lease_owner, shutdown));
    tasks
}

fn get_lease_owner(fixture: &PublishFixture) -> Option<String> {
    fixture.store.lock_state().lease.as_ref().map(|lease| lease.owner.clone())
}

#[tokio::test(start_paused = true)]
async fn relay_publishes_each_valid_message_once_and_saves_its_cursor() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    let _relays = ["first", "second"].map(|owner| spawn_relay(&fixture, owner));
    sleep_seconds(60).await;
    fixture.commit_messages(&["a", "invalid", "b"]);
    fixture.store.lock_state().messages[1].publish_error = Some("invalid row".to_owned());
    sleep(Duration::from_millis(51)).await;
    assert_eq!(fixture.transport.get_published_count(&build_pair("billing")), 2);

    sleep_seconds(60).await;
    assert_eq!(fixture.receive_ids("billing").await, ["a", "b"]);
    assert_eq!(fixture.store.lock_state().relay_cursor.as_str(), "3");
}

#[tokio::test(start_paused = true)]
async fn standby_takes_over_when_the_lease_of_a_crashed_replica_expires() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    let mut leader = JoinSet::new();
    leader.spawn(run_relay(&fixture, "leader", ShutdownSignal::default()));
    fixture.commit_messages(&["a"]);
    sleep_seconds(1).await;
    let _standby = spawn_relay(&fixture, "standby");
    sleep_seconds(10).await;

    leader.shutdown().await;
    fixture.commit_messages(&["b"]);
    sleep_seconds(3).await;
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
    sleep_seconds(3).await;
    assert_eq!(fixture.receive_ids("billing").await, ["b"]);
    assert_eq!(get_lease_owner(&fixture).as_deref(), Some("standby"));
}

#[tokio::test(start_paused = true)]
async fn relay_releases_its_lease_at_shutdown() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    let relay = spawn_relay(&fixture, "leader");
    sleep_seconds(1).await;
    assert_eq!(get_lease_owner(&fixture).as_deref(), Some("leader"));
    relay.into_running(SHUTDOWN_TIMEOUT).shutdown().await.unwrap();
    assert_eq!(get_lease_owner(&fixture), None);
}

#[tokio::test(start_paused = true)]
async fn relay_releases_its_lease_during_a_broker_outage_and_then_resumes() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    let _relay = spawn_relay(&fixture, "leader");
    sleep_seconds(1).await;
    fixture.transport.set_available(false);
    fixture.commit_messages(&["a"]);
    sleep_seconds(2).await;
    assert_eq!(get_lease_owner(&fixture), None);

    fixture.transport.set_available(true);
    sleep_seconds(5).await;
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn relay_starts_at_the_later_of_its_cursor_and_the_earliest_checkpoint() {
    for (relay_cursor, expected_ids) in [("1", vec!["c", "d"]), ("3", vec!["d"])] {
        let fixture = PublishFixture::start(json!({"outbox": true})).await;
        fixture.commit_messages(&["a", "b", "c", "d"]);
        fixture.store.lock_state().relay_cursor = Cursor(relay_cursor.to_owned());
        for (consumer, cursor) in [("billing", "4"), ("shipping", "2")] {
            fixture
                .store
                .lock_state()
                .checkpoints
                .insert(consumer.to_owned(), Cursor(cursor.to_owned()));
        }
        let _relay = spawn_relay(&fixture, "leader");
        assert_eq!(fixture.receive_ids("billing").await, expected_ids);
    }
}

#[tokio::test(start_paused = true)]
async fn delayed_message_is_published_once_when_due_in_either_mode() {
    for mode in [ProducerMode::Embedded, ProducerMode::Standalone] {
        let mut fixture = PublishFixture::start(json!({"outbox": true})).await;
        let _relay = (mode == ProducerMode::Standalone).then(|| spawn_relay(&fixture, "leader"));
        let topic =
            DelayedTopic { dispatcher: fixture.dispatcher.clone(), outbox: fixture.store.clone() };
        let topics = [(fixture.dispatcher.topic.name.clone(), topic)].into();
        let releaser = DelayReleaser { topics, catalog: fixture.store.clone(), mode };
        let supervisor = RetrySupervisor::new("releasing", "shop");
        fixture
            .tasks
            .spawn(Phase::Intake, |shutdown| releaser.run_until_shutdown(supervisor, shutdown));
        let due_at = Instant::now() + Duration::from_secs(60);
        let delayed = DelayedMessage { message: fixture.build_message("a"), due_at };
        fixture.store.lock_state().delayed_messages.push(delayed);

        sleep_seconds(59).await;
        assert!(fixture.receive_ids("billing").await.is_empty(), "{mode:?}");
        sleep_seconds(2).await;
        assert_eq!(fixture.receive_ids("billing").await, ["a"], "{mode:?}");
    }
}
