//! Tests of the router in process, on an in-memory ledger, transport and producer.

mod api;
mod dashboard;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{HeaderMap, Request, StatusCode},
};
use recheck_core::{Pair, Reason};
use recheck_runtime::Clock;
use recheck_transport::memory::MemoryTransport;
use tower::ServiceExt;

use super::{AccessControl, build_router};
use crate::{
    ledger::{EntrySelection, Ledger, MemoryLedger},
    operations::Operations,
    producer_client::{ProducerClient, ProducerClients, fake::FakeProducer},
    state::{FailureReport, PairChangeSet, ReportEvent, fixtures::parse_settings},
};

const OPERATOR_TOKEN: &str = "operator-token";
const READ_TOKEN: &str = "read-token";
const CONFIG: &str = "
    broker = {}
    callback = { token = 'operator-token', read_token = 'read-token' }
    producers.shop = {}
    topics.orders = { producer = 'shop', outbox = true, to.billing = {} }
    topics.accounts = { producer = 'shop', outbox = true, ordered = true, to.billing = {} }
    topics.payments = { producer = 'shop', half = true, to.billing = {} }
";

struct TestServer {
    router: Router,
    ledger: Arc<MemoryLedger>,
    transport: MemoryTransport,
    producer: Arc<FakeProducer>,
    /// The pair `orders/billing`.
    pair: Pair,
}

struct TestResponse {
    status: StatusCode,
    headers: HeaderMap,
    body: String,
}

impl TestServer {
    async fn start() -> Self {
        let settings = Arc::new(parse_settings(CONFIG));
        let transport = MemoryTransport::new(&settings);
        let memory_ledger = Arc::new(MemoryLedger::new(Clock::system()));
        let ledger: Arc<dyn Ledger> = memory_ledger.clone();
        for pair in settings.pairs.keys() {
            let register = PairChangeSet::register_pair;
            ledger.update_pair(pair, EntrySelection::None, register).await.unwrap();
        }
        let producer =
            Arc::new(FakeProducer::new(&settings.topics["orders"], &transport, Clock::system()));
        let client: Arc<dyn ProducerClient> = producer.clone();
        let clients: ProducerClients =
            settings.topics.keys().map(|topic| (topic.clone(), client.clone())).collect();
        let operations = Operations::new(
            settings.clone(),
            ledger,
            Arc::new(transport.clone()),
            clients,
            Arc::default(),
        );
        let access = AccessControl::from_settings(&settings.callback).unwrap();
        Self {
            router: build_router(Arc::new(operations), &settings, access),
            ledger: memory_ledger,
            transport,
            producer,
            pair: Pair::parse("orders", "billing").unwrap(),
        }
    }

    /// Commits message `id` of `orders`, and records a permanent failure with `error` for it.
    async fn park_message(&self, id: &str, error: &str) {
        let id = self.producer.commit_message(id).id;
        let failure = FailureReport {
            attempt: Some(1),
            error: error.to_owned(),
            reason: Some(Reason::Permanent),
            ..FailureReport::default()
        };
        let event = ReportEvent::Failed(id.clone(), failure);
        let settings = parse_settings(CONFIG);
        let apply = |changes: &mut PairChangeSet| {
            changes.apply_report_event(&event, Some(&settings.pairs[&self.pair]));
        };
        let ledger: &dyn Ledger = &*self.ledger;
        ledger.update_pair(&self.pair, EntrySelection::Ids(vec![&id]), apply).await.unwrap();
    }

    async fn send_request(&self, request: Request<String>) -> TestResponse {
        let response = self.router.clone().oneshot(request.map(Body::from)).await.unwrap();
        let (parts, body) = response.into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        TestResponse { status: parts.status, headers: parts.headers, body }
    }
}
