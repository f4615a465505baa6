//! Publishing tests on the in-memory transport, with a paused clock.

mod dispatcher;
mod half;
mod memory_store;
mod relay;

use std::{sync::Arc, time::Duration};

use recheck_core::{Envelope, Settings, settings::SourceKind};
use recheck_proto::{Outcome, Ticket};
use recheck_runtime::{Clock, ConcurrencyLimiter, Phase, Tasks};
use recheck_transport::{
    CallbackContent, CallbackQueue, ReceivedMessage, Subscriber, Subscription, TopologyManager,
    memory::MemoryTransport,
};
use tokio::time::{sleep, timeout};

use self::memory_store::MemoryStore;
use super::{Dispatcher, DispatcherContext, PublishRequest};
use crate::{
    source::HalfSourceAdapter,
    test_support::{build_pair, parse_id, resolve_settings},
};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// The dispatcher of the topic `orders`, with its publish and ticket loops running.
struct PublishFixture {
    settings: Settings,
    transport: MemoryTransport,
    store: Arc<MemoryStore>,
    context: DispatcherContext,
    dispatcher: Arc<Dispatcher>,
    tasks: Tasks,
}

impl PublishFixture {
    async fn start(topic_config: serde_json::Value) -> Self {
        let settings = resolve_settings("orders", topic_config);
        let transport = MemoryTransport::new(&settings);
        transport.create_topology().await.unwrap();
        let context = DispatcherContext {
            publisher_factory: Arc::new(transport.clone()),
            system_name: "memory",
            publish_limiter: ConcurrencyLimiter::default(),
            clock: Clock::simulated("2026-01-01T00:00:00Z".parse().unwrap()),
        };
        let topic = settings.topics["orders"].clone();
        let store = Arc::new(MemoryStore::default());
        let source = Arc::new(HalfSourceAdapter { source: store.clone(), clock: context.clock });
        let half_source = (topic.source == SourceKind::HalfMessage).then(|| source.source.clone());
        let dispatcher = Arc::new(Dispatcher::new(&context, topic, source, half_source));
        let mut tasks = Tasks::default();
        tasks.spawn(Phase::Publish, |shutdown| dispatcher.clone().run_publish_loop(shutdown));
        tasks.spawn(Phase::Report, |shutdown| dispatcher.clone().run_ticket_loop(shutdown));
        Self { settings, transport, store, context, dispatcher, tasks }
    }

    fn build_message(&self, id: &str) -> Envelope {
        Envelope::new(parse_id(id), format!("body of {id}"), self.context.clock.now())
    }

    fn commit_messages(&self, ids: &[&str]) {
        self.store.lock_state().messages.extend(ids.iter().map(|id| self.build_message(id)));
    }

    fn commit_and_enqueue(&self, ids: &[&str]) {
        self.commit_messages(ids);
        self.dispatcher.enqueue_requests(build_requests(ids));
    }

    /// Redelivers to `billing`, and returns the outcomes sorted by id.
    async fn redeliver_messages(&self, requests: Vec<PublishRequest>) -> Vec<Outcome> {
        let consumer = build_pair("billing").consumer;
        let mut results = self.dispatcher.redeliver_messages(&consumer, requests).await.unwrap();
        results.sort_by(|left, right| left.id.cmp(&right.id));
        results.into_iter().map(|result| result.outcome).collect()
    }

    async fn receive_messages(&self, consumer: &str) -> Vec<ReceivedMessage> {
        let pair = &self.settings.pairs[&build_pair(consumer)];
        let subscription = self.transport.subscribe_to_pair(pair).await.unwrap();
        let deliveries = drain_subscription(subscription, |delivery| delivery.id).await;
        deliveries.into_iter().flat_map(|delivery| delivery.messages.unwrap()).collect()
    }

    async fn receive_ids(&self, consumer: &str) -> Vec<String> {
        let messages = self.receive_messages(consumer).await;
        messages.into_iter().map(|message| message.envelope.id.to_string()).collect()
    }

    async fn receive_due_tickets(&self) -> Vec<Ticket> {
        let subscription =
            self.transport.subscribe_to_callback_queue(CallbackQueue::DueTickets, 100);
        let deliveries =
            drain_subscription(subscription.await.unwrap(), |delivery| delivery.id).await;
        let to_ticket = |content| match content {
            Ok(CallbackContent::Ticket(ticket)) => ticket,
            other => panic!("expected a ticket, received {other:?}"),
        };
        deliveries.into_iter().map(|delivery| to_ticket(delivery.content)).collect()
    }
}

/// Receives and acknowledges deliveries until none arrives for 10 ms.
async fn drain_subscription<D>(
    mut subscription: Box<dyn Subscription<D>>,
    get_id: fn(&D) -> recheck_transport::DeliveryId,
) -> Vec<D> {
    let mut deliveries = Vec::new();
    while let Ok(result) =
        timeout(Duration::from_millis(10), subscription.wait_for_deliveries()).await
    {
        result.unwrap();
        let batch = subscription.take_deliveries().await.unwrap();
        subscription
            .acknowledge_deliveries(&Vec::from_iter(batch.iter().map(get_id)))
            .await
            .unwrap();
        deliveries.extend(batch);
    }
    subscription.close().await.unwrap();
    deliveries
}

fn build_requests(ids: &[&str]) -> Vec<PublishRequest> {
    ids.iter().map(|id| PublishRequest::for_first_attempt(parse_id(id))).collect()
}

async fn sleep_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}
