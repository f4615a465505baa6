//! Records and restores the contents of a release's databases and queues. The recordings are in
//! `tests/stored/`, and every later release must be able to open them.

mod dump;
mod scenario;

use std::{fs, path::Path};

use lapin::{BasicProperties, options::BasicGetOptions};
use recheck_testkit::get_shared_postgres;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};

use crate::{Engine, TestSystem};

const RECORDED_QUEUES: [&str; 3] = ["work.orders.billing", "status", "due"];
const QUEUE_FILE_NAME: &str = "queued.jsonl";
const SQLITE_FILE_NAME: &str = "ledger.sqlite";

/// The retention periods are long enough that an old recording is still delivered.
const TOPIC_CONFIG: &str = r#"
[topics]
orders = { dedup_window = "3650d", history = "3650d", keep = "3650d" }
payments = { dedup_window = "3650d", history = "3650d", keep = "3650d", ordered = true }
reminders = { dedup_window = "3650d", history = "3650d", keep = "3650d" }
"#;

/// One line of `queued.jsonl`.
#[derive(Serialize, Deserialize)]
struct QueuedMessage {
    queue: String,
    properties: BasicProperties,
    body: Vec<u8>,
}

/// Runs the scenario with this build, and writes the databases and queues to `output_directory`.
pub async fn record_stores(engine: Engine, output_directory: &Path) {
    let system = create_system(engine).await;
    scenario::run_scenario(&system).await;
    fs::create_dir_all(output_directory).unwrap();
    for (file_name, url) in list_database_urls(&system) {
        fs::write(output_directory.join(file_name), dump::dump_database(url).await).unwrap();
    }
    if engine != Engine::Postgres {
        let url = format!("sqlite:{}", system.get_path("ledger.db").display());
        let sql = format!("VACUUM INTO '{}'", output_directory.join(SQLITE_FILE_NAME).display());
        SqliteConnection::connect(&url).await.unwrap().execute(AssertSqlSafe(sql)).await.unwrap();
    }
    fs::write(output_directory.join(QUEUE_FILE_NAME), dump_queues(&system).await).unwrap();
}

/// Restores the files that [`record_stores`] wrote to `input_directory`, and runs this build's
/// `recheck setup`. No service is started.
pub async fn restore_stores(engine: Engine, input_directory: &Path) -> TestSystem {
    let system = create_system(engine).await;
    system.shop_db.execute("DROP TABLE orders").await;
    system.billing_db.execute("DROP TABLE effects").await;
    for (file_name, url) in list_database_urls(&system) {
        dump::restore_database(url, &input_directory.join(file_name)).await;
    }
    if engine != Engine::Postgres {
        fs::copy(input_directory.join(SQLITE_FILE_NAME), system.get_path("ledger.db")).unwrap();
    }
    system.run_setup().await;
    for line in fs::read_to_string(input_directory.join(QUEUE_FILE_NAME)).unwrap().lines() {
        let QueuedMessage { queue, properties, body } = serde_json::from_str(line).unwrap();
        system.publish_raw(&queue, properties, &body).await;
    }
    system
}

/// The ledger is on PostgreSQL if `engine` is PostgreSQL, and on SQLite otherwise.
async fn create_system(engine: Engine) -> TestSystem {
    let mut system = TestSystem::with_engine(engine).await;
    system.add_outbox_topic("payments");
    system.add_outbox_topic("reminders");
    system.merge_config(TOPIC_CONFIG);
    if engine == Engine::Postgres {
        system.use_postgres_ledger(get_shared_postgres().await).await;
    } else {
        system.merge_config("callback.ledger = 'sqlite:ledger.db'");
    }
    system
}

/// Returns the dump file name and the URL of each database that is on a SQL server.
fn list_database_urls(system: &TestSystem) -> impl Iterator<Item = (&str, &String)> {
    [("producer.sql", "SHOP_DB"), ("inbox.sql", "BILLING_DB"), ("ledger.sql", "LEDGER_URL")]
        .into_iter()
        .filter_map(|(file_name, variable)| Some((file_name, system.env.get(variable)?)))
}

/// Consumes every message of `RECORDED_QUEUES`, and returns them as JSON lines.
async fn dump_queues(system: &TestSystem) -> String {
    let channel = system.open_channel().await;
    let options = BasicGetOptions { no_ack: true };
    let mut json_lines = String::new();
    for queue in RECORDED_QUEUES {
        let queue_name = system.get_queue_name(queue);
        while let Some(message) =
            channel.basic_get(queue_name.as_str().into(), options).await.unwrap()
        {
            let message = QueuedMessage {
                queue: queue.into(),
                properties: message.delivery.properties,
                body: message.delivery.data,
            };
            json_lines += &format!("{}\n", serde_json::json!(message));
        }
    }
    json_lines
}
