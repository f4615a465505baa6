//! The running system of a chaos run: the replicas of each service, and a proxy for each link.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use recheck_testkit::Proxy;
use tokio::{task::JoinSet, time::sleep};

use super::{ChaosOptions, Fault, Link, Sabotage, list_pairs, servers::ChaosServers, workload};
use crate::{CALLBACK, CONSUMER, PRODUCER, Service, TestSystem};

const APPLICATION: &str = "application shipping orders";
/// The command line of each service.
pub(super) const SERVICES: [&str; 5] =
    [PRODUCER, CONSUMER, APPLICATION, "consumer charts", CALLBACK];

const SUPERVISION_INTERVAL: Duration = Duration::from_millis(50);
const COMMAND_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReplicaId {
    service: &'static str,
    index: usize,
}

enum ReplicaState {
    Running(Service),
    StoppedUntil(Instant),
}

struct LinkState {
    proxy: Proxy,
    /// When the link's current fault ends.
    restore_at: Instant,
}

pub(super) struct ChaosEnvironment {
    replicas: BTreeMap<ReplicaId, ReplicaState>,
    links: BTreeMap<Link, LinkState>,
    pub(super) system: TestSystem,
    servers: ChaosServers,
    sabotage: Option<Sabotage>,
    operator_commands: JoinSet<()>,
}

impl ChaosEnvironment {
    pub(super) async fn start(options: &ChaosOptions) -> Self {
        let servers = ChaosServers::start(options).await;
        let mut system = servers.create_system().await;
        configure_topics(&mut system, options);
        let backfill_row_count = if options.is_ordered { 0 } else { options.message_count / 50 };
        workload::create_initial_data(&system.shop_db, backfill_row_count).await;
        system.run_setup().await;

        let mut environment = Self {
            replicas: create_stopped_replicas(),
            links: start_link_proxies(&system).await,
            system,
            servers,
            sabotage: options.sabotage,
            operator_commands: JoinSet::new(),
        };
        environment.supervise_once().await;
        for pair in list_pairs() {
            environment.system.wait_for_sweep(pair).await;
        }
        if !options.is_ordered {
            environment.start_backfills(options);
        }
        environment
    }

    /// For `duration`, restarts replicas and restores links as their faults end.
    pub(super) async fn supervise_for(&mut self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while Instant::now() < deadline {
            self.supervise_once().await;
            sleep(SUPERVISION_INTERVAL).await;
        }
    }

    pub(super) async fn inject_fault(&mut self, fault: Fault) {
        match fault {
            Fault::Kill(service, index, duration) => {
                let state = ReplicaState::StoppedUntil(Instant::now() + duration);
                self.replicas.insert(ReplicaId { service, index }, state);
            }
            Fault::RestartBroker => self.servers.get_private_broker().restart().await.unwrap(),
            Fault::WipeBroker => self.servers.get_private_broker().wipe_data().await.unwrap(),
            Fault::CrashDatabase(server_index) => self.servers.restart_database(server_index).await,
            // These two ignore errors, because an earlier fault may have deleted the queue.
            Fault::Purge(queue) => _ = self.system.try_purge_queue(&queue.to_name_suffix()).await,
            Fault::Delete(queue) => _ = self.system.try_delete_queue(&queue.to_name_suffix()).await,
            Fault::Pause(pair, duration) => {
                let pause = self.retry_operator_command(pair, "pause", &[]);
                let resume = self.retry_operator_command(pair, "resume", &[]);
                self.operator_commands.spawn(async move {
                    pause.await;
                    sleep(duration).await;
                    resume.await;
                });
            }
            Fault::Rewind(pair) => {
                let rewind = self.retry_operator_command(pair, "rewind", &["--since", "2s"]);
                self.operator_commands.spawn(rewind);
            }
            Fault::Cut(link, duration) => self.schedule_restore(link, duration).drop_connections(),
            Fault::Freeze(link, duration) => {
                self.schedule_restore(link, duration).freeze_connections();
            }
        }
    }

    /// Waits until every backfill, pause, resume and rewind command has succeeded.
    pub(super) async fn wait_for_operator_commands(&mut self) {
        while !self.operator_commands.is_empty() {
            self.supervise_for(Duration::from_millis(100)).await;
            while self.operator_commands.try_join_next().is_some() {}
        }
    }

    /// Backfills the orders at a rate that is low enough to overlap many of the faults.
    fn start_backfills(&mut self, options: &ChaosOptions) {
        let rate = (options.message_count / 10 / options.min_fault_count as i64).max(100);
        for pair in list_pairs().filter(|pair| pair.starts_with("orders")) {
            let backfill =
                self.retry_operator_command(pair, "backfill", &["--rate", &rate.to_string()]);
            self.operator_commands.spawn(backfill);
        }
    }

    /// Schedules `link` to be restored after `duration`, and returns its proxy.
    fn schedule_restore(&mut self, link: Link, duration: Duration) -> &Proxy {
        let state = self.links.get_mut(&link).unwrap();
        state.restore_at = Instant::now() + duration;
        &state.proxy
    }

    /// Returns a future that runs `recheck <subcommand>` on `pair` until it succeeds.
    fn retry_operator_command(
        &self,
        pair: &str,
        subcommand: &str,
        extra_arguments: &[&str],
    ) -> impl Future<Output = ()> + use<> {
        let (topic, consumer) = pair.split_once('/').unwrap();
        let arguments = [&[subcommand, topic, "--consumer", consumer], extra_arguments].concat();
        let mut command = tokio::process::Command::from(self.system.build_command(&arguments));
        async move {
            while !command.kill_on_drop(true).output().await.unwrap().status.success() {
                sleep(COMMAND_RETRY_DELAY).await;
            }
        }
    }

    async fn supervise_once(&mut self) {
        let now = Instant::now();
        for link in self.links.values().filter(|link| link.restore_at <= now) {
            link.proxy.restore_connections();
        }
        for (&replica, state) in &mut self.replicas {
            let should_start = match state {
                ReplicaState::StoppedUntil(restart_at) => *restart_at <= now,
                ReplicaState::Running(service) => has_exited(replica, service),
            };
            if should_start {
                *state = ReplicaState::Running(spawn_replica(&self.system, &self.links, replica));
            }
        }
        if self.sabotage == Some(Sabotage::EmptyInbox) {
            self.system.billing_db.try_execute("DELETE FROM recheck_inbox").await.ok();
        }
    }
}

/// Panics on an unexpected exit. Only the application may exit, with code 1: the library returns
/// an error if its database is unavailable at start-up.
fn has_exited(replica: ReplicaId, service: &mut Service) -> bool {
    let Some(status) = service.get_exit_status() else { return false };
    assert!(
        replica.service == APPLICATION && status.code() == Some(1),
        "replica {} of `{}` exited with {status}",
        replica.index,
        replica.service
    );
    true
}

/// Each service has two replicas, and the consumers that must process every message have three.
fn create_stopped_replicas() -> BTreeMap<ReplicaId, ReplicaState> {
    let mut replicas = BTreeMap::new();
    for service in SERVICES {
        let replica_count = if matches!(service, CONSUMER | APPLICATION) { 3 } else { 2 };
        for index in 0..replica_count {
            replicas
                .insert(ReplicaId { service, index }, ReplicaState::StoppedUntil(Instant::now()));
        }
    }
    replicas
}

async fn start_link_proxies(system: &TestSystem) -> BTreeMap<Link, LinkState> {
    let mut links = BTreeMap::new();
    for link in Link::ALL {
        let proxy = Proxy::start(&system.env[link.get_url_variable()]).await.unwrap();
        links.insert(link, LinkState { proxy, restore_at: Instant::now() });
    }
    links
}

fn spawn_replica(
    system: &TestSystem,
    links: &BTreeMap<Link, LinkState>,
    replica: ReplicaId,
) -> Service {
    let mut builder = system.prepare_service(replica.service);
    if replica.index > 0 {
        builder = builder.with_free_port();
    }
    for (link, state) in links.iter().filter(|(link, _)| link.is_used_by(replica.service)) {
        builder = builder.with_env(link.get_url_variable(), state.proxy.get_url());
    }
    builder.spawn()
}

/// Sends versioned orders to a `sql` sink and to a Rust handler, and payments through the outbox.
fn configure_topics(system: &mut TestSystem, options: &ChaosOptions) {
    system.add_outbox_topic("payments");
    system.add_sql_sink("orders", "shipping");
    system.remove_config_key("topics.orders.to.shipping.sql");
    system.add_sql_sink("payments", "charts");
    let is_ordered = options.is_ordered && options.sabotage != Some(Sabotage::NoOrder);
    let sweep_interval = if options.sabotage == Some(Sabotage::NoSweep) { "1h" } else { "3s" };
    system.merge_config(&format!(
        r#"[topics.orders]
        version = "revision"
        recheck_after = "2s"
        sweep_every = "{sweep_interval}"
        ordered = {is_ordered}
        to.shipping.replay_after = "2s"

        [topics.payments]
        recheck_after = "2s"
        sweep_every = "{sweep_interval}"
        ordered = {is_ordered}
        to.billing.max_queue_size = "256 KiB"
        to.charts.sample = 0.3"#
    ));
}
