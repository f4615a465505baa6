//! The demo's own schema, broker namespace and working directory.

use std::{fs, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use recheck::standalone::model::PairCounts;
use recheck_core::{
    Config, Settings,
    settings::{ConfigValue, PairSettings},
};
use recheck_rabbitmq::RabbitMqTransport;
use recheck_sql::{postgres, render_template, run_db_operation};
use recheck_testkit::{Process, TempDirectory, allocate_port, generate_unique_name};
use recheck_transport::TopologyManager;
use reqwest::Url;
use sqlx::{AssertSqlSafe, PgPool};

use crate::{client::AdminClient, init::generate_token};

const ORDERS_PER_TRANSACTION: u64 = 50;
const SETUP_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) struct DemoEnvironment {
    pub(super) settings: Settings,
    pub(super) pair: Arc<PairSettings>,
    pub(super) transport: RabbitMqTransport,
    working_directory: TempDirectory,
    schema_name: String,
    pool: PgPool,
    client: AdminClient,
}

impl DemoEnvironment {
    pub(super) fn new(amqp_url: &str, database_url: &str) -> Result<Self> {
        let working_directory = TempDirectory::new()?;
        let schema_name = generate_unique_name("recheck_demo");
        let mut database_url: Url = database_url.parse().context("--database-url is not a URL")?;
        database_url.query_pairs_mut().append_pair("options[search_path]", &schema_name);
        let values = [
            ("amqp", amqp_url.replace('\\', "\\\\").replace('"', "\\\"")),
            ("database", database_url.into()),
            ("name", schema_name.clone()),
            ("token", generate_token()),
            ("callback_port", allocate_port().to_string()),
            ("producer_port", allocate_port().to_string()),
        ];
        let config_path = working_directory.join("recheck.toml");
        fs::write(&config_path, render_template(include_str!("recheck.toml"), &values))?;

        let settings = Config::load(config_path)?.resolve()?;
        let database = ConfigValue {
            config_key: "--database-url".to_owned(),
            ..settings.get_producer("shop")?.database.clone()
        };
        Ok(Self {
            pair: settings.get_handler_pair("orders", "billing")?.clone(),
            pool: postgres::create_pool(&database, 2)?,
            client: AdminClient::new(&settings)?,
            transport: RabbitMqTransport::new(&settings, "demo")?,
            settings,
            working_directory,
            schema_name,
        })
    }

    /// `invoices` has no unique key, so that a duplicate effect would be visible.
    pub(super) async fn create_resources(&self) -> Result<()> {
        self.execute_sql(format!(
            "CREATE SCHEMA {};
             CREATE TABLE orders (id bigserial PRIMARY KEY, sku text, amount integer);
             CREATE TABLE invoices (order_id bigint, amount integer CHECK (amount > 0))",
            self.schema_name
        ))
        .await?;
        let mut setup = self.spawn_command(&["setup"])?;
        let status = setup.wait_for_exit(SETUP_TIMEOUT).await?;
        ensure!(status.success(), "`recheck setup` failed:\n{}", setup.read_output());
        Ok(())
    }

    /// Deletes the schema and the queues, because the user's own servers outlive the demo.
    pub(super) async fn delete_resources(&self) -> Result<()> {
        self.execute_sql(format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema_name)).await?;
        Ok(self.transport.delete_topology().await?)
    }

    /// Runs this executable with `arguments`, and logs to a file named after the subcommand.
    pub(super) fn spawn_command(&self, arguments: &[&str]) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).current_dir(self.working_directory.get_path());
        Process::spawn(&mut command, &self.working_directory.join(&format!("{}.log", arguments[0])))
    }

    pub(super) fn read_service_logs(&self) -> String {
        let read_log = |file_name| fs::read_to_string(self.working_directory.join(file_name));
        ["producer.log", "consumer.log", "callback.log"].into_iter().flat_map(read_log).collect()
    }

    pub(super) async fn insert_orders(&self, order_count: u64) -> Result<()> {
        for inserted_count in (0..order_count).step_by(ORDERS_PER_TRANSACTION as usize) {
            let row_count = ORDERS_PER_TRANSACTION.min(order_count - inserted_count);
            self.execute_sql(format!(
                "INSERT INTO orders (sku, amount) \
                 SELECT 'sku-' || n, 100 + n FROM generate_series(1, {row_count}) n"
            ))
            .await?;
        }
        Ok(())
    }

    pub(super) async fn count_rows(&self, from_clause: &str) -> Result<u64> {
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {from_clause}")));
        let count = run_db_operation("count the demo's rows", query.fetch_one(&self.pool)).await?;
        Ok(i64::unsigned_abs(count))
    }

    /// Returns zeros while the callback service is starting.
    pub(super) async fn get_ledger_counts(&self) -> PairCounts {
        let status = self.client.get_status().await.ok();
        status.and_then(|status| Some(status.pairs.first()?.counts)).unwrap_or_default()
    }

    pub(super) async fn execute_sql(&self, sql: String) -> Result<()> {
        let statement = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool);
        run_db_operation("write to the demo's database", statement).await?;
        Ok(())
    }
}
