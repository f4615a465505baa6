//! Installs a service's logger and its trace exporter.

use std::{
    env,
    io::{IsTerminal, stderr},
    time::Duration,
};

use anyhow::Result;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use recheck_core::ConfigError;
use tracing_subscriber::{
    EnvFilter,
    filter::{FilterExt, filter_fn},
    fmt,
    prelude::*,
};

const ENDPOINT_VARIABLE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACES_ENDPOINT_VARIABLE: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
/// The drivers' logs are off by default, because they duplicate the errors that Recheck logs.
const DEFAULT_LOG_FILTER: &str = "off,recheck=info";
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Flushes the buffered spans when it is dropped.
pub(crate) struct Telemetry {
    tracer_provider: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Logs to standard error: as text if that is a terminal, and otherwise as JSON.
    pub(crate) fn install(service_name: &str) -> Result<Self> {
        let log_filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| DEFAULT_LOG_FILTER.into())
            .and(filter_fn(|metadata| metadata.is_event()));
        let log_layer = fmt::layer().with_writer(stderr).with_target(false);
        let log_layer = if stderr().is_terminal() {
            log_layer.boxed()
        } else {
            log_layer.json().flatten_event(true).boxed()
        };
        let tracer_provider = create_tracer_provider(service_name)?;
        let trace_layer = tracer_provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer().with_tracer(provider.tracer("recheck")).with_filter(
                filter_fn(|metadata| {
                    metadata.is_span() && metadata.target().starts_with("recheck")
                }),
            )
        });
        let registry = tracing_subscriber::registry();
        registry.with(log_layer.with_filter(log_filter)).with(trace_layer).init();
        Ok(Self { tracer_provider })
    }
}

/// Returns `None` unless an OTLP endpoint is set in the environment.
fn create_tracer_provider(service_name: &str) -> Result<Option<SdkTracerProvider>, ConfigError> {
    let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
    if !is_set(ENDPOINT_VARIABLE) && !is_set(TRACES_ENDPOINT_VARIABLE) {
        return Ok(None);
    }
    let exporter = SpanExporter::builder().with_http().build().map_err(|_| {
        let problem = "expected the URL of an OTLP/HTTP collector, such as http://127.0.0.1:4318";
        ConfigError::new(ENDPOINT_VARIABLE, problem)
    })?;
    let service_name = env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| service_name.to_owned());
    let resource = Resource::builder().with_service_name(service_name).build();
    let builder = SdkTracerProvider::builder().with_resource(resource);
    Ok(Some(builder.with_batch_exporter(exporter).build()))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.tracer_provider {
            provider.shutdown_with_timeout(FLUSH_TIMEOUT).ok();
        }
    }
}
