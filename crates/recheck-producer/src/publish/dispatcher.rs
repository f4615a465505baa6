//! The only code path that publishes a message: load it from its source, then send it.
//!
//! An uncommitted message cannot be loaded, and therefore cannot be published. For the same reason,
//! a redelivery has the same body as the first delivery.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use recheck_core::{ConsumerName, Envelope, MessageId, settings::TopicSettings};
use recheck_proto::Outcome;
use recheck_runtime::{
    Buffer, Clock, ConcurrencyLimiter, RetrySupervisor, ShutdownSignal,
    trace::{self, Operation},
};
use recheck_transport::{OutgoingMessage, PublisherFactory, TopicPublisher, TransportError};
use tokio::time::Instant;
use tracing::Span;

use super::{
    PublishError, PublishRequest, PublishResult, outgoing::build_outgoing_message,
    tickets::TicketSender,
};
use crate::source::{HalfSource, Loaded, Source, TransactionOutcome};

/// How long each phase of a redelivery runs before it returns partial results.
const REDELIVERY_TIME_LIMIT: Duration = Duration::from_secs(3);
/// Under load, the messages of this interval share one source query and one round of confirms.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(2);

/// What all dispatchers of a producer share.
pub(crate) struct DispatcherContext {
    pub(crate) publisher_factory: Arc<dyn PublisherFactory>,
    /// The `messaging.system` attribute of trace spans.
    pub(crate) system_name: &'static str,
    /// Limits how many topics publish first deliveries concurrently.
    pub(crate) publish_limiter: ConcurrencyLimiter,
    pub(crate) clock: Clock,
}

#[derive(Clone, Copy)]
enum Destination<'a> {
    /// A first delivery.
    AllConsumers,
    /// A redelivery, which starts no new batch after `deadline`.
    Consumer { name: &'a ConsumerName, deadline: Instant },
}

impl Destination<'_> {
    fn is_past_deadline(self) -> bool {
        matches!(self, Self::Consumer { deadline, .. } if Instant::now() >= deadline)
    }

    fn to_trace_operation(self) -> Operation<'static> {
        match self {
            Self::AllConsumers => Operation::Publish,
            Self::Consumer { .. } => Operation::Redeliver,
        }
    }
}

/// The requests of one [`Source::load`] call, partitioned by their next step.
#[derive(Default)]
struct LoadedBatch {
    outgoing: Vec<OutgoingMessage>,
    deferred: Vec<PublishRequest>,
    rejected: Vec<PublishResult>,
    /// Dropped with the batch, so that the spans end after the broker has responded.
    spans: Vec<Span>,
}

/// Publishes the messages of one topic.
pub(crate) struct Dispatcher {
    pub(crate) topic: Arc<TopicSettings>,
    pub(crate) source: Arc<dyn Source>,
    half_source: Option<Arc<dyn HalfSource>>,
    /// The messages that the application has committed, until they are published.
    committed_requests: Buffer<PublishRequest>,
    ticket_sender: TicketSender,
    publisher: Arc<dyn TopicPublisher>,
    publish_limiter: ConcurrencyLimiter,
    system_name: &'static str,
    clock: Clock,
}

impl Dispatcher {
    pub(crate) fn new(
        context: &DispatcherContext,
        topic: Arc<TopicSettings>,
        source: Arc<dyn Source>,
        half_source: Option<Arc<dyn HalfSource>>,
    ) -> Self {
        let publisher: Arc<dyn TopicPublisher> =
            context.publisher_factory.create_topic_publisher(&topic).into();
        Self {
            ticket_sender: TicketSender::new(topic.clone(), publisher.clone(), context.clock),
            topic,
            source,
            half_source,
            committed_requests: Buffer::new("messages", PublishRequest::estimate_heap_size),
            publisher,
            publish_limiter: context.publish_limiter.clone(),
            system_name: context.system_name,
            clock: context.clock,
        }
    }

    /// Succeeds if the broker accepts publishes.
    pub(super) async fn ensure_connected(&self) -> Result<(), TransportError> {
        self.publisher.ensure_connected().await
    }

    /// Queues `requests` for [`Self::run_publish_loop`], without blocking.
    pub(super) fn enqueue_requests(&self, requests: impl IntoIterator<Item = PublishRequest>) {
        self.committed_requests.push(requests);
    }

    /// Publishes the queued requests until shutdown.
    pub(crate) async fn run_publish_loop(self: Arc<Self>, shutdown: ShutdownSignal) {
        let supervisor = RetrySupervisor::new("publishing", &self.topic.name);
        let publish_batch = |requests| self.publish_messages(requests);
        self.committed_requests
            .forward_batches(PUBLISH_INTERVAL, supervisor, shutdown, publish_batch)
            .await;
    }

    /// Sends tickets for the published messages until shutdown.
    pub(crate) async fn run_ticket_loop(self: Arc<Self>, shutdown: ShutdownSignal) {
        self.ticket_sender.run_until_shutdown(shutdown).await;
    }

    /// Publishes `requests` to all consumers of the topic, and queues their ids for a ticket.
    ///
    /// A message that one queue refuses is not retried, because the other queues stored it. Its
    /// re-check redelivers it to the affected pair.
    pub(super) async fn publish_messages(
        &self,
        requests: Vec<PublishRequest>,
    ) -> Result<(), PublishError> {
        if self.topic.consumers.is_empty() || requests.is_empty() {
            return Ok(());
        }
        if !self.topic.publish {
            self.ticket_sender.enqueue_ids(requests.into_iter().map(|request| request.id));
            return Ok(());
        }
        let send = self.load_and_send(Destination::AllConsumers, requests);
        let results = self.publish_limiter.run_with_permit(send).await?;
        self.record_metrics("first", &results);
        let existing = results.into_iter().filter(|result| result.outcome != Outcome::Missing);
        self.ticket_sender.enqueue_ids(existing.map(|result| result.id));
        Ok(())
    }

    /// Publishes `requests` to `consumer` only. There is no result for a request whose first
    /// delivery is still queued, or that was not reached within the time limit.
    pub(crate) async fn redeliver_messages(
        &self,
        consumer: &ConsumerName,
        mut requests: Vec<PublishRequest>,
    ) -> Result<Vec<PublishResult>, PublishError> {
        let requested_ids: HashSet<&MessageId> =
            requests.iter().map(|request| &request.id).collect();
        let queued =
            self.committed_requests.find_items(|queued| requested_ids.contains(&queued.id));
        let queued_ids: HashSet<_> = queued.into_iter().map(|queued| queued.id).collect();
        requests.retain(|request| !queued_ids.contains(&request.id));

        let mut results = self.resolve_half_messages(&mut requests).await?;
        let deadline = Instant::now() + REDELIVERY_TIME_LIMIT;
        let destination = Destination::Consumer { name: consumer, deadline };
        results.extend(self.load_and_send(destination, requests).await?);
        self.record_metrics("redelivery", &results);
        Ok(results)
    }

    /// On a half topic, retains only the committed `requests`, and returns the results of the
    /// others that were checked within the time limit.
    async fn resolve_half_messages(
        &self,
        requests: &mut Vec<PublishRequest>,
    ) -> Result<Vec<PublishResult>, PublishError> {
        let mut results = Vec::new();
        let Some(half_source) = &self.half_source else { return Ok(results) };
        let deadline = Instant::now() + REDELIVERY_TIME_LIMIT;
        for request in
            std::mem::take(requests).into_iter().take_while(|_| Instant::now() < deadline)
        {
            let prepared_at = request.prepared_at.unwrap_or_else(|| self.clock.now());
            match half_source.check_back(&request.id, prepared_at).await? {
                TransactionOutcome::Committed => requests.push(request),
                TransactionOutcome::RolledBack => {
                    results.push(PublishResult::new(request.id, Outcome::RolledBack));
                }
                TransactionOutcome::NotKnownYet => {
                    results.push(PublishResult::new(request.id, Outcome::NotKnownYet));
                }
            }
        }
        Ok(results)
    }

    async fn load_and_send(
        &self,
        destination: Destination<'_>,
        requests: Vec<PublishRequest>,
    ) -> Result<Vec<PublishResult>, PublishError> {
        let mut seen_ids = HashSet::new();
        let mut pending: VecDeque<_> =
            requests.into_iter().filter(|request| seen_ids.insert(request.id.clone())).collect();
        let mut results = Vec::with_capacity(pending.len());
        let mut batch_size = pending.len();
        while !pending.is_empty() && !destination.is_past_deadline() {
            let requests = pending.drain(..batch_size.min(pending.len())).collect();
            let batch = self.load_batch(destination.to_trace_operation(), requests).await?;
            // With large bodies the source defers most ids. Size the next batch from the number
            // that it returned, instead of requesting all of them again.
            batch_size = 2 * (batch.outgoing.len() + batch.rejected.len()).max(1);
            batch.deferred.into_iter().rev().for_each(|request| pending.push_front(request));
            results.extend(batch.rejected);
            let outcomes = match destination {
                Destination::AllConsumers => self.publisher.publish_batch(&batch.outgoing),
                Destination::Consumer { name, .. } => {
                    self.publisher.redeliver_batch(name, &batch.outgoing)
                }
            }
            .await?;
            results.extend(batch.outgoing.iter().zip(outcomes).map(|(message, outcome)| {
                PublishResult::from_broker_outcome(message.envelope().id.clone(), outcome)
            }));
        }
        Ok(results)
    }

    async fn load_batch(
        &self,
        operation: Operation<'_>,
        requests: Vec<PublishRequest>,
    ) -> Result<LoadedBatch, PublishError> {
        let ids: Vec<_> = requests.iter().map(|request| request.id.clone()).collect();
        let mut loaded_by_id: HashMap<_, _> = self
            .source
            .load(&ids)
            .await?
            .into_iter()
            .map(|loaded| (loaded.id().clone(), loaded))
            .collect();
        let now = self.clock.now();
        let mut batch = LoadedBatch::default();
        for request in requests {
            let create_result = |outcome| PublishResult::new(request.id.clone(), outcome);
            let message =
                match loaded_by_id.remove(&request.id) {
                    Some(Loaded::Message(mut message)) => {
                        trace::attach_context(&mut message, &request.trace_headers);
                        batch.spans.push(self.create_span(operation, &message, request.attempt));
                        Ok(message)
                    }
                    // A discarded message is published as a placeholder, which needs no body.
                    None | Some(Loaded::Unpublishable(..)) if request.is_discarded => {
                        Ok(Envelope::new(request.id.clone(), "", now))
                    }
                    Some(Loaded::Unpublishable(_, error)) => {
                        Err(create_result(Outcome::Unpublishable).with_detail(error))
                    }
                    None => Err(create_result(Outcome::Missing)
                        .with_detail("the source has no such message")),
                    Some(Loaded::Deferred(_)) => {
                        batch.deferred.push(request);
                        continue;
                    }
                };
            match message
                .and_then(|message| build_outgoing_message(message, &request, &self.topic, now))
            {
                Ok(outgoing) => batch.outgoing.push(outgoing),
                Err(result) => batch.rejected.push(result),
            }
        }
        if batch.deferred.len() == ids.len() {
            return Err(PublishError::AllDeferred { id_count: ids.len() });
        }
        Ok(batch)
    }

    fn create_span(&self, operation: Operation<'_>, message: &Envelope, attempt: u32) -> Span {
        trace::create_message_span(self.system_name, operation, &self.topic.name, message, attempt)
    }

    fn record_metrics(&self, copy_label: &'static str, results: &[PublishResult]) {
        for (metric, outcome) in [
            ("recheck_published_total", Outcome::Sent),
            ("recheck_refused_total", Outcome::Refused),
        ] {
            let count = results.iter().filter(|result| result.outcome == outcome).count();
            metrics::counter!(metric, "topic" => self.topic.name.to_string(), "copy" => copy_label)
                .increment(count as u64);
        }
    }
}
