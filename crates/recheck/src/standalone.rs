//! Assembles the services that the `recheck` command runs. This is not a stable API.

use futures_util::future::try_join_all;
pub use recheck_callback::{
    build_openapi_document, diagnose_ledger, generate_setup_sql as generate_ledger_sql,
    migrate_ledger, model, validate_alert_webhook,
};
pub use recheck_consumer::{Consumer, InboxDatabase, generate_setup_sql as generate_inbox_sql};
use recheck_core::{ConfigError, Settings};
pub use recheck_producer::{Producer, ProducerMode};
use recheck_runtime::{RetrySupervisor, StartError, Tasks};
use recheck_sql::Pool;

pub use crate::transport::create_transport;

const PRODUCER_MAX_CONNECTIONS: u32 = 10;

/// Creates the producer `name` on its configured `database`, without connecting.
pub fn create_producer(settings: &Settings, name: &str) -> Result<Producer, ConfigError> {
    let pool = Pool::from_config(&settings.get_producer(name)?.database, PRODUCER_MAX_CONNECTIONS)?;
    Producer::new(settings, name, pool, ProducerMode::Standalone)
}

/// Creates the consumer `name` on its configured `database`, without connecting or binding a sink.
pub fn create_consumer(settings: &Settings, name: &str) -> Result<Consumer, ConfigError> {
    Ok(Consumer::new(settings, name, InboxDatabase::from_settings(settings, name)?))
}

/// Starts the producers `names` on one transport. It waits for their databases.
pub async fn start_producers(
    settings: &Settings,
    names: &[String],
    tasks: &mut Tasks,
) -> Result<(), StartError> {
    let producers = names.iter().map(|name| create_producer(settings, name));
    let producers = producers.collect::<Result<Vec<_>, _>>()?;
    let transport = create_transport(settings, &names.join("+"))?;
    // They start concurrently, so that one unavailable database does not delay the other producers.
    let start_producer = async |producer: Producer| {
        let mut group = tasks.create_child_group();
        producer.start(&mut group, transport.clone()).await.map(|_| group)
    };
    for group in try_join_all(producers.into_iter().map(start_producer)).await? {
        tasks.merge_group(group);
    }
    Ok(())
}

/// Starts the sinks of the consumer `name`. It waits for the inbox's database.
pub async fn start_consumer(
    settings: &Settings,
    name: &str,
    tasks: &mut Tasks,
) -> Result<(), StartError> {
    let mut consumer = create_consumer(settings, name)?;
    let transport = create_transport(settings, name)?;
    if consumer.bind_sinks()? == 0 {
        let problem = format!(
            "the consumer has no sink to run; add sql or url to a [topics.TOPIC.to.{name}] table"
        );
        return Err(settings.get_consumer(name)?.to_error(problem).into());
    }
    consumer.serve_http(tasks).await?;
    let supervisor = RetrySupervisor::new("starting", name);
    supervisor.retry_while_unavailable(|| consumer.initialize_inbox()).await?;
    consumer.start(tasks, transport, None);
    Ok(())
}

/// Starts the callback service. It waits for the ledger's database.
pub async fn start_callback(settings: &Settings, tasks: &mut Tasks) -> Result<(), StartError> {
    recheck_callback::start(settings, create_transport(settings, "callback")?, tasks).await
}
