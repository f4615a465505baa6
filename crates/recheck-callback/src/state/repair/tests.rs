//! Repair decisions that the simulation reaches rarely or never.

use std::{assert_matches, collections::BTreeMap, time::Duration};

use recheck_core::{MessageId, Reason};
use recheck_proto::Outcome;
use recheck_transport::{
    QueueStats,
    drain::{DrainAction, QueueDepthDetector, QueueSample},
};

use super::*;
use crate::state::{
    EntryState, FailureReport, PairChangeSet, PairState, PairSummary, ReportEvent,
    fixtures::{
        create_empty_change_set, create_pair_settings, create_producer_error, create_timestamp,
    },
};

const REPLICA_ID: &str = "replica-1";

fn create_id() -> MessageId {
    "42".parse().unwrap()
}

fn create_failure(attempt: u32) -> ReportEvent {
    let failure =
        FailureReport { attempt: Some(attempt), error: "rejected".into(), ..Default::default() };
    ReportEvent::Failed(create_id(), failure)
}

fn create_request(attempt: u32) -> RedeliveryRequest {
    RedeliveryRequest {
        id: create_id(),
        attempt,
        ignore_predecessor: false,
        is_discarded: false,
        rechecked_at: None,
        prepared_at_micros: 0,
    }
}

fn apply_events(changes: &mut PairChangeSet, events: &[ReportEvent]) {
    changes.apply_report_events(events, Some(&create_pair_settings()), &QueueDepthDetector);
}

fn create_change_set(events: &[ReportEvent]) -> PairChangeSet {
    let mut changes = create_empty_change_set();
    apply_events(&mut changes, events);
    changes
}

fn apply_result(changes: &mut PairChangeSet, attempt: u32, outcome: Outcome) {
    let result =
        RedeliveryResult { request: create_request(attempt), outcome, detail: String::new() };
    changes.apply_redelivery_results(REPLICA_ID, &[result], &create_pair_settings());
}

/// Starts a pass for a pair that has one overdue entry in `state`, and returns the next action.
fn start_pass(
    machine: &mut RepairMachine,
    pair_state: PairState,
    state: EntryState,
) -> RepairAction {
    assert_matches!(machine.handle_event(RepairEvent::PassStarted), RepairAction::LoadSummary);
    let earliest_due_times = BTreeMap::from([(state, create_timestamp(1))]);
    let summary = PairSummary { pair_state, now: create_timestamp(2), earliest_due_times };
    machine.handle_event(RepairEvent::SummaryLoaded(Some(Box::new(summary))))
}

#[test]
fn redelivery_result_after_the_confirmation_keeps_the_entry_confirmed() {
    for outcome in [Outcome::Sent, Outcome::Missing, Outcome::Refused] {
        let mut changes =
            create_change_set(&[create_failure(1), ReportEvent::Confirmed(create_id())]);
        apply_result(&mut changes, 2, outcome);
        assert_eq!(changes.get_state(&create_id()), Some(EntryState::Confirmed));
    }
}

#[test]
fn redelivery_result_after_the_next_failure_keeps_the_backoff() {
    let mut changes = create_change_set(&[create_failure(1), create_failure(2)]);
    let due_time = changes.get_entry(&create_id()).unwrap().state_time;
    apply_result(&mut changes, 2, Outcome::Sent);
    let entry = changes.get_entry(&create_id()).unwrap();
    assert_eq!(entry.state, EntryState::Retrying);
    assert_eq!(entry.state_time, due_time);
}

#[test]
fn late_confirmation_overrides_parked_and_closed() {
    let mut changes = create_change_set(&[create_failure(10)]);
    assert_eq!(changes.pair_state.counts.parked, 1);
    changes.close_entries(Reason::Discarded);
    changes.apply_report_event(&ReportEvent::Confirmed(create_id()), None);
    let counts = changes.pair_state.counts;
    assert_eq!((counts.confirmed, counts.parked, counts.closed), (1, 0, 0));
}

#[test]
fn replay_grants_new_attempts_that_a_stale_report_does_not_use() {
    let mut changes = create_change_set(&[create_failure(10)]);
    changes.replay_entries();
    apply_events(&mut changes, &[create_failure(10)]);
    assert_eq!(
        changes.lease_due_entries(REPLICA_ID, &create_pair_settings()),
        [create_request(11)]
    );
    apply_events(&mut changes, &[create_failure(19)]);
    assert_eq!(changes.get_state(&create_id()), Some(EntryState::Retrying));
    apply_events(&mut changes, &[create_failure(20)]);
    assert_eq!(changes.get_state(&create_id()), Some(EntryState::Parked));
}

#[test]
fn replica_without_the_pair_settings_defers_parking_to_the_repair_pass() {
    let mut changes = create_empty_change_set();
    changes.apply_report_event(&create_failure(10), None);
    assert_eq!(changes.get_state(&create_id()), Some(EntryState::Retrying));
    assert_eq!(changes.lease_due_entries(REPLICA_ID, &create_pair_settings()), []);
    assert_eq!(changes.get_state(&create_id()), Some(EntryState::Parked));
}

#[test]
fn redelivery_lease_excludes_other_replicas_until_it_expires() {
    let settings = create_pair_settings();
    let mut changes = create_change_set(&[create_failure(1)]);
    assert_eq!(changes.lease_due_entries(REPLICA_ID, &settings).len(), 1);
    assert_eq!(changes.lease_due_entries("replica-2", &settings).len(), 0);
    changes.now += Duration::from_secs(13);
    assert_eq!(changes.lease_due_entries("replica-2", &settings).len(), 1);
}

#[test]
fn retry_delay_doubles_with_jitter_up_to_max_backoff() {
    let policy = create_pair_settings().retry;
    for (failure_count, seconds) in [(1, 5.0), (2, 10.0), (5, 80.0), (9, 900.0), (u32::MAX, 900.0)]
    {
        let delay = compute_retry_delay(&policy, &create_id(), failure_count).as_secs_f64();
        assert!((seconds..seconds * 1.2).contains(&delay), "failure {failure_count}: {delay} s");
    }
}

#[test]
fn batched_report_events_drive_drain_detection_like_single_events() {
    let settings = create_pair_settings();
    let create_sampled_change_set = || {
        let mut changes = create_empty_change_set();
        let sample = QueueSample {
            stats: QueueStats { ready_count: 10, consumer_count: 1 },
            round_number: 0,
            sampled_after: changes.now,
            earliest_due: changes.now,
        };
        let action = changes.apply_queue_sample(sample, &settings, &QueueDepthDetector);
        assert_eq!(action, Some(DrainAction::SendMarker(2)));
        changes
    };
    let counted_events =
        [ReportEvent::DrainMarker(2), create_failure(1), ReportEvent::Confirmed(create_id())];
    let mut single = create_sampled_change_set();
    for event in &counted_events {
        apply_events(&mut single, std::slice::from_ref(event));
    }

    // Neither a delivery that is settled before the start marker nor a heartbeat counts.
    let mut all_events = vec![ReportEvent::Confirmed(create_id())];
    all_events.extend(counted_events);
    all_events.push(ReportEvent::InFlight(create_id()));
    let mut batched = create_sampled_change_set();
    apply_events(&mut batched, &all_events);
    assert_eq!(batched.pair_state.drain, single.pair_state.drain);
    let expected_remaining = 10 + u64::from(settings.prefetch) - 2;
    let progress = &batched.pair_state.drain.round_progress;
    assert_eq!(progress["phase"]["counting"]["left"], expected_remaining);
}

#[test]
fn pass_of_a_paused_pair_only_sets_the_pause_flag() {
    let machine = &mut RepairMachine::new(&create_pair_settings());
    let pair_state = PairState { is_paused: true, ..PairState::default() };
    let action = start_pass(machine, pair_state, EntryState::Retrying);
    assert_matches!(action, RepairAction::SetPauseFlag { is_paused: true });
    let action = machine.handle_event(RepairEvent::PauseFlagUpdated);
    assert_matches!(action, RepairAction::EndPass(Ok(delay)) if !delay.is_zero());
}

#[test]
fn queue_without_consumers_has_its_pause_flag_cleared() {
    let machine = &mut RepairMachine::new(&create_pair_settings());
    let action = start_pass(machine, PairState::default(), EntryState::Unanswered);
    assert_matches!(action, RepairAction::SampleQueue);
    let action = machine.handle_event(RepairEvent::QueueSampled(QueueStats::default()));
    assert_matches!(action, RepairAction::SetPauseFlag { is_paused: false });
    let action = machine.handle_event(RepairEvent::PauseFlagUpdated);
    assert_matches!(action, RepairAction::ApplySample(_));
}

#[test]
fn producer_error_is_recorded_before_it_ends_the_pass() {
    let machine = &mut RepairMachine::new(&create_pair_settings());
    let action = start_pass(machine, PairState::default(), EntryState::Retrying);
    assert_matches!(action, RepairAction::LeaseDueEntries);
    let action = machine.handle_event(RepairEvent::EntriesLeased(vec![create_request(2)]));
    assert_matches!(action, RepairAction::RequestRedelivery(_));
    let action = machine.handle_event(RepairEvent::ProducerResponded(Err(create_producer_error())));
    assert_matches!(action, RepairAction::RecordResults { error: Some(_), .. });
    let action = machine.handle_event(RepairEvent::ResultsRecorded);
    assert_matches!(action, RepairAction::EndPass(Err(_)));
}
