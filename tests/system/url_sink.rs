//! The `url` sink.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{http::StatusCode, response::IntoResponse};
use recheck_testkit::allocate_port;
use recheck_tests::*;
use serde::Deserialize;
use standardwebhooks::Webhook;
use tokio::{io, net::TcpListener, task::JoinSet, time::Instant};

use crate::{BILLING, fixtures::*};

const SIGNING_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
/// A webhook URL's path can be a credential, so it must not appear in logs or stored errors.
const SECRET_PATH: &str = "hunter2";

async fn create_url_sink_system(base_url: &str, pair_config: &str) -> TestSystem {
    let mut system = TestSystem::new().await;
    system.remove_config_key("topics.orders.to.billing.sql");
    system.merge_config(&format!(
        "topics.orders.to.billing = \
         {{ url = '{base_url}/{SECRET_PATH}', secret = '{SIGNING_SECRET}', {pair_config} }}"
    ));
    system
}

#[derive(Deserialize)]
struct OrderBody {
    sku: String,
}

/// Starts a server that responds with the status code in each order's `sku`.
async fn start_status_code_server(redirect_url: String) -> MockHttpServer {
    MockHttpServer::start_with_responder(move |_, body| {
        let order: OrderBody = serde_json::from_slice(body).unwrap();
        let status: StatusCode = order.sku.parse().unwrap();
        let headers = [("location", redirect_url.clone())];
        (status, headers, format!("no POST to /{SECRET_PATH}")).into_response()
    })
    .await
}

/// Verifies the signature and headers of `request`, and returns its `webhook-id`.
fn verify_webhook_request(request: &RecordedRequest) -> String {
    Webhook::new(SIGNING_SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
    assert_eq!(request.headers["content-type"], "application/json");
    assert_eq!(request.headers["idempotency-key"], request.headers["webhook-id"]);
    request.headers["webhook-id"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn requests_are_signed_and_response_statuses_are_classified() {
    let redirect_target = MockHttpServer::start().await;
    let server = start_status_code_server(redirect_target.url.clone()).await;
    let mut system = create_url_sink_system(&server.url, "schedule = ['100ms', '700ms']").await;
    system.shop_db.execute("CREATE TABLE notes (id text PRIMARY KEY, sku text)").await;
    system.merge_config("topics.orders.table = 'notes'");
    let [_producer, consumer, _callback] = system.start_all_services().await;
    let insert_sql = "INSERT INTO notes VALUES
        ('é. x', '204'), ('invalid', '422'), ('error', '500'), ('moved', '307'), ('missing', '404')";
    system.shop_db.execute(insert_sql).await;
    system.wait_for_count(BILLING, Counter::Parked, 4).await;
    system.run_successful_command("rewind orders --consumer billing --since 1h").await;
    system.wait_for_count(BILLING, Counter::Duplicates, 1).await;

    let mut webhook_ids: Vec<_> =
        server.get_requests().iter().map(verify_webhook_request).collect();
    webhook_ids.sort();
    assert_eq!(
        webhook_ids.join(" "),
        "%C3%A9%2E%20x error error error invalid missing missing missing moved moved moved"
    );
    assert!(redirect_target.get_requests().is_empty(), "the sink must not follow redirects");
    let invalid_output = system.run_successful_command("show orders invalid").await;
    let invalid_status = system.get_delivery_status("orders invalid", "billing").await;
    assert_eq!(invalid_status.reason, Some(Reason::Permanent));
    assert_contains(&invalid_output, "The handler reported a permanent failure.");
    assert_contains(&invalid_output, "422 Unprocessable Entity: no POST to");
    let timeline = system.get_delivery_status("orders error", "billing").await.timeline;
    assert!((timeline[4].at - timeline[3].at).num_milliseconds() >= 700, "{timeline:?}");
    assert!(!invalid_output.contains(SECRET_PATH));
    assert!(!consumer.read_output().contains(SECRET_PATH));
}

#[tokio::test]
async fn unreachable_or_throttling_server_consumes_no_attempts_and_retry_after_is_honoured() {
    const STATUSES: [StatusCode; 3] =
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::INTERNAL_SERVER_ERROR, StatusCode::OK];
    let request_times = Arc::new(Mutex::new(Vec::new()));
    let server = MockHttpServer::start_with_responder({
        let request_times = request_times.clone();
        move |previous_requests, _| {
            request_times.lock().unwrap().push(Instant::now());
            (STATUSES[previous_requests.len().min(2)], [("retry-after", "2")]).into_response()
        }
    })
    .await;
    let unreachable_url = format!("http://127.0.0.1:{}", allocate_port());
    let mut system = create_url_sink_system(&unreachable_url, "max_attempts = 2").await;
    let [_producer, consumer, _callback] = system.start_all_services().await;
    system.insert_orders(1).await;
    system.wait_for_finding(BILLING, "cannot be reached").await;
    consumer.stop().await;

    system.merge_config(&format!("topics.orders.to.billing.url = '{}'", server.url));
    let _consumer = system.start_service(CONSUMER).await;
    system.wait_for_count(BILLING, Counter::Confirmed, 1).await;
    let request_times = request_times.lock().unwrap().clone();
    assert_eq!(request_times.len(), 3);
    for &[previous, next] in request_times.array_windows() {
        assert!(next - previous >= Duration::from_secs(2), "{request_times:?}");
    }
    assert_eq!(system.get_delivery_status("orders 1", "billing").await.attempts, 1);
}

#[derive(Default)]
struct ConnectionCounts {
    current: AtomicUsize,
    max: AtomicUsize,
}

/// Accepts connections and reads from them, but never responds.
async fn run_unresponsive_server(listener: TcpListener, counts: Arc<ConnectionCounts>) {
    let mut connection_tasks = JoinSet::new();
    while let Ok((mut stream, _)) = listener.accept().await {
        let counts = counts.clone();
        connection_tasks.spawn(async move {
            // The delay lets the task of the previous, timed-out request observe its closure.
            sleep_seconds(0.3).await;
            counts.max.fetch_max(counts.current.fetch_add(1, SeqCst) + 1, SeqCst);
            io::copy(&mut stream, &mut io::sink()).await.ok();
            counts.current.fetch_sub(1, SeqCst);
        });
    }
}

#[tokio::test]
async fn requests_to_an_unresponsive_server_time_out_within_the_concurrency_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut system =
        create_url_sink_system(&url, "timeout = '1s', concurrency = 2, max_attempts = 1").await;
    system.merge_config("consumers.billing.database = 'none'");
    let _services = system.start_all_services().await;
    system.insert_orders(5).await;
    let counts = Arc::new(ConnectionCounts::default());
    tokio::select! {
        () = run_unresponsive_server(listener, counts.clone()) => panic!("the listener failed"),
        () = system.wait_for_count(BILLING, Counter::Parked, 5) => {}
    }
    assert_eq!(counts.max.load(SeqCst), 2);
}
