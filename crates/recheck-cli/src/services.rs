//! `recheck producer`, `recheck consumer` and `recheck callback`.

use std::pin::pin;

use anyhow::Result;
use recheck::standalone::{start_callback, start_consumer, start_producers};
use recheck_core::Settings;
use recheck_runtime::{StartError, Tasks, prometheus};
use tokio::signal::unix::{SignalKind, signal};

use crate::telemetry::Telemetry;

pub(crate) async fn run_producers(settings: &Settings, names: &[String]) -> Result<()> {
    let start = async |tasks: &mut Tasks| start_producers(settings, names, tasks).await;
    run_service(settings, &names.join("+"), start).await
}

pub(crate) async fn run_consumer(settings: &Settings, name: &str) -> Result<()> {
    run_service(settings, name, async |tasks| start_consumer(settings, name, tasks).await).await
}

pub(crate) async fn run_callback(settings: &Settings) -> Result<()> {
    run_service(settings, "callback", async |tasks| start_callback(settings, tasks).await).await
}

/// Starts a service, and runs it until `SIGTERM` or `SIGINT`.
async fn run_service(
    settings: &Settings,
    service_name: &str,
    start: impl AsyncFnOnce(&mut Tasks) -> Result<(), StartError>,
) -> Result<()> {
    let mut termination = pin!(listen_for_termination()?);
    let _telemetry = Telemetry::install(service_name)?;
    let mut tasks = Tasks::default();
    prometheus::install_exporter(&mut tasks);
    tokio::select! {
        result = start(&mut tasks) => result?,
        () = &mut termination => return Ok(()),
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    tasks.into_running(settings.shutdown_timeout).run_until(termination).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Installs the signal handlers now. The returned future completes on the first `SIGTERM` or
/// `SIGINT`.
pub(crate) fn listen_for_termination() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
