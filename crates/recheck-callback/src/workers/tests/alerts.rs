//! Alert timing and webhook delivery.

use super::{
    consumer::ConsumerResponse::Confirm,
    system::{TestConfig, TestSystem, sleep_seconds, wait_until},
};
use crate::model::{
    AlertChange::{self, Cleared, Firing},
    AlertKind, AlertNotification,
};

/// The test system replaces the webhook, so no request is sent to this URL.
const ALERTS_CONFIG: &str = "url = 'http://alerts.invalid'\nsecret = 'unused'\nafter = '3s'";
const PAIR_NAME: &str = "orders/billing";

async fn start_system(pair: &'static str) -> TestSystem {
    TestSystem::start(TestConfig { pair, alerts: ALERTS_CONFIG, ..TestConfig::default() }).await
}

fn list_notifications(system: &TestSystem, kind: AlertKind) -> Vec<AlertNotification> {
    let state = system.alert_sink.state.lock().unwrap();
    state.accepted.iter().filter(|notification| notification.data.kind == kind).cloned().collect()
}

/// Waits until the last accepted notification of `kind` has this `change` and `subject`.
async fn wait_for_alert(system: &TestSystem, kind: AlertKind, change: AlertChange, subject: &str) {
    wait_until(&format!("{change:?} of alert {kind} for {subject}"), async || {
        let last = list_notifications(system, kind).pop();
        last.is_some_and(|last| last.change == change && last.data.subject == subject)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_consumer_lag_and_producer_unreachable_alerts_fire_and_clear() {
    let system = start_system("lag_after = '2s'").await;
    system.send_messages(1..=5).await;
    wait_for_alert(&system, AlertKind::NoConsumer, Firing, PAIR_NAME).await;
    wait_for_alert(&system, AlertKind::Lag, Firing, PAIR_NAME).await;
    system.producer.set_available(false);
    wait_for_alert(&system, AlertKind::ProducerUnreachable, Firing, "shop").await;
    assert_eq!(list_notifications(&system, AlertKind::SweepStalled), [], "one cause is one alert");

    system.producer.set_available(true);
    let _consumer = system.start_consumer(|_| Confirm);
    wait_for_alert(&system, AlertKind::NoConsumer, Cleared, PAIR_NAME).await;
    wait_for_alert(&system, AlertKind::Lag, Cleared, PAIR_NAME).await;
    wait_for_alert(&system, AlertKind::ProducerUnreachable, Cleared, "shop").await;
}

#[tokio::test(start_paused = true)]
async fn broker_outage_fires_only_if_it_lasts_for_alerts_after() {
    let system = start_system("").await;
    let _consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(5).await;
    system.transport.set_available(false);
    sleep_seconds(2).await;
    system.transport.set_available(true);
    sleep_seconds(10).await;
    assert_eq!(list_notifications(&system, AlertKind::BrokerUnreachable), []);

    system.transport.set_available(false);
    wait_for_alert(&system, AlertKind::BrokerUnreachable, Firing, "broker").await;
    let notification = &list_notifications(&system, AlertKind::BrokerUnreachable)[0];
    assert_eq!((notification.timestamp - notification.data.since).num_seconds(), 3);
    system.transport.set_available(true);
    wait_for_alert(&system, AlertKind::BrokerUnreachable, Cleared, "broker").await;
}

#[tokio::test(start_paused = true)]
async fn failed_notification_is_retried_with_the_same_id_before_later_ones() {
    let system = start_system("").await;
    system.alert_sink.state.lock().unwrap().is_failing = true;
    sleep_seconds(10).await;
    let _consumer = system.start_consumer(|_| Confirm);
    sleep_seconds(10).await;
    let webhook_error = system.status_reader.load_status().await.unwrap().webhook_error;
    assert!(webhook_error.unwrap().contains("connection refused"));
    let failed_ids = system.alert_sink.state.lock().unwrap().posted_ids.clone();
    assert!(
        failed_ids.len() > 1 && failed_ids.iter().all(|id| *id == failed_ids[0]),
        "{failed_ids:?}"
    );

    system.alert_sink.state.lock().unwrap().is_failing = false;
    wait_for_alert(&system, AlertKind::NoConsumer, Cleared, PAIR_NAME).await;
    let notifications = list_notifications(&system, AlertKind::NoConsumer);
    let changes: Vec<_> = notifications.iter().map(|notification| notification.change).collect();
    assert_eq!(changes, [Firing, Cleared]);
    assert_eq!(system.status_reader.load_status().await.unwrap().webhook_error, None);
}
