//! First deliveries, tickets and redeliveries.

use std::assert_matches;

use chrono::DateTime;
use serde_json::json;

use super::*;
use crate::publish::PublishError;

#[tokio::test(start_paused = true)]
async fn only_committed_messages_are_published_and_ticketed() {
    let fixture = PublishFixture::start(json!({"outbox": true, "recheck_after": "30s"})).await;
    let start_time = fixture.context.clock.now();
    fixture.commit_messages(&["a", "b"]);
    fixture.dispatcher.enqueue_requests(build_requests(&["a", "uncommitted", "b", "a"]));
    sleep_seconds(29).await;
    assert_eq!(fixture.receive_ids("billing").await, ["a", "b"]);
    assert_eq!(fixture.receive_ids("shipping").await, ["a", "b"]);
    assert_eq!(fixture.receive_due_tickets().await, []);

    sleep_seconds(2).await;
    let expected = Ticket {
        topic: "orders".to_owned(),
        ids: vec!["a".to_owned(), "b".to_owned()],
        consumers: vec!["billing".to_owned(), "shipping".to_owned()],
        sent_at: start_time.timestamp_millis(),
        ..Ticket::default()
    };
    assert_eq!(fixture.receive_due_tickets().await, [expected]);
}

#[tokio::test(start_paused = true)]
async fn ids_published_within_the_ticket_interval_share_a_ticket() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    for id in ["a", "b", "c"] {
        fixture.commit_and_enqueue(&[id]);
        sleep(Duration::from_millis(100)).await;
    }
    sleep_seconds(32).await;
    let tickets = fixture.receive_due_tickets().await;
    let ids: Vec<_> = tickets.into_iter().map(|ticket| ticket.ids).collect();
    assert_eq!(ids, [vec!["a"], vec!["b", "c"]]);
}

#[tokio::test(start_paused = true)]
async fn topic_with_publishing_disabled_sends_only_tickets() {
    let fixture = PublishFixture::start(json!({"outbox": true, "publish": false})).await;
    fixture.commit_and_enqueue(&["a"]);
    sleep_seconds(31).await;
    assert!(fixture.receive_ids("billing").await.is_empty());
    assert_eq!(fixture.receive_due_tickets().await[0].ids, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn queued_message_is_not_redelivered_and_is_published_once_after_an_outage() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.transport.set_available(false);
    fixture.commit_and_enqueue(&["a"]);
    sleep_seconds(60).await;
    assert_eq!(fixture.redeliver_messages(build_requests(&["a"])).await, []);

    fixture.transport.set_available(true);
    sleep_seconds(5).await;
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_flushes_queued_messages_and_their_tickets() {
    let mut fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.commit_and_enqueue(&["a"]);
    std::mem::take(&mut fixture.tasks).into_running(SHUTDOWN_TIMEOUT).shutdown().await.unwrap();
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
    assert_eq!(fixture.transport.purge_delayed_tickets(), 1);
}

#[tokio::test(start_paused = true)]
async fn redelivery_reaches_one_consumer_and_reports_each_outcome() {
    let fixture = PublishFixture::start(json!({"outbox": true, "dedup_window": "1h"})).await;
    let now = fixture.context.clock.now();
    let [valid, mut expired, mut invalid, mut too_old] =
        ["1", "2", "3", "4"].map(|id| fixture.build_message(id));
    expired.expires = Some(now);
    invalid.publish_error = Some("invalid row".to_owned());
    too_old.created = now - Duration::from_mins(61);
    fixture.store.lock_state().messages = vec![valid.clone(), expired, invalid, too_old];
    let mut requests = build_requests(&["1", "2", "3", "4", "5"]);
    requests[0].attempt = 3;

    assert_eq!(
        fixture.redeliver_messages(requests).await,
        [
            Outcome::Sent,
            Outcome::Expired,
            Outcome::Unpublishable,
            Outcome::TooOld,
            Outcome::Missing
        ]
    );
    assert_eq!(
        fixture.receive_messages("billing").await,
        [ReceivedMessage { envelope: valid, attempt: 3 }]
    );
    assert!(fixture.receive_ids("shipping").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn redelivery_to_a_missing_queue_is_refused() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.commit_messages(&["a"]);
    fixture.transport.wipe_data();
    assert_eq!(fixture.redeliver_messages(build_requests(&["a"])).await, [Outcome::Refused]);
}

#[tokio::test(start_paused = true)]
async fn topic_expiry_is_applied_relative_to_the_creation_time() {
    let fixture = PublishFixture::start(json!({"outbox": true, "expire_after": "1m"})).await;
    let expiry_time = fixture.context.clock.now() + Duration::from_mins(1);
    fixture.commit_messages(&["a"]);
    sleep_seconds(59).await;
    assert_eq!(fixture.redeliver_messages(build_requests(&["a"])).await, [Outcome::Sent]);
    assert_eq!(fixture.receive_messages("billing").await[0].envelope.expires, Some(expiry_time));
    sleep_seconds(1).await;
    assert_eq!(fixture.redeliver_messages(build_requests(&["a"])).await, [Outcome::Expired]);
}

#[tokio::test(start_paused = true)]
async fn ordered_topic_publishes_placeholders_that_keep_their_predecessor() {
    let fixture = PublishFixture::start(json!({"outbox": true, "ordered": true})).await;
    let ids = ["expired", "invalid", "discarded", "unlinked"];
    let mut messages = ids.map(|id| fixture.build_message(id));
    messages.iter_mut().for_each(|message| message.predecessor_id = Some(parse_id("previous")));
    messages[0].expires = Some(fixture.context.clock.now());
    messages[1].publish_error = Some("invalid row".to_owned());
    fixture.store.lock_state().messages = messages.into();
    let mut requests = build_requests(&ids);
    requests[2].is_discarded = true;
    requests[3].ignore_predecessor = true;
    assert_eq!(fixture.redeliver_messages(requests).await, [Outcome::Sent; 4]);

    let received: [_; 4] = fixture.receive_messages("billing").await.try_into().unwrap();
    let [expired, invalid, discarded, unlinked] = received.map(|message| message.envelope);
    for placeholder in [&expired, &invalid, &discarded] {
        assert!(placeholder.body.is_empty());
        assert_eq!(placeholder.predecessor_id, Some(parse_id("previous")));
    }
    assert_eq!(expired.expires, Some(DateTime::UNIX_EPOCH));
    assert_eq!(invalid.publish_error.as_deref(), Some("invalid row"));
    assert!(discarded.discarded);
    assert_eq!(unlinked.predecessor_id, None);
    assert_eq!(unlinked.body, "body of unlinked");
}

#[tokio::test(start_paused = true)]
async fn deferred_messages_are_loaded_in_smaller_batches_and_keep_their_order() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.store.lock_state().max_load_count = Some(1);
    let ids = ["a", "b", "c", "d", "e"];
    fixture.commit_and_enqueue(&ids);
    assert_eq!(fixture.receive_ids("billing").await, ids);
    assert_eq!(fixture.store.lock_state().load_sizes, [5, 2, 2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn source_that_defers_every_message_is_an_error() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.store.lock_state().max_load_count = Some(0);
    fixture.commit_messages(&["a", "b"]);
    let result = fixture.dispatcher.publish_messages(build_requests(&["a", "b"])).await;
    assert_matches!(result, Err(PublishError::AllDeferred { id_count: 2 }));
}

#[tokio::test(start_paused = true)]
async fn slow_redelivery_returns_partial_results_after_its_time_limit() {
    let fixture = PublishFixture::start(json!({"outbox": true})).await;
    fixture.store.lock_state().max_load_count = Some(1);
    fixture.store.lock_state().load_latency = Duration::from_secs(2);
    let ids = ["a", "b", "c", "d"];
    fixture.commit_messages(&ids);
    assert_eq!(fixture.redeliver_messages(build_requests(&ids)).await, [Outcome::Sent; 2]);
    assert_eq!(fixture.receive_ids("billing").await, ["a", "b"]);
}
