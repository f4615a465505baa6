//! Sends the delayed tickets that make the callback service re-check published messages.

use std::{sync::Arc, time::Duration};

use recheck_core::{MessageId, settings::TopicSettings};
use recheck_proto::{Ticket, encode_time};
use recheck_runtime::{Buffer, Clock, RetrySupervisor, ShutdownSignal};
use recheck_transport::{TopicPublisher, TransportError};

use super::request::estimate_id_heap_size;

const MAX_TICKET_INTERVAL: Duration = Duration::from_secs(1);

/// Batches the ids of one topic's published messages into tickets.
pub(super) struct TicketSender {
    topic: Arc<TopicSettings>,
    publisher: Arc<dyn TopicPublisher>,
    clock: Clock,
    pending_ids: Buffer<MessageId>,
}

impl TicketSender {
    pub(super) fn new(
        topic: Arc<TopicSettings>,
        publisher: Arc<dyn TopicPublisher>,
        clock: Clock,
    ) -> Self {
        Self { topic, publisher, clock, pending_ids: Buffer::new("tickets", estimate_id_heap_size) }
    }

    pub(super) fn enqueue_ids(&self, ids: impl IntoIterator<Item = MessageId>) {
        self.pending_ids.push(ids);
    }

    pub(super) async fn run_until_shutdown(&self, shutdown: ShutdownSignal) {
        let supervisor = RetrySupervisor::new("ticketing", &self.topic.name);
        let interval = MAX_TICKET_INTERVAL.min(self.topic.recheck_after / 4);
        self.pending_ids
            .forward_batches(interval, supervisor, shutdown, |ids| self.send_ticket(ids))
            .await;
    }

    async fn send_ticket(&self, ids: Vec<MessageId>) -> Result<(), TransportError> {
        let ticket =
            Ticket { sent_at: encode_time(self.clock.now()), ..build_ticket(&self.topic, &ids) };
        self.publisher.send_delayed_ticket(&ticket).await
    }
}

/// Builds a ticket for `ids` and all consumers of `topic`, with no timestamps.
pub(super) fn build_ticket<'a>(
    topic: &TopicSettings,
    ids: impl IntoIterator<Item = &'a MessageId>,
) -> Ticket {
    Ticket {
        topic: topic.name.to_string(),
        ids: ids.into_iter().map(ToString::to_string).collect(),
        consumers: topic.consumers.iter().map(ToString::to_string).collect(),
        ..Ticket::default()
    }
}
