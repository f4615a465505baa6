//! The sweep's control flow in the cases that the simulation's invariants do not distinguish.

use std::time::Duration;

use super::*;
use crate::state::fixtures::create_producer_error;

/// Returns a machine that has requested the ledger to apply a page after the cursor `a`.
fn start_applying_page(has_more: bool) -> SweepMachine {
    let mut machine = SweepMachine::default();
    machine.handle_event(SweepEvent::PassStarted);
    let claim = SweepClaim::List { cursor: "a".into() };
    let action = machine.handle_event(SweepEvent::ClaimAttempted(claim));
    assert_eq!(action, SweepAction::ListPage { cursor: "a".into() });
    let page = SweepPage { messages: Vec::new(), cursor: "b".into(), has_more, complete_to: None };
    let action = machine.handle_event(SweepEvent::PageReceived(Ok(page.clone())));
    assert_eq!(action, SweepAction::ApplyPage { from_cursor: Some("a".into()), page });
    machine
}

#[test]
fn sync_marker_is_resent_with_exponential_backoff() {
    let mut machine = SweepMachine::default();
    machine.handle_event(SweepEvent::PassStarted);
    for expected_millis in [50, 100, 200, 400, 800, 1600, 2000, 2000] {
        let action = machine.handle_event(SweepEvent::ClaimAttempted(SweepClaim::NeedsSync));
        assert_eq!(action, SweepAction::SendSyncMarker);
        let action = machine.handle_event(SweepEvent::MarkerSent);
        assert_eq!(action, SweepAction::Sleep(Duration::from_millis(expected_millis)));
        assert_eq!(machine.handle_event(SweepEvent::SleepEnded), SweepAction::ClaimSweep);
    }
}

#[test]
fn pass_ends_when_another_replica_has_moved_the_cursor() {
    let mut machine = start_applying_page(true);
    let action = machine.handle_event(SweepEvent::PageApplied { has_advanced: false });
    assert_eq!(action, SweepAction::EndPass(Ok(())));
}

#[test]
fn pair_that_cannot_settle_still_gets_its_source_findings() {
    let mut machine = start_applying_page(false);
    let action = machine.handle_event(SweepEvent::PageApplied { has_advanced: true });
    assert_eq!(action, SweepAction::LoadSettlement);
    assert_eq!(machine.handle_event(SweepEvent::SettlementLoaded(None)), SweepAction::CheckSource);
    let source_findings = vec!["a trigger is disabled".to_owned()];
    let action = machine.handle_event(SweepEvent::FindingsReceived(Ok(source_findings.clone())));
    assert_eq!(action, SweepAction::FinishSweep { source_findings, is_settled: false });
}

#[test]
fn producer_error_is_recorded_before_it_ends_the_pass() {
    let mut machine = start_applying_page(true);
    let action = machine.handle_event(SweepEvent::PageApplied { has_advanced: true });
    assert_eq!(action, SweepAction::ListPage { cursor: "b".into() });
    let error = create_producer_error();
    let action = machine.handle_event(SweepEvent::PageReceived(Err(error.clone())));
    assert_eq!(action, SweepAction::RecordError(error.clone()));
    assert_eq!(machine.handle_event(SweepEvent::ErrorRecorded), SweepAction::EndPass(Err(error)));
}
