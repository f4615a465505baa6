//! The services' gRPC and HTTP endpoints, authentication and graceful shutdown.

use recheck_proto::{ListRequest, producer_service_client::ProducerServiceClient};
use recheck_tests::*;
use serde::de::IgnoredAny;
use tonic::{Code, Request, transport::Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::{BILLING, WORK_QUEUE};

const PRODUCER_SERVICE: &str = "recheck.v1.ProducerService";

fn build_authorized_request<T>(message: T, token: &str) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}

#[tokio::test]
async fn grpc_requires_the_token_except_for_health_checks() {
    let system = TestSystem::new().await;
    system.run_setup().await;
    let _producer = system.start_service(PRODUCER).await;
    let channel = Endpoint::new(system.env["SHOP_URL"].clone()).unwrap().connect().await.unwrap();

    let mut producer_client = ProducerServiceClient::new(channel.clone());
    let list_request = ListRequest { topic: "orders".into(), ..Default::default() };
    let error = producer_client.list(list_request.clone()).await.unwrap_err();
    assert_eq!(error.code(), Code::Unauthenticated);
    let truncated_token_request = build_authorized_request(list_request.clone(), "shop-toke");
    let error = producer_client.list(truncated_token_request).await.unwrap_err();
    assert_eq!(error.code(), Code::Unauthenticated);
    producer_client.list(build_authorized_request(list_request, "shop-token")).await.unwrap();

    let health_request = HealthCheckRequest { service: PRODUCER_SERVICE.into() };
    let health = HealthClient::new(channel.clone()).check(health_request).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);

    let mut reflection_client = ServerReflectionClient::new(channel);
    let create_request_stream = || {
        futures_util::stream::iter([ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        }])
    };
    let error =
        reflection_client.server_reflection_info(create_request_stream()).await.unwrap_err();
    assert_eq!(error.code(), Code::Unauthenticated);
    let request = build_authorized_request(create_request_stream(), "shop-token");
    let mut responses =
        reflection_client.server_reflection_info(request).await.unwrap().into_inner();
    assert!(format!("{:?}", responses.message().await).contains(PRODUCER_SERVICE));
}

#[tokio::test]
async fn admin_api_requires_the_token_and_probes_do_not() {
    let system = TestSystem::new().await;
    let [producer, consumer, callback] = system.start_all_services().await;
    system.insert_orders(3).await;
    system.assert_processed_once(BILLING, 3).await;
    for path in ["/api/status", "/api/parked", "/api/parked/replay", "/api/dead-letters/1"] {
        assert_eq!(callback.get_http_status(path).await, Some(401), "{path}");
    }
    for (service, metric_name) in [
        (&producer, "recheck_published_total"),
        (&consumer, "recheck_handled_total"),
        (&callback, "recheck_confirmed_total"),
    ] {
        assert_eq!(service.get_http_status("/healthz").await, Some(200));
        wait_until(&format!("{metric_name} to reach 3"), async || {
            let metrics = service.fetch_metrics().await;
            metrics.lines().any(|line| line.starts_with(metric_name) && line.ends_with(" 3"))
        })
        .await;
        for line in service.read_output().lines() {
            assert!(
                serde_json::from_str::<IgnoredAny>(line).is_ok(),
                "log line is not JSON: {line}"
            );
        }
    }
}

#[tokio::test]
async fn rejected_token_counts_as_an_outage_and_tokens_rotate_through_a_list() {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"topics.orders.to.billing = { max_attempts = 1, unanswered_after = "1ms" }"#,
    );
    system.run_setup().await;
    let producer = system.start_service(PRODUCER).await;
    system.insert_orders(5).await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    system.merge_config(r#"producers.shop.token = ["new-token", "shop-token"]"#);
    let _services = tokio::join!(system.start_service(CALLBACK), system.start_service(CONSUMER));
    system.wait_for_stdout("status", "token is missing or wrong").await;
    sleep_seconds(3.0).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Pending, Counter::Parked]).await, [5, 0]);

    producer.stop().await;
    system.merge_config(r#"producers.shop.token = ["shop-token", "new-token"]"#);
    let _producer = system.start_service(PRODUCER).await;
    system.assert_processed_once(BILLING, 5).await;
}

#[tokio::test]
async fn sigterm_lets_a_running_handler_finish_and_confirm() {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"topics.orders.to.billing.sql = "INSERT INTO effects SELECT 'orders', 'billing', $1, $2 FROM pg_sleep(1)""#,
    );
    let [_producer, consumer, _callback] = system.start_all_services().await;
    system.insert_orders(1).await;
    let count_sleeping_sessions = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_until("the handler to start", async || {
        fetch_scalar(&system.billing_pool, count_sleeping_sessions).await == 1
    })
    .await;
    consumer.stop().await;

    system.assert_processed_once(BILLING, 1).await;
    assert_eq!(system.get_queue_stats(WORK_QUEUE).await, Some(QueueStats::IDLE));
}
