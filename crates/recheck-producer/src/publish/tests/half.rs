//! Preparing, committing, rolling back and checking back half messages.

use std::assert_matches;

use recheck_sql::{MessageSender, SendError};
use serde_json::json;

use super::*;
use crate::{ProducerHandle, publish::HalfMessagePreparer};

fn start_preparer(fixture: &mut PublishFixture) -> ProducerHandle {
    let topic = fixture.dispatcher.topic.name.clone();
    let (preparer, receiver) =
        HalfMessagePreparer::new(&fixture.context, fixture.dispatcher.clone());
    fixture
        .tasks
        .spawn(Phase::Publish, |shutdown| preparer.clone().run_until_shutdown(receiver, shutdown));
    ProducerHandle {
        dispatchers: [(topic.clone(), fixture.dispatcher.clone())].into(),
        preparers: [(topic, preparer)].into(),
        clock: fixture.context.clock,
    }
}

#[tokio::test(start_paused = true)]
async fn ticket_is_stored_before_the_commit_and_shared_by_concurrent_prepares() {
    let mut fixture = PublishFixture::start(json!({"half": true})).await;
    let handle = start_preparer(&mut fixture);
    let prepared_at = fixture.context.clock.now().timestamp_micros();
    let (first, second) = tokio::join!(
        biased;
        handle.prepare_message("orders", "a"),
        handle.prepare_message("orders", "b"),
    );
    let [ticket] = fixture.receive_due_tickets().await.try_into().unwrap();
    assert_eq!(ticket.ids, ["a", "b"]);
    assert_eq!(ticket.prepared_at, prepared_at);
    assert_eq!(ticket.sent_at, 0);
    assert!(fixture.receive_ids("billing").await.is_empty());

    fixture.commit_messages(&["a"]);
    first.unwrap().commit();
    second.unwrap().rollback().await;
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
    let expected = Ticket { ids: vec!["b".to_owned()], rolled_back: true, ..ticket };
    assert_eq!(fixture.receive_due_tickets().await, [expected]);
}

#[tokio::test(start_paused = true)]
async fn prepare_fails_without_a_confirmed_ticket() {
    let mut fixture = PublishFixture::start(json!({"half": true})).await;
    let handle = start_preparer(&mut fixture);
    fixture.transport.set_available(false);
    assert_matches!(handle.prepare_message("orders", "a").await.err(), Some(SendError::Prepare(_)));

    fixture.transport.set_available(true);
    fixture.tasks.into_running(SHUTDOWN_TIMEOUT).shutdown().await.unwrap();
    assert_matches!(handle.prepare_message("orders", "a").await.err(), Some(SendError::Prepare(_)));
}

#[tokio::test(start_paused = true)]
async fn redelivery_publishes_only_half_messages_that_committed() {
    let fixture = PublishFixture::start(json!({"half": true})).await;
    let prepared_at = fixture.context.clock.now();
    fixture.commit_messages(&["a"]);
    fixture.store.lock_state().rolled_back_ids.push(parse_id("b"));
    let mut requests = build_requests(&["a", "b", "c"]);
    requests.iter_mut().for_each(|request| request.prepared_at = Some(prepared_at));
    sleep_seconds(30).await;

    assert_eq!(
        fixture.redeliver_messages(requests).await,
        [Outcome::Sent, Outcome::RolledBack, Outcome::NotKnownYet]
    );
    assert_eq!(fixture.receive_ids("billing").await, ["a"]);
    assert_eq!(fixture.store.lock_state().check_back_times, [prepared_at; 3]);
}

#[tokio::test(start_paused = true)]
async fn unsupported_send_method_names_the_supported_one() {
    let mut fixture = PublishFixture::start(json!({"half": true})).await;
    let handle = start_preparer(&mut fixture);
    let get_error_text = |topic| handle.create_row_receipt(topic, "a").unwrap_err().to_string();
    assert!(get_error_text("orders").contains("use `prepare`"));
    assert!(get_error_text("payments").contains("no such topic"));
}
