//! Fixes the `Report` that each outcome produces, which other releases and languages read.

use chrono::TimeDelta;
use recheck_core::Reason;
use recheck_proto as proto;
use recheck_transport::{PublisherFactory, memory::MemoryTransport};

use super::*;
use crate::{
    Failure,
    inbox::parse_skip_reason,
    test_support::{CREATION_TIME, create_message, create_settings},
};

/// The reporter's clock is 250 ms after the creation of the message.
fn create_reporter() -> Reporter {
    let publisher = MemoryTransport::new(&create_settings("", "")).create_report_publisher();
    let clock = Clock::simulated(CREATION_TIME + TimeDelta::milliseconds(250));
    Reporter::new(Pair::parse("orders", "billing").unwrap(), publisher, clock)
}

fn build_report_for(outcome: ProcessingOutcome) -> Report {
    let reporter = create_reporter();
    let message = ReceivedMessage { attempt: 3, ..create_message("order-2", Some("order-1")) };
    reporter.record_outcome(&message, outcome);
    reporter
        .build_report(reporter.buffer.find_items(|item| !matches!(item, ReportItem::Started(_))))
}

fn create_empty_report() -> Report {
    Report { topic: "orders".into(), consumer: "billing".into(), ..Report::default() }
}

fn create_failure_report(error: &str, reason: &str, retry_after: u32) -> Report {
    let failure = proto::Failure {
        id: "order-2".into(),
        attempt: 3,
        error: error.into(),
        permanent: !reason.is_empty(),
        reason: reason.into(),
        retry_after,
    };
    Report { failures: vec![failure], ..create_empty_report() }
}

#[tokio::test(start_paused = true)]
async fn first_report_has_the_start_time() {
    let reporter = create_reporter();
    let report = reporter.build_report(reporter.buffer.find_items(|_| true));
    assert_eq!(report, Report { started_at: 1_700_000_000_373, ..create_empty_report() });
}

#[tokio::test(start_paused = true)]
async fn processed_message_is_confirmed_with_its_delay() {
    let expected =
        Report { ids: vec!["order-2".into()], delay: Some(250), ..create_empty_report() };
    assert_eq!(build_report_for(ProcessingOutcome::Processed), expected);
}

#[tokio::test(start_paused = true)]
async fn duplicate_is_confirmed_without_a_delay() {
    let expected = Report { ids: vec!["order-2".into()], duplicates: 1, ..create_empty_report() };
    assert_eq!(build_report_for(ProcessingOutcome::Duplicate), expected);
}

#[tokio::test(start_paused = true)]
async fn skipped_message_is_a_permanent_failure_with_no_error() {
    let cases =
        [(Reason::Expired, "expired"), (Reason::Shed, "shed"), (Reason::Discarded, "discarded")];
    for (reason, text) in cases {
        let report = build_report_for(ProcessingOutcome::Skipped(Some(reason)));
        assert_eq!(report, create_failure_report("", text, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn stored_skip_reason_is_retryable_if_empty_and_permanent_if_unknown() {
    for (stored_text, expected_reason) in [("", ""), ("filtered", "permanent"), ("shed", "shed")] {
        let report = build_report_for(ProcessingOutcome::Skipped(parse_skip_reason(stored_text)));
        assert_eq!(report, create_failure_report("", expected_reason, 0), "{stored_text:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn out_of_order_message_is_reported_as_held() {
    let held = proto::Held {
        id: "order-2".into(),
        after: "order-1".into(),
        created_at: 1_700_000_000_123,
    };
    let expected = Report { held: vec![held], ..create_empty_report() };
    assert_eq!(build_report_for(ProcessingOutcome::OutOfOrder), expected);
}

#[tokio::test(start_paused = true)]
async fn failure_is_reported_with_its_reason_and_retry_delay() {
    let cases = [
        (Failure::retry("no stock"), "", 0),
        (Failure::retry_after(Duration::from_millis(1500), "no stock"), "", 1500),
        (Failure::retry_after(Duration::MAX, "no stock"), "", u32::MAX),
        (Failure::permanent("no stock"), "permanent", 0),
        (Failure::new(FailureKind::Permanent(Reason::Crashed), "no stock"), "crashed", 0),
        (Failure::new(FailureKind::Permanent(Reason::TooOld), "no stock"), "too_old", 0),
        (
            Failure::new(FailureKind::Permanent(Reason::Unpublishable), "no stock"),
            "unpublishable",
            0,
        ),
    ];
    for (failure, reason, retry_after) in cases {
        let report = build_report_for(ProcessingOutcome::Failed(failure));
        assert_eq!(report, create_failure_report("no stock", reason, retry_after));
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_duplicate_is_not_reported() {
    let report = build_report_for(ProcessingOutcome::Failed(Failure::new(
        FailureKind::ConcurrentDuplicate,
        "running",
    )));
    assert_eq!(report, create_empty_report());
}
