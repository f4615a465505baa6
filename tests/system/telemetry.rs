//! Metrics and traces.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use opentelemetry::trace::{TraceContextExt, TraceId, TracerProvider};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message;
use recheck::Draft;
use recheck_tests::*;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::{BILLING, WORK_QUEUE};

/// Any service exports this metric, but only after one of its tasks has failed.
const TASK_FAILURES: &str = "counter recheck_task_failures_total{task,subject}";
/// The type, sample name and label keys of every other metric. Users' dashboards and alert rules
/// depend on them, so changing or removing an entry is a breaking change.
const PRODUCER_METRICS: &[&str] = &[
    "counter recheck_buffer_dropped_total{buffer}",
    "counter recheck_published_total{topic,copy}",
    "counter recheck_refused_total{topic,copy}",
];
const CONSUMER_METRICS: &[&str] = &[
    "counter recheck_buffer_dropped_total{buffer}",
    "counter recheck_handled_total{topic,consumer,outcome}",
    "histogram recheck_end_to_end_seconds_bucket{topic,consumer,le}",
    "histogram recheck_end_to_end_seconds_count{topic,consumer}",
    "histogram recheck_end_to_end_seconds_sum{topic,consumer}",
    "histogram recheck_handler_duration_seconds_bucket{topic,consumer,le}",
    "histogram recheck_handler_duration_seconds_count{topic,consumer}",
    "histogram recheck_handler_duration_seconds_sum{topic,consumer}",
];
const CALLBACK_METRICS: &[&str] = &[
    "counter recheck_closed_total{topic,consumer}",
    "counter recheck_confirmed_total{topic,consumer}",
    "counter recheck_parked_total{topic,consumer}",
    "counter recheck_redelivered_total{topic,consumer}",
    "gauge recheck_alerts{kind}",
    "gauge recheck_backlog_messages{topic,consumer}",
    "gauge recheck_consumer_replicas{topic,consumer}",
    "gauge recheck_dead_letters{}",
    "gauge recheck_held_messages{topic,consumer}",
    "gauge recheck_oldest_pending_seconds{topic,consumer}",
    "gauge recheck_parked_messages{topic,consumer}",
    "gauge recheck_paused{topic,consumer}",
    "gauge recheck_pending_messages{topic,consumer}",
    "gauge recheck_producer_reachable{topic,consumer}",
    "gauge recheck_queue_depth{topic,consumer}",
    "gauge recheck_relay_lag_seconds{topic,consumer}",
    "gauge recheck_sweep_age_seconds{topic,consumer}",
];

/// Runs a scenario that records every metric, and returns the `/metrics` text of the producer, the
/// consumer and the callback service. It includes a report for the pair `unconfigured/pair`.
async fn scrape_all_metrics() -> [String; 3] {
    let system = TestSystem::new().await;
    let [producer, consumer, callback] = system.start_all_services().await;
    let report = json!({"topic": "unconfigured", "consumer": "pair", "ids": ["1"]});
    system.publish_json("status", report).await;
    // This cancels the consumer's subscription, which counts as a task failure.
    system.delete_queue(WORK_QUEUE).await;
    system.insert_orders(3).await;
    system.assert_processed_once(BILLING, 3).await;
    system.wait_for_count("unconfigured/pair", Counter::Confirmed, 1).await;

    wait_for_value("the latency histogram and the pair gauges", async || {
        let scrapes: [String; 3] = tokio::join!(
            producer.fetch_metrics(),
            consumer.fetch_metrics(),
            callback.fetch_metrics()
        )
        .into();
        let text = scrapes.concat();
        let is_complete = text
            .contains(r#"recheck_end_to_end_seconds_count{topic="orders",consumer="billing"} 3"#)
            && text.contains("recheck_backlog_messages")
            && text.contains("recheck_alerts{kind=\"source\"}");
        is_complete.then_some(scrapes)
    })
    .await
}

/// Reduces each sample in the Prometheus text format to `TYPE NAME{LABEL_KEYS}`.
fn parse_metric_signatures(scrape: &str) -> BTreeSet<String> {
    let types_by_name: BTreeMap<_, _> =
        scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let samples = scrape.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    samples
        .map(|sample| {
            let (series, _value) = sample.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let label_keys: Vec<_> = labels
                .split("\",")
                .filter_map(|label| label.split_once('='))
                .map(|(key, _)| key)
                .collect();
            // A histogram's sample name is its metric name with a suffix such as `_bucket`.
            let (name_without_suffix, _) = name.rsplit_once('_').unwrap();
            let metric_type =
                types_by_name.get(name).unwrap_or_else(|| &types_by_name[name_without_suffix]);
            format!("{metric_type} {name}{{{}}}", label_keys.join(","))
        })
        .collect()
}

/// Returns the metric names that the monitoring docs and deployment files mention.
fn list_referenced_metrics() -> BTreeSet<String> {
    let read_file =
        |path| fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let grafana_dashboard = read_file("deploy/monitoring/grafana.json");
    serde_json::from_str::<IgnoredAny>(&grafana_dashboard).expect("grafana.json is not valid JSON");
    let texts = [
        grafana_dashboard,
        read_file("deploy/monitoring/alerts.yaml"),
        read_file("deploy/monitoring/scale-consumers.yaml"),
        read_file("docs/monitoring.md"),
    ];
    texts
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_lowercase() && c != '_'))
        .filter(|word| word.starts_with("recheck_") && *word != "recheck_outbox")
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn metric_names_types_and_label_keys_are_stable() {
    let signatures = scrape_all_metrics().await.map(|scrape| parse_metric_signatures(&scrape));
    assert!(signatures.iter().any(|service| service.contains(TASK_FAILURES)), "{signatures:#?}");
    for (mut actual, expected) in
        signatures.into_iter().zip([PRODUCER_METRICS, CONSUMER_METRICS, CALLBACK_METRICS])
    {
        actual.remove(TASK_FAILURES);
        assert_eq!(Vec::from_iter(actual), expected);
    }
}

#[tokio::test]
async fn every_documented_metric_is_exported_with_bounded_labels() {
    let text = scrape_all_metrics().await.concat();
    let referenced_names = list_referenced_metrics();
    assert!(referenced_names.len() > 20, "{referenced_names:?}");
    for name in referenced_names {
        assert!(text.contains(&format!("\n{name}")), "no service exports {name}");
    }
    assert_eq!(text.matches("# HELP ").count(), text.matches("# TYPE ").count(), "{text}");
    assert!(!text.contains("unconfigured"), "{text}");
}

fn decode_spans(collector: &MockHttpServer) -> Vec<Span> {
    collector
        .get_requests()
        .into_iter()
        .flat_map(|request| ExportTraceServiceRequest::decode(request.body).unwrap().resource_spans)
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

#[tokio::test]
async fn trace_from_the_outbox_reaches_the_collector_through_a_redelivery() {
    let mut system = TestSystem::new().await;
    let collector = MockHttpServer::start().await;
    system.add_outbox_topic("payments");
    system.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone()),
        ("OTEL_BSP_SCHEDULE_DELAY", "100".to_owned()),
    ]);
    let _services = system.start_without_consumer().await;
    let headers = json!({"traceparent": format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8))});
    let insert_payments = format!(
        "INSERT INTO recheck_outbox (topic, id, payload, headers) \
         VALUES ('payments', '1', '', '{headers}'), ('payments', '2', '', NULL)"
    );
    execute_sql(&system.shop_pool, &insert_payments).await;
    system.wait_and_purge_queue("work.payments.billing", 2).await;
    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once("payments/billing", 2).await;

    let child_span_names = wait_for_value("3 child spans", async || {
        let names: BTreeSet<_> = decode_spans(&collector)
            .into_iter()
            .filter(|span| span.trace_id == [0xab; 16] && span.parent_span_id == [0xcd; 8])
            .map(|span| span.name)
            .collect();
        (names.len() == 3).then_some(names)
    })
    .await;
    assert_eq!(
        Vec::from_iter(child_span_names),
        ["process payments", "publish payments", "redeliver payments"]
    );
}

fn get_current_trace_id() -> TraceId {
    opentelemetry::Context::current().span().span_context().trace_id()
}

#[tokio::test]
async fn library_propagates_the_trace_context_to_the_handler() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.run_setup().await;
    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    // With only one dispatcher, `tracing` caches a callsite's interest from the first thread that
    // reaches it, which may be another test's thread with no subscriber.
    let _second_dispatcher = tracing::Dispatch::new(tracing_subscriber::registry());
    let handler = ScriptedHandler::new(|tx, _| {
        let update =
            sqlx::query("UPDATE effects SET body = $1").bind(get_current_trace_id().to_string());
        Box::pin(async move { Ok(update.execute(&mut **tx).await.map(drop)?) })
    });
    let producer = system.create_producer_builder().export_metrics().start().await.unwrap();
    let _consumer = system.start_consumer(&handler).await;

    let request = async {
        let mut tx = producer.begin().await.unwrap();
        execute_sql(&mut *tx, "INSERT INTO orders (id) VALUES (1)").await;
        tx.send_row("orders", 1).unwrap();
        tx.send_draft(Draft::new("payments", "")).await.unwrap();
        tx.commit().await.unwrap();
        get_current_trace_id()
    };
    let trace_id = request.instrument(tracing::info_span!("request")).await;
    assert_ne!(trace_id, TraceId::INVALID);
    wait_until("the effect", async || system.count_effects(BILLING).await.total == 1).await;
    assert_eq!(system.fetch_effects().await[0].body, trace_id.to_string());
    let count_traced_rows = format!(
        "SELECT count(*) FROM recheck_outbox WHERE headers->>'traceparent' LIKE '00-{trace_id}-%'"
    );
    assert_eq!(fetch_scalar(&system.shop_pool, &count_traced_rows).await, 1);
    let metrics_url = format!("{}/metrics", system.env["SHOP_URL"]);
    wait_until("the embedded producer's metrics", async || {
        let response = get_http_client().get(&metrics_url).send().await.unwrap();
        response.text().await.unwrap().contains("recheck_published_total")
    })
    .await;
}
