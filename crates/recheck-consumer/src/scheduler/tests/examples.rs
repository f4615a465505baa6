//! Scenarios for the rules that the simulation does not model.

use std::{
    assert_matches,
    time::{Duration, Instant},
};

use recheck_core::MessageId;
use recheck_transport::{DeliveryId, ReceivedMessage};

use crate::{
    Failure,
    outcome::ProcessingOutcome,
    scheduler::{
        BATCH_LINGER, Batch, BatchKind, BatchScheduler, JobResult, SchedulerAction, SchedulerEvent,
        SchedulerSettings, WorkDelivery, queue::MAX_BATCH_BYTES, successors::MAX_LOOKUP_IDS,
    },
    test_support::create_message,
};

const SETTINGS: SchedulerSettings = SchedulerSettings {
    batch_size: 1,
    concurrency: 1,
    prefetch: 100,
    is_ordered: false,
    heartbeat_interval: Duration::from_secs(1),
};

struct SchedulerFixture {
    scheduler: BatchScheduler,
    now: Instant,
}

impl SchedulerFixture {
    fn new(settings: SchedulerSettings) -> Self {
        Self { scheduler: BatchScheduler::new(settings), now: Instant::now() }
    }

    fn send_event(&mut self, event: SchedulerEvent) -> Vec<SchedulerAction> {
        self.scheduler.handle_event(event, self.now).collect()
    }

    /// Delivers each message separately, with delivery ids from 0.
    fn deliver_messages(
        &mut self,
        messages: impl IntoIterator<Item = ReceivedMessage>,
    ) -> Vec<SchedulerAction> {
        let deliveries = messages.into_iter().zip(0..).map(|(message, id)| WorkDelivery {
            id: DeliveryId(id),
            messages: vec![message],
            is_redelivered: false,
        });
        self.send_event(SchedulerEvent::DeliveriesReceived(deliveries.collect()))
    }

    fn finish_batch(&mut self, batch: &Batch, outcome: ProcessingOutcome) -> Vec<SchedulerAction> {
        let results = vec![JobResult::Finished(outcome); batch.messages.len()];
        self.send_event(SchedulerEvent::BatchFinished { batch_id: batch.id, results })
    }
}

fn find_batch(actions: &[SchedulerAction]) -> &Batch {
    actions
        .iter()
        .find_map(|action| match action {
            SchedulerAction::StartBatch(batch) => Some(batch),
            _ => None,
        })
        .expect("no batch started")
}

fn list_ids(batch: &Batch) -> Vec<&str> {
    batch.messages.iter().map(|message| message.envelope.id.as_str()).collect()
}

#[test]
fn batch_ends_at_the_byte_limit() {
    let mut fixture = SchedulerFixture::new(SchedulerSettings { batch_size: 10, ..SETTINGS });
    let actions = fixture.deliver_messages(["1", "2", "3"].map(|id| {
        let mut message = create_message(id, None);
        message.envelope.body = vec![0; MAX_BATCH_BYTES / 2].into();
        message
    }));
    assert_eq!(list_ids(find_batch(&actions)), ["1", "2"]);
}

#[test]
fn acknowledgements_are_flushed_at_a_quarter_of_the_prefetch() {
    let mut fixture = SchedulerFixture::new(SchedulerSettings { prefetch: 8, ..SETTINGS });
    let actions = fixture.deliver_messages(["1", "2"].map(|id| create_message(id, None)));
    let actions = fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed);
    assert!(!actions.iter().any(|action| matches!(action, SchedulerAction::Acknowledge(_))));
    let actions = fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed);
    assert_matches!(actions.last(), Some(SchedulerAction::Acknowledge(ids)) if ids.len() == 2);
}

#[test]
fn newest_job_runs_after_an_unavailable_result() {
    let mut fixture = SchedulerFixture::new(SETTINGS);
    let actions = fixture.deliver_messages(["1", "2", "3"].map(|id| create_message(id, None)));
    let unavailable = ProcessingOutcome::Failed(Failure::unavailable("outage"));
    let actions = fixture.finish_batch(find_batch(&actions), unavailable);
    assert_eq!(list_ids(find_batch(&actions)), ["3"]);
}

#[test]
fn second_result_for_a_batch_is_ignored() {
    let mut fixture = SchedulerFixture::new(SETTINGS);
    let actions = fixture.deliver_messages([create_message("1", None)]);
    fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed);
    assert!(fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed).is_empty());
}

#[test]
fn delivery_with_no_messages_is_acknowledged() {
    let mut fixture = SchedulerFixture::new(SETTINGS);
    let delivery = WorkDelivery { id: DeliveryId(7), messages: Vec::new(), is_redelivered: false };
    fixture.send_event(SchedulerEvent::DeliveriesReceived(vec![delivery]));
    fixture.now += BATCH_LINGER;
    let actions = fixture.send_event(SchedulerEvent::DeadlineReached);
    assert_matches!(&actions[..], [SchedulerAction::Acknowledge(ids)] if *ids == [DeliveryId(7)]);
}

#[test]
fn successors_left_by_an_earlier_session_run_in_isolation() {
    let mut fixture = SchedulerFixture::new(SchedulerSettings { is_ordered: true, ..SETTINGS });
    let processed_predecessors = vec!["1".parse().unwrap()];
    let actions = fixture.send_event(SchedulerEvent::Started { processed_predecessors });
    assert_matches!(&actions[..], [SchedulerAction::LoadSuccessors(_)]);
    let actions =
        fixture.send_event(SchedulerEvent::SuccessorsLoaded(vec![create_message("2", Some("1"))]));
    assert_eq!(find_batch(&actions).kind, BatchKind::ProcessInIsolation);

    fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed);
    let actions =
        fixture.send_event(SchedulerEvent::SuccessorsLoaded(vec![create_message("3", Some("2"))]));
    assert_eq!(find_batch(&actions).kind, BatchKind::Process);
}

#[test]
fn empty_lookup_delays_the_next_unless_it_was_full() {
    let mut fixture = SchedulerFixture::new(SchedulerSettings { is_ordered: true, ..SETTINGS });
    let ids =
        (0..=MAX_LOOKUP_IDS).map(|index| format!("old-{index}").parse::<MessageId>().unwrap());
    fixture.send_event(SchedulerEvent::Started { processed_predecessors: ids.collect() });
    let actions = fixture.send_event(SchedulerEvent::SuccessorsLoaded(Vec::new()));
    assert_matches!(&actions[..], [SchedulerAction::LoadSuccessors(ids)] if ids.len() == 1);

    fixture.send_event(SchedulerEvent::SuccessorsLoaded(Vec::new()));
    let actions = fixture.deliver_messages([create_message("1", None)]);
    let actions = fixture.finish_batch(find_batch(&actions), ProcessingOutcome::Processed);
    assert_matches!(actions.last(), Some(SchedulerAction::RecordSuccess));
    fixture.now += BATCH_LINGER;
    let actions = fixture.send_event(SchedulerEvent::DeadlineReached);
    assert_matches!(actions.last(), Some(SchedulerAction::LoadSuccessors(_)));
}
