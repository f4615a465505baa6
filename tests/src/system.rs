//! The system under test: its databases, broker namespace and configuration file.

use std::{collections::BTreeMap, fs, path::PathBuf};

use recheck::Config;
use recheck_testkit::{
    Engine, PostgresServer, TempDirectory, allocate_port, create_shared_database,
    generate_unique_name, get_shared_rabbitmq,
};
use sqlx::PgPool;
use toml::{Table, Value};

use crate::{TestDatabase, amqp::CachedConnection};

const LOG_TAIL_LINE_COUNT: usize = 12;

const BASE_CONFIG: &str = r#"
shutdown_timeout = "4s"
broker.url = "${AMQP_URL}"
callback = { listen = "127.0.0.1:${PORT}", url = "${CALLBACK_URL}", token = "callback-token" }
consumers.billing = { listen = "127.0.0.1:${PORT}", database = "${BILLING_DB}" }

[producers.shop]
listen = "127.0.0.1:${PORT}"
url = "${SHOP_URL}"
token = "shop-token"
database = "${SHOP_DB}"

[topics.orders]
producer = "shop"
table = "orders"
key = "id"
columns = ["id", "sku"]
recheck_after = "1s"
sweep_every = "500ms"
"#;

/// The producer `shop` publishes its `orders` table to the consumer `billing`, which inserts one
/// row into `effects` for each message. `effects` has no unique key, so a duplicate is detectable.
///
/// The constructors create these two tables, but do not run `recheck setup` or start a service.
pub struct TestSystem {
    /// The producer's database. Usable on PostgreSQL only.
    pub shop_pool: PgPool,
    /// The consumer's database. Usable on PostgreSQL only.
    pub billing_pool: PgPool,
    /// The producer's database, on any engine.
    pub shop_db: TestDatabase,
    /// The consumer's database, on any engine.
    pub billing_db: TestDatabase,
    /// The value of `broker.namespace`, unique to this system.
    pub namespace: String,
    /// The environment variables passed to every child process.
    pub env: BTreeMap<&'static str, String>,
    pub producer_port: u16,
    pub(crate) callback_port: u16,
    pub(crate) working_directory: TempDirectory,
    pub(crate) polling_connection: CachedConnection,
    config_table: Table,
}

impl TestSystem {
    /// Creates a system on the shared RabbitMQ and PostgreSQL servers.
    pub async fn new() -> Self {
        Self::with_engine(Engine::Postgres).await
    }

    /// Creates a system on the shared RabbitMQ server and the shared server for `engine`.
    pub async fn with_engine(engine: Engine) -> Self {
        let (rabbitmq, shop_url, billing_url) = tokio::join!(
            get_shared_rabbitmq(),
            create_shared_database(engine),
            create_shared_database(engine)
        );
        Self::with_urls(&rabbitmq.get_url(), shop_url, billing_url).await
    }

    /// Creates a system with a new database on each of `shop_server` and `billing_server`.
    pub async fn with_servers(
        amqp_url: &str,
        shop_server: &PostgresServer,
        billing_server: &PostgresServer,
    ) -> Self {
        let shop_url = shop_server.create_database().await.unwrap();
        let billing_url = billing_server.create_database().await.unwrap();
        Self::with_urls(amqp_url, shop_url, billing_url).await
    }

    /// Creates a system on the empty databases at `shop_url` and `billing_url`.
    pub async fn with_urls(amqp_url: &str, shop_url: String, billing_url: String) -> Self {
        let shop_db = TestDatabase::from_url(&shop_url);
        let billing_db = TestDatabase::from_url(&billing_url);
        tokio::join!(create_orders_table(&shop_db), create_effects_table(&billing_db));
        let producer_port = allocate_port();
        let callback_port = allocate_port();
        let mut system = Self {
            shop_pool: shop_db.get_postgres_pool(),
            billing_pool: billing_db.get_postgres_pool(),
            shop_db,
            billing_db,
            namespace: generate_unique_name("test"),
            env: BTreeMap::from([
                ("AMQP_URL", amqp_url.to_owned()),
                ("SHOP_DB", shop_url),
                ("BILLING_DB", billing_url),
                ("SHOP_URL", format!("http://127.0.0.1:{producer_port}")),
                ("CALLBACK_URL", format!("http://127.0.0.1:{callback_port}")),
            ]),
            producer_port,
            callback_port,
            working_directory: TempDirectory::new().unwrap(),
            polling_connection: CachedConnection::default(),
            config_table: BASE_CONFIG.parse().unwrap(),
        };
        system.merge_config(&format!("broker.namespace = {:?}", system.namespace));
        system.add_sql_sink("orders", "billing");
        system
    }

    /// Merges `toml_fragment` into `recheck.toml`. Running processes are not affected.
    pub fn merge_config(&mut self, toml_fragment: &str) {
        merge_tables(&mut self.config_table, toml_fragment.parse().unwrap());
        self.write_config_file();
    }

    /// Removes `dotted_key` from `recheck.toml`. Panics if the key is not set.
    pub fn remove_config_key(&mut self, dotted_key: &str) {
        let (parent_path, key) = dotted_key.rsplit_once('.').unwrap();
        let parent_table = parent_path
            .split('.')
            .fold(&mut self.config_table, |table, name| table[name].as_table_mut().unwrap());
        parent_table.remove(key).unwrap();
        self.write_config_file();
    }

    /// Adds the pair `topic/consumer`, with a `sql` sink that inserts into `effects`.
    pub fn add_sql_sink(&mut self, topic: &str, consumer: &str) {
        self.merge_config(&format!(
            r#"consumers.{consumer} = {{ listen = "127.0.0.1:${{PORT}}", database = "${{BILLING_DB}}" }}
            [topics.{topic}.to.{consumer}]
            sql = "INSERT INTO effects (topic, consumer, id, body) VALUES ('{topic}', '{consumer}', $1, $2)"
            backoff = "100ms""#
        ));
    }

    /// Adds an outbox topic with the producer `shop` and the consumer `billing`.
    pub fn add_outbox_topic(&mut self, topic: &str) {
        self.merge_config(&format!(
            r#"[topics.{topic}]
            producer = "shop"
            outbox = true
            recheck_after = "1s"
            sweep_every = "500ms""#
        ));
        self.add_sql_sink(topic, "billing");
    }

    /// Sets `callback.ledger` to a new database on `server`, and returns a pool for it.
    pub async fn use_postgres_ledger(&mut self, server: &PostgresServer) -> PgPool {
        self.env.insert("LEDGER_URL", server.create_database().await.unwrap());
        self.merge_config(r#"callback.ledger = "${LEDGER_URL}""#);
        PgPool::connect_lazy(&self.env["LEDGER_URL"]).unwrap()
    }

    /// Builds the configuration for an embedded service that listens on `port`. The variables in
    /// `env` are substituted here, because they are not set in the test's own process.
    pub fn build_config(&self, port: u16) -> Config {
        let variables = self.env.clone().into_iter().chain([("PORT", port.to_string())]);
        let config_text = variables.fold(self.config_table.to_string(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), &value)
        });
        config_text.parse().unwrap()
    }

    /// Resolves `relative_path` against the working directory of the child processes.
    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.working_directory.join(relative_path)
    }

    /// Prints the last lines of each `.log` file in the working directory to stderr.
    pub fn print_logs(&self) {
        let entries =
            fs::read_dir(self.working_directory.get_path()).into_iter().flatten().flatten();
        let log_paths = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("log".as_ref()));
        for log_path in log_paths {
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            let lines: Vec<_> = log.lines().map(|line| format!("{line:.400}")).collect();
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..];
            eprintln!("--- {}\n{}", log_path.display(), tail.join("\n"));
        }
    }

    /// Replaces the file atomically, so that a starting process never reads a partial write.
    fn write_config_file(&self) {
        let temporary_path = self.get_path("recheck.toml.new");
        fs::write(&temporary_path, self.config_table.to_string()).unwrap();
        fs::rename(temporary_path, self.get_path("recheck.toml")).unwrap();
    }
}

impl Drop for TestSystem {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
    }
}

async fn create_orders_table(database: &TestDatabase) {
    let id_type = database.select_dialect_sql("bigserial", "bigint AUTO_INCREMENT");
    let text_type = get_text_type(database);
    let sql = format!(
        "CREATE TABLE orders \
         (id {id_type} PRIMARY KEY, sku {text_type}, revision integer DEFAULT 1, note {text_type})"
    );
    database.execute(&sql).await;
}

/// The column `n` records the insertion order.
async fn create_effects_table(database: &TestDatabase) {
    let serial_type = database.select_dialect_sql("bigserial", "serial");
    let text_type = get_text_type(database);
    let sql = format!(
        "CREATE TABLE effects \
         (topic {text_type}, consumer {text_type}, id {text_type}, body {text_type}, n {serial_type})"
    );
    database.execute(&sql).await;
}

/// Returns a case-sensitive column type for text of any length.
fn get_text_type(database: &TestDatabase) -> &'static str {
    database.select_dialect_sql("text", "longtext COLLATE utf8mb4_bin")
}

fn merge_tables(target: &mut Table, source: Table) {
    for (key, value) in source {
        match (target.get_mut(&key), value) {
            (Some(Value::Table(target)), Value::Table(source)) => merge_tables(target, source),
            (_, value) => drop(target.insert(key, value)),
        }
    }
}
