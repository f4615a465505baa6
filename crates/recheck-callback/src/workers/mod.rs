//! The background tasks. They perform I/O, and leave every decision to the state layer.
//!
//! Each pair has its own repair, order and sweep workers, so an unavailable producer delays no
//! other producer's pairs. The first argument of each `RetrySupervisor` is a documented value of
//! the metric label `task`.

mod active_pairs;
mod alert_notifier;
mod gauges;
mod intake;
mod maintenance;
mod marker_sender;
mod monitor;
mod order;
mod repair;
mod sweep;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use recheck_core::Settings;
use recheck_runtime::{Clock, Phase, StartError, Tasks};
use recheck_transport::{CallbackQueue, Transport, TransportError};

pub(crate) use self::alert_notifier::create_alert_webhook;
pub use self::alert_notifier::validate_alert_webhook;
use self::{
    active_pairs::{ActivePairScanner, ActivePairs},
    alert_notifier::{AlertNotifier, AlertSink},
    intake::IntakeWorker,
    maintenance::MaintenanceWorker,
    marker_sender::MarkerSender,
    monitor::{StatusMonitor, compute_monitor_interval},
    order::OrderWorker,
    repair::RepairWorker,
    sweep::SweepWorker,
};
use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    operations::StatusReader,
    producer_client::{ProducerCallError, ProducerClients},
    state::PairChangeSet,
    traffic::TrafficHistory,
};

/// The failure of one pass of a worker, which then retries with backoff.
#[derive(Debug, thiserror::Error)]
enum WorkerError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Producer(#[from] ProducerCallError),
}

/// The arguments of [`spawn_workers`], which gives each worker only the parts that it uses.
pub(crate) struct WorkerDependencies {
    pub(crate) settings: Arc<Settings>,
    pub(crate) ledger: Arc<dyn Ledger>,
    pub(crate) transport: Arc<dyn Transport>,
    /// Must have a client for every topic in `settings`.
    pub(crate) producers: ProducerClients,
    pub(crate) traffic: Arc<TrafficHistory>,
    /// `None` if `alerts.url` is not set.
    pub(crate) alert_sink: Option<Box<dyn AlertSink>>,
    pub(crate) clock: Clock,
}

/// Migrates the ledger and registers every configured pair. It must precede [`spawn_workers`].
pub(crate) async fn initialize_ledger(
    ledger: &dyn Ledger,
    settings: &Settings,
) -> Result<(), StartError> {
    ledger.migrate_schema().await?;
    for pair in settings.pairs.keys() {
        ledger
            .update_pair(pair, EntrySelection::None, PairChangeSet::register_pair)
            .await
            .map_err(LedgerError::into_start_error)?;
    }
    Ok(())
}

pub(crate) fn spawn_workers(dependencies: WorkerDependencies, tasks: &mut Tasks) {
    spawn_intake_workers(&dependencies, tasks);
    spawn_pair_workers(&dependencies, tasks);

    let WorkerDependencies { settings, ledger, transport, traffic, alert_sink, .. } = dependencies;
    let monitor = StatusMonitor {
        settings: settings.clone(),
        ledger: ledger.clone(),
        status_reader: StatusReader::new(settings.clone(), ledger.clone(), transport),
        traffic,
    };
    tasks.spawn(Phase::Intake, |shutdown| monitor.run_until_shutdown(shutdown));
    if let Some(sink) = alert_sink {
        let poll_interval = compute_monitor_interval(&settings) / 2;
        let notifier = AlertNotifier { ledger: ledger.clone(), sink, poll_interval };
        tasks.spawn(Phase::Intake, |shutdown| notifier.run_until_shutdown(shutdown));
    }
    let maintenance = MaintenanceWorker { settings, ledger };
    tasks.spawn(Phase::Intake, |shutdown| maintenance.run_until_shutdown(shutdown));
}

fn spawn_intake_workers(dependencies: &WorkerDependencies, tasks: &mut Tasks) {
    let transport = &dependencies.transport;
    for queue in CallbackQueue::ALL {
        let worker = IntakeWorker {
            queue,
            settings: dependencies.settings.clone(),
            ledger: dependencies.ledger.clone(),
            subscriber: transport.clone(),
            queue_monitor: transport.clone(),
            clock: dependencies.clock,
        };
        let supervisor =
            tasks.get_health().register_task("reading", transport.get_callback_queue_name(queue));
        tasks.spawn(Phase::Intake, |shutdown| worker.run_until_shutdown(supervisor, shutdown));
    }
}

fn spawn_pair_workers(dependencies: &WorkerDependencies, tasks: &mut Tasks) {
    let WorkerDependencies { settings, ledger, transport, producers, .. } = dependencies;
    let active_pairs = ActivePairs::default();
    let marker_sender = MarkerSender::new(transport.create_report_publisher());
    for (pair, pair_settings) in &settings.pairs {
        let repair = RepairWorker {
            settings: pair_settings.clone(),
            ledger: ledger.clone(),
            producer: producers[&pair.topic].clone(),
            queue_monitor: transport.clone(),
            topology: transport.clone(),
            pause_flags: transport.clone(),
            marker_sender: marker_sender.clone(),
            active_pairs: active_pairs.clone(),
        };
        let order = OrderWorker {
            settings: pair_settings.clone(),
            ledger: ledger.clone(),
            active_pairs: active_pairs.clone(),
        };
        let sweep = SweepWorker {
            settings: pair_settings.clone(),
            ledger: ledger.clone(),
            producer: producers[&pair.topic].clone(),
            marker_sender: marker_sender.clone(),
        };
        tasks.spawn(Phase::Intake, |shutdown| repair.run_until_shutdown(shutdown));
        tasks.spawn(Phase::Intake, |shutdown| order.run_until_shutdown(shutdown));
        tasks.spawn(Phase::Intake, |shutdown| sweep.run_until_shutdown(shutdown));
    }
    let scanner = ActivePairScanner::new(settings, ledger.clone(), active_pairs);
    tasks.spawn(Phase::Intake, |shutdown| scanner.run_until_shutdown(shutdown));
}
