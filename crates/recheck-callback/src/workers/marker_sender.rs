//! Sends markers through the report queue.

use std::sync::Arc;

use recheck_core::Pair;
use recheck_proto::Report;
use recheck_transport::{ReportPublisher, TransportError};

/// Clones share one publisher.
#[derive(Clone)]
pub(super) struct MarkerSender {
    publisher: Arc<dyn ReportPublisher>,
}

impl MarkerSender {
    pub(super) fn new(publisher: Box<dyn ReportPublisher>) -> Self {
        Self { publisher: publisher.into() }
    }

    /// Enqueues `marker` behind every report of `pair` that the broker has stored.
    pub(super) async fn send_marker(&self, pair: &Pair, marker: u64) -> Result<(), TransportError> {
        let topic = pair.topic.to_string();
        let consumer = pair.consumer.to_string();
        self.publisher.send_report(&Report { topic, consumer, marker, ..Report::default() }).await
    }
}
