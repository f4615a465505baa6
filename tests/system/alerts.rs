//! Alerts, as posted to the webhook and written to the log.

use axum::{http::StatusCode, response::IntoResponse};
use recheck_testkit::Proxy;
use recheck_tests::{
    AlertTransition::{Cleared, Firing},
    *,
};
use serde_json::json;

use crate::BILLING;

const WEBHOOK_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The URL's path stands for a secret, and must never be logged.
async fn create_system_with_webhook(webhook: &MockHttpServer) -> TestSystem {
    let mut system = TestSystem::new().await;
    system.merge_config(&format!(
        "alerts = {{ url = '{}/hunter2', secret = '{WEBHOOK_SECRET}', after = '3s' }}",
        webhook.url
    ));
    system
}

/// Returns the notifications of `kind` that `webhook` accepted. It verifies each signature with the
/// Standard Webhooks reference library.
fn get_notifications(webhook: &MockHttpServer, kind: AlertKind) -> Vec<AlertNotification> {
    let verifier = standardwebhooks::Webhook::new(WEBHOOK_SECRET).unwrap();
    webhook
        .get_requests()
        .into_iter()
        .filter(|request| request.status.is_success())
        .map(|request| {
            verifier.verify(&request.body, &request.headers).unwrap();
            serde_json::from_slice::<AlertNotification>(&request.body).unwrap()
        })
        .filter(|notification| notification.alert.kind == kind)
        .collect()
}

/// Waits until the latest notification of `kind` reports `transition` for `subject`.
async fn wait_for_alert(
    webhook: &MockHttpServer,
    kind: AlertKind,
    subject: &str,
    transition: AlertTransition,
) {
    wait_until(&format!("alert {kind:?} of {subject} to be {transition:?}"), async || {
        get_notifications(webhook, kind).last().is_some_and(|latest| {
            latest.transition == transition && latest.alert.subject == subject
        })
    })
    .await;
}

async fn start_webhook_with_failures(failure_count: usize) -> MockHttpServer {
    MockHttpServer::start_with_responder(move |previous_requests, _| {
        if previous_requests.len() < failure_count {
            StatusCode::BAD_GATEWAY.into_response()
        } else {
            StatusCode::NO_CONTENT.into_response()
        }
    })
    .await
}

#[tokio::test]
async fn parked_messages_fire_one_alert_across_replicas_restarts_and_webhook_failures() {
    let webhook = start_webhook_with_failures(3).await;
    let mut system = create_system_with_webhook(&webhook).await;
    system.use_postgres_ledger(get_shared_servers().await.postgres).await;
    execute_sql(
        &system.billing_pool,
        "ALTER TABLE effects ADD CONSTRAINT reject_all CHECK (false)",
    )
    .await;
    let [_producer, _consumer, first_replica] = system.start_all_services().await;
    let second_replica = system.prepare_service(CALLBACK).with_free_port().start().await;
    let failures: Vec<_> =
        (1..=600).map(|id| json!({"id": id.to_string(), "permanent": true})).collect();
    let report = json!({"topic": "orders", "consumer": "billing", "failures": failures});
    system.publish_json("status", report).await;
    system.insert_orders(600).await;
    system.wait_for_count(BILLING, Counter::Parked, 600).await;
    wait_for_alert(&webhook, AlertKind::Parked, BILLING, Firing).await;
    let webhook_ids: Vec<_> = webhook
        .get_requests()
        .iter()
        .map(|request| request.headers["webhook-id"].clone())
        .collect();
    assert_eq!(webhook_ids[..4], [&webhook_ids[0]; 4], "every retry must reuse the webhook-id");
    // Let the sender record the delivery. If it were killed first, the notification would be resent.
    sleep_seconds(1.0).await;

    drop((first_replica, second_replica));
    let callback = system.start_service(CALLBACK).await;
    drop(system.prepare_service(CALLBACK).with_free_port().start().await);
    let status_text = system.run_successful_command("status").await;
    assert!(status_text.contains("orders/billing has"), "the alert must persist: {status_text}");
    execute_sql(&system.billing_pool, "ALTER TABLE effects DROP CONSTRAINT reject_all").await;
    system.run_successful_command("parked replay --all").await;
    wait_for_alert(&webhook, AlertKind::Parked, BILLING, Cleared).await;

    assert_eq!(get_notifications(&webhook, AlertKind::Parked).len(), 2);
    // All replicas append to the same log file.
    let log = callback.read_output();
    assert_eq!(log.matches(r#""message":"alert","kind":"parked""#).count(), 1, "{log}");
    assert!(log.contains("alert cleared") && log.contains("502"), "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn stalled_relay_and_stalled_sweep_each_fire_and_clear() {
    let webhook = MockHttpServer::start().await;
    let system = create_system_with_webhook(&webhook).await;
    system.run_setup().await;
    let broker_proxy = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    let producer_proxy = Proxy::start(&system.env["SHOP_URL"]).await.unwrap();
    let _services = tokio::join!(
        system.prepare_service(PRODUCER).with_env("AMQP_URL", broker_proxy.get_url()).start(),
        system.prepare_service(CALLBACK).with_env("SHOP_URL", producer_proxy.get_url()).start(),
        system.start_service(CONSUMER),
    );
    system.wait_for_sweep(BILLING).await;
    broker_proxy.drop_connections();
    wait_for_alert(&webhook, AlertKind::RelayStalled, "orders", Firing).await;
    let status = system.get_status(BILLING).await;
    assert!(status.has_finding("The relay of orders is"), "{status:?}");
    broker_proxy.restore_connections();
    wait_for_alert(&webhook, AlertKind::RelayStalled, "orders", Cleared).await;

    producer_proxy.freeze_connections();
    wait_for_alert(&webhook, AlertKind::SweepStalled, BILLING, Firing).await;
    producer_proxy.restore_connections();
    wait_for_alert(&webhook, AlertKind::SweepStalled, BILLING, Cleared).await;
}

#[tokio::test]
async fn invalid_webhook_config_is_rejected_and_webhook_errors_are_reported() {
    let mut system = TestSystem::new().await;
    let webhook =
        MockHttpServer::start_with_responder(|_, _| StatusCode::FORBIDDEN.into_response()).await;
    system.merge_config(&format!("alerts.url = '{}'", webhook.url));
    system.assert_command_fails(CALLBACK, 2, "alerts.secret: this key is missing").await;
    system.merge_config("alerts.secret = 'hunter2'");
    let secret_error = "alerts.secret: write whsec_";
    system.assert_command_fails(CALLBACK, 2, secret_error).await;
    let doctor_output = system.run_command("doctor").await;
    assert!(doctor_output.stdout.contains(secret_error), "{doctor_output:?}");

    system.merge_config(&format!("alerts = {{ secret = '{WEBHOOK_SECRET}', after = '1s' }}"));
    let _services = system.start_without_consumer().await;
    let has_webhook_error =
        |output: &CommandOutput| output.stdout.contains("the webhook returned HTTP 403");
    for arguments in ["status", "doctor"] {
        system.wait_for_command(arguments, "the webhook error", has_webhook_error).await;
    }
}
