//! Propagation of W3C trace context through message headers.

use std::collections::HashMap;

use opentelemetry::{Context, propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use recheck_core::{Envelope, Headers, Topic};
use tracing::{Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

const TRACE_PARENT_HEADER: &str = "traceparent";
const TRACE_STATE_HEADER: &str = "tracestate";

/// Returns the headers that propagate the current trace context, or none if no span is active.
pub fn get_current_headers() -> Headers {
    let context = Context::current();
    if !context.has_active_span() {
        return Headers::new();
    }
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&context, &mut headers);
    headers.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Adds `trace_headers` to `message`, unless it already has a `traceparent` header or would then
/// fail validation.
pub fn attach_context(message: &mut Envelope, trace_headers: &Headers) {
    if !trace_headers.is_empty() && !message.headers.contains_key(TRACE_PARENT_HEADER) {
        let original_headers = message.headers.clone();
        message.headers.extend(trace_headers.clone());
        if message.validate().is_err() {
            message.headers = original_headers;
        }
    }
}

/// The operation that a message span describes.
#[derive(Debug, Clone, Copy)]
pub enum Operation<'a> {
    /// Publishing of the first delivery.
    Publish,
    /// Publishing of a redelivery.
    Redeliver,
    /// Processing by the named consumer.
    Process(&'a str),
}

/// Creates a span in the trace of `message`, or a disabled span if it has no `traceparent` header.
/// `system_name` is the `messaging.system` attribute, such as `rabbitmq`.
pub fn create_message_span(
    system_name: &str,
    operation: Operation<'_>,
    topic: &Topic,
    message: &Envelope,
    attempt: u32,
) -> Span {
    if !message.headers.contains_key(TRACE_PARENT_HEADER) {
        return Span::none();
    }
    let (operation_name, span_kind, consumer) = match operation {
        Operation::Publish => ("publish", "producer", None),
        Operation::Redeliver => ("redeliver", "producer", None),
        Operation::Process(consumer) => ("process", "consumer", Some(consumer)),
    };
    let span = tracing::info_span!(
        parent: None,
        "message",
        otel.name = format!("{operation_name} {topic}"),
        otel.kind = span_kind,
        otel.status_description = Empty,
        messaging.system = system_name,
        messaging.operation.name = operation_name,
        messaging.destination.name = topic.as_str(),
        messaging.consumer.group.name = consumer,
        messaging.message.id = message.id.as_str(),
        recheck.attempt = i64::from(attempt),
    );
    // `set_parent` fails only if no OpenTelemetry layer records the span.
    span.set_parent(extract_context(&message.headers)).ok();
    span
}

fn extract_context(headers: &Headers) -> Context {
    let carrier: HashMap<_, _> = [TRACE_PARENT_HEADER, TRACE_STATE_HEADER]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), headers.get(name)?.clone())))
        .collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

/// Returns the span for a handler call: the message span if there is exactly one, and otherwise a
/// batch span with links to all `message_spans`.
pub fn create_handler_span(message_spans: &[Span]) -> Span {
    match message_spans {
        [span] => span.clone(),
        _ if message_spans.iter().all(Span::is_none) => Span::none(),
        _ => {
            let batch_span = tracing::info_span!(
                parent: None,
                "batch",
                messaging.batch.message_count = message_spans.len()
            );
            for span in message_spans {
                batch_span.add_link(span.context().span().span_context().clone());
            }
            batch_span
        }
    }
}

/// Sets the status of a span from [`create_message_span`] to `error`.
pub fn record_error(span: &Span, error: &str) {
    span.record("otel.status_description", error);
}
