//! Sends one pair's outcomes to the callback service, in batches.
//!
//! A delivery is acknowledged without waiting for its report. A lost report only causes one
//! redelivery, whereas a consumer that waited could never drain the queues while a broker resource
//! alarm blocks publishers.

#[cfg(test)]
mod golden_tests;
mod item;

use std::{sync::Arc, time::Duration};

use metrics::Histogram;
use recheck_core::{MessageId, Pair};
use recheck_proto::Report;
use recheck_runtime::{Buffer, Clock, RetrySupervisor, ShutdownSignal, prometheus};
use recheck_transport::{ReceivedMessage, ReportPublisher, TransportError};

use self::item::ReportItem;
use crate::{failure::FailureKind, outcome::ProcessingOutcome};

/// The minimum interval between two reports that are not full.
const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(40);

pub(crate) struct Reporter {
    pair: Pair,
    buffer: Buffer<ReportItem>,
    publisher: Box<dyn ReportPublisher>,
    clock: Clock,
    end_to_end_latency: Histogram,
}

impl Reporter {
    pub(crate) fn new(pair: Pair, publisher: Box<dyn ReportPublisher>, clock: Clock) -> Self {
        let buffer = Buffer::new("reports", ReportItem::estimate_heap_size);
        buffer.push([ReportItem::Started(clock.now())]);
        let labels = prometheus::get_pair_labels(&pair);
        let end_to_end_latency = metrics::histogram!("recheck_end_to_end_seconds", &labels);
        Self { pair, buffer, publisher, clock, end_to_end_latency }
    }

    /// Adds `outcome` to the next report, without waiting.
    pub(crate) fn record_outcome(&self, message: &ReceivedMessage, outcome: ProcessingOutcome) {
        let id = &message.envelope.id;
        let item = match outcome {
            ProcessingOutcome::Processed => {
                let latency = message.envelope.get_age(self.clock.now());
                self.end_to_end_latency.record(latency);
                ReportItem::Processed { id: id.clone(), latency }
            }
            ProcessingOutcome::Duplicate => ReportItem::Duplicate(id.clone()),
            ProcessingOutcome::Skipped(reason) => ReportItem::from_skip_reason(message, reason),
            ProcessingOutcome::OutOfOrder => ReportItem::from_held(&message.envelope),
            // The copy that is being processed reports for both.
            ProcessingOutcome::Failed(failure)
                if failure.kind == FailureKind::ConcurrentDuplicate =>
            {
                return;
            }
            ProcessingOutcome::Failed(failure) => {
                tracing::warn!(
                    pair = %self.pair, ?id, attempt = message.attempt, error = ?failure.text,
                    "failed to process a message"
                );
                ReportItem::from_failure(message, failure)
            }
        };
        self.buffer.push([item]);
    }

    /// Reports that `ids` are still in flight. A late heartbeat is useless, so it is neither
    /// buffered nor retried.
    pub(crate) async fn send_heartbeat(&self, ids: Vec<MessageId>) {
        let in_hand = ids.iter().map(MessageId::to_string).collect();
        self.publisher.send_report(&Report { in_hand, ..self.create_empty_report() }).await.ok();
    }

    /// Reports why the pair is paused. Errors are ignored, since each failed probe sends it again.
    pub(crate) async fn send_pause_reason(&self, reason: String) {
        let report = Report { paused: reason, ..self.create_empty_report() };
        self.publisher.send_report(&report).await.ok();
    }

    /// Sends buffered outcomes until `shutdown` is requested and the buffer is flushed.
    pub(crate) async fn forward_reports(self: Arc<Self>, shutdown: ShutdownSignal) {
        let supervisor = RetrySupervisor::new("confirming", &self.pair);
        self.buffer
            .forward_batches(MIN_REPORT_INTERVAL, supervisor, shutdown, |items| {
                self.send_items(items)
            })
            .await;
    }

    async fn send_items(&self, items: Vec<ReportItem>) -> Result<(), TransportError> {
        let report = self.build_report(items);
        self.publisher.send_report(&report).await?;
        let duplicate_count = report.duplicates as usize;
        let skipped_count = report
            .failures
            .iter()
            .filter(|failure| failure.decode_reason().is_some_and(|reason| reason.is_skip()))
            .count();
        self.increment_handled_total("processed", report.ids.len() - duplicate_count);
        self.increment_handled_total("duplicate", duplicate_count);
        self.increment_handled_total("skipped", skipped_count);
        self.increment_handled_total("failed", report.failures.len() - skipped_count);
        Ok(())
    }

    fn build_report(&self, items: Vec<ReportItem>) -> Report {
        let mut report = self.create_empty_report();
        for item in items {
            item.add_to_report(&mut report);
        }
        report
    }

    fn create_empty_report(&self) -> Report {
        Report {
            topic: self.pair.topic.to_string(),
            consumer: self.pair.consumer.to_string(),
            ..Report::default()
        }
    }

    fn increment_handled_total(&self, outcome_label: &'static str, message_count: usize) {
        metrics::counter!(
            "recheck_handled_total",
            "topic" => self.pair.topic.to_string(),
            "consumer" => self.pair.consumer.to_string(),
            "outcome" => outcome_label,
        )
        .increment(message_count as u64);
    }
}
