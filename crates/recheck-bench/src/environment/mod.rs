//! The databases, queues and configuration of one run, which no other run shares.

mod database;
mod preload;
mod servers;
mod status;

use std::{env, fs, io, net::SocketAddr, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes};
use recheck::Config;
use recheck_core::{Settings, settings::PairSettings};
use recheck_rabbitmq::RabbitMqTransport;
use recheck_sql::Pool;
use recheck_testkit::{Engine, Process, TempDirectory, allocate_port, generate_unique_name};
use recheck_transport::TopologyManager;
use tokio::{net::TcpListener, task::JoinSet};

pub(crate) use self::servers::Servers;
use crate::{
    case::{Case, ConsumerKind, WriteMode},
    workload::WRITER_COUNT,
};

/// If this environment variable is set, the benchmark's executable runs the `recheck` command.
pub(crate) const CHILD_PROCESS_VARIABLE: &str = "RECHECK_BENCH_CHILD";
pub(crate) const RUN_TIMEOUT: Duration = Duration::from_mins(15);
pub(crate) const TOKEN: &str = "bench";
const CONFIG_FILE_NAME: &str = "recheck.toml";
const ORDERS_TABLE: &str = "orders (id bigint PRIMARY KEY, amount bigint, note text)";
const INVOICES_TABLE: &str = "invoices (order_id bigint, amount bigint)";

pub(crate) struct Environment {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) shop_pool: Pool,
    pub(crate) billing_pool: Pool,
    pub(crate) callback_url: String,
    pub(crate) http_client: reqwest::Client,
    /// `None` if the ledger is on SQLite.
    ledger_url: Option<String>,
    working_directory: TempDirectory,
    _webhook_server: JoinSet<io::Result<()>>,
}

impl Environment {
    /// Uses the default settings, except that `recheck_after` and `sweep_every` are short enough
    /// for re-checks and sweeps to happen during the run.
    pub(crate) async fn new(servers: &Servers, case: &Case) -> Result<Self> {
        let shop_url = servers.create_database(case.engine).await?;
        let billing_url = servers.create_database(case.engine).await?;
        let ledger_url = match case.has_postgres_ledger {
            true => Some(servers.create_database(Engine::Postgres).await?),
            false => None,
        };
        let mut webhook_server = JoinSet::new();
        let topics = render_topics_config(case, start_webhook_server(&mut webhook_server).await?);
        let callback_address = format!("127.0.0.1:{}", allocate_port());
        let producer_address = format!("127.0.0.1:{}", allocate_port());
        let broker_url = servers.rabbitmq.get_url();
        let namespace = generate_unique_name("bench");
        let ledger = ledger_url.as_ref().map(|url| format!("ledger = '{url}'")).unwrap_or_default();
        let config_text = format!(
            "broker = {{ url = '{broker_url}', namespace = '{namespace}' }}
             callback = {{ listen = '{callback_address}', url = 'http://{callback_address}', token = '{TOKEN}', {ledger} }}
             producers.shop = {{ listen = '{producer_address}', url = 'http://{producer_address}', token = '{TOKEN}', database = '{shop_url}' }}
             consumers.billing.database = '{billing_url}'\n{topics}"
        );
        let working_directory = TempDirectory::new()?;
        fs::write(working_directory.join(CONFIG_FILE_NAME), &config_text)?;
        let config: Config = config_text.parse()?;
        Ok(Self {
            settings: config.resolve()?,
            config,
            shop_pool: database::initialize_database(&shop_url, ORDERS_TABLE, WRITER_COUNT + 12)
                .await?,
            billing_pool: database::initialize_database(&billing_url, INVOICES_TABLE, 10).await?,
            callback_url: format!("http://{callback_address}"),
            http_client: create_http_client()?,
            ledger_url,
            working_directory,
            _webhook_server: webhook_server,
        })
    }

    /// Replaces `pattern` in the configuration file. Running services do not reload it.
    pub(crate) fn replace_in_config(&mut self, pattern: &str, replacement: &str) -> Result<()> {
        let path = self.working_directory.join(CONFIG_FILE_NAME);
        let config_text = fs::read_to_string(&path)?.replace(pattern, replacement);
        self.config = config_text.parse()?;
        self.settings = self.config.resolve()?;
        Ok(fs::write(path, config_text)?)
    }

    pub(crate) fn get_first_pair(&self) -> Result<&Arc<PairSettings>> {
        self.settings.pairs.values().next().context("the configuration has no pair")
    }

    pub(crate) fn create_transport(&self, client_name: &str) -> Result<RabbitMqTransport> {
        Ok(RabbitMqTransport::new(&self.settings, client_name)?)
    }

    /// Starts `recheck` with the space-separated `arguments`.
    pub(crate) fn spawn_service(&self, arguments: &str) -> Result<Process> {
        Process::spawn(&mut self.build_command(arguments)?, &self.working_directory.join("log"))
    }

    /// Runs `recheck` with the space-separated `arguments`, and fails if its exit code is not 0.
    pub(crate) async fn run_command(&self, arguments: &str) -> Result<()> {
        let output = tokio::process::Command::from(self.build_command(arguments)?).output().await?;
        ensure!(output.status.success(), "`recheck {arguments}` failed: {output:?}");
        Ok(())
    }

    fn build_command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(arguments.split(' '))
            .env(CHILD_PROCESS_VARIABLE, "1")
            .current_dir(self.working_directory.get_path());
        Ok(command)
    }

    /// Checks the row counts, and then deletes the run's queues and PostgreSQL tables.
    pub(crate) async fn verify_and_clean_up(
        self,
        expected_order_count: u64,
        expected_invoice_count: u64,
    ) -> Result<()> {
        self.verify_row_counts(expected_order_count, expected_invoice_count).await?;
        self.create_transport("bench")?.delete_topology().await?;
        self.drop_postgres_tables().await
    }
}

fn create_http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()
}

/// Starts the target of the `url` sink, which reads each request body and responds with 200.
async fn start_webhook_server(tasks: &mut JoinSet<io::Result<()>>) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tasks.spawn(axum::serve(listener, Router::new().fallback(async |_: Bytes| ())).into_future());
    Ok(address)
}

fn render_topics_config(case: &Case, webhook_address: SocketAddr) -> String {
    let sink = match case.consumer {
        ConsumerKind::SqlSink => {
            r#"sql = "INSERT INTO invoices VALUES ($1::bigint, ($2::json->>'amount')::bigint)""#
                .to_owned()
        }
        ConsumerKind::UrlSink => {
            format!("url = 'http://{webhook_address}', secret = '{}'", "A".repeat(32))
        }
        _ => String::new(),
    };
    let source = match case.write_mode {
        WriteMode::Outbox => "outbox = true",
        WriteMode::OrderedOutbox => "outbox = true, ordered = true",
        WriteMode::InMemory => "custom = true",
        _ => "table = 'orders', key = 'id', columns = ['id', 'amount', 'note']",
    };
    let render_topic = |index| {
        format!(
            "topics.{} = {{ producer = 'shop', {source}, recheck_after = '2s', sweep_every = '{}s', to.billing = {{ {sink} }} }}\n",
            case.format_topic_name(index),
            case.sweep_interval_seconds
        )
    };
    (0..case.pair_count).map(render_topic).collect()
}
