//! Assembles and starts the callback service.

use std::sync::Arc;

use recheck_core::Settings;
use recheck_runtime::{
    Clock, RetrySupervisor, StartError, Tasks,
    http::{ServerOptions, start_server},
};
use recheck_transport::Transport;

use crate::{
    http::{AccessControl, build_router},
    ledger::open_ledger,
    operations::Operations,
    producer_client::create_producer_clients,
    traffic::TrafficHistory,
    workers::{WorkerDependencies, create_alert_webhook, initialize_ledger, spawn_workers},
};

/// Starts the callback service in `tasks`.
///
/// The HTTP server starts first, so that health probes are answered while this function waits for
/// an unavailable ledger. The workers start once the ledger is migrated.
pub async fn start(
    settings: &Settings,
    transport: Arc<dyn Transport>,
    tasks: &mut Tasks,
) -> Result<(), StartError> {
    let settings = Arc::new(settings.clone());
    // The tokens are validated first, because opening a SQLite ledger creates and locks its file.
    let access = AccessControl::from_settings(&settings.callback)?;
    let alert_sink = create_alert_webhook(&settings.alerts)?;
    let producers = create_producer_clients(&settings)?;
    let ledger = open_ledger(&settings)?;
    let traffic = Arc::new(TrafficHistory::default());
    let operations = Operations::new(
        settings.clone(),
        ledger.clone(),
        transport.clone(),
        producers.clone(),
        traffic.clone(),
    );
    let server_options = ServerOptions {
        listen: &settings.callback.listen,
        tls: Some(&settings.callback.server_tls),
        health: tasks.get_health(),
        routes: build_router(Arc::new(operations), &settings, access),
    };
    start_server(tasks, server_options).await?;

    RetrySupervisor::new("starting", "callback")
        .retry_while_unavailable(|| initialize_ledger(&*ledger, &settings))
        .await?;
    let clock = Clock::system();
    let dependencies =
        WorkerDependencies { settings, ledger, transport, producers, traffic, alert_sink, clock };
    spawn_workers(dependencies, tasks);
    Ok(())
}
