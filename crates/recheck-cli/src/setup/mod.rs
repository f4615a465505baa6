//! `recheck setup`.

mod print;

use std::collections::BTreeSet;

use anyhow::Result;
use recheck::standalone::{create_consumer, create_producer, create_transport, migrate_ledger};
use recheck_core::Settings;
use serde_json::json;

use crate::output::{OutputFormat, print_line};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print the SQL instead, for your own migrations; it connects only to read the columns of a MySQL table
    #[arg(long, conflicts_with = "broker")]
    print: bool,
    /// The SQL dialect to print if the database's URL is not set in this environment [default: postgres]
    #[arg(long, requires = "print")]
    dialect: Option<print::DialectArgument>,
    /// Wrap MySQL's triggers in DELIMITER commands, which the mysql client requires and sqlx rejects
    #[arg(long, requires = "print")]
    delimiters: bool,
    /// Print only the topics' columns and triggers, for a later migration when a topic is new or has changed
    #[arg(long, requires_all = ["print", "producer"])]
    topics: bool,
    /// Only this producer's database
    #[arg(long, value_name = "NAME", group = "component")]
    producer: Option<String>,
    /// Only this consumer's database
    #[arg(long, value_name = "NAME", group = "component")]
    consumer: Option<String>,
    /// Only the callback service's ledger
    #[arg(long, group = "component")]
    callback: bool,
    /// Only the queues
    #[arg(long, group = "component")]
    broker: bool,
    #[command(flatten)]
    format: OutputFormat,
}

/// A part of the system that is set up separately.
enum Component {
    Producer(String),
    /// A producer with no `database`, whose pool the application supplies.
    EmbeddedProducer(String),
    Consumer(String),
    Ledger,
    Broker,
}

pub(crate) async fn run_setup(settings: &Settings, options: Options) -> Result<()> {
    let components = match &options {
        Options { producer: Some(name), .. } => vec![Component::Producer(name.clone())],
        Options { consumer: Some(name), .. } => vec![Component::Consumer(name.clone())],
        Options { callback: true, .. } => vec![Component::Ledger],
        Options { broker: true, .. } => vec![Component::Broker],
        _ => list_all_components(settings, &options),
    };
    let mut outputs = Vec::new();
    for component in components {
        let output = if options.print {
            print::generate_component_sql(settings, &component, &options).await?
        } else {
            set_up_component(settings, &component).await?
        };
        if !options.format.json {
            print_line(&output)?;
        }
        outputs.push(output);
    }
    if options.format.json {
        let field_name = if options.print { "sql" } else { "ready" };
        print_line(&format!("{:#}", json!({field_name: outputs})))?;
    }
    Ok(())
}

/// Producers come first, so that a pair's start position is recorded before its queue is bound.
fn list_all_components(settings: &Settings, options: &Options) -> Vec<Component> {
    let mut components = Vec::new();
    for producer in settings.producers.values() {
        let name = producer.name.to_string();
        components.push(if options.print || producer.database.is_set() {
            Component::Producer(name)
        } else {
            Component::EmbeddedProducer(name)
        });
    }
    // A consumer with no `database` is embedded, and creates its inbox when it starts.
    let consumers = settings.consumers.iter();
    let mut consumer_names: BTreeSet<_> = consumers
        .filter(|(_, consumer)| options.print || consumer.database.is_set())
        .map(|(name, _)| name)
        .collect();
    if options.print {
        consumer_names.extend(settings.pairs.keys().map(|pair| &pair.consumer));
    }
    components.extend(consumer_names.into_iter().map(|name| Component::Consumer(name.to_string())));
    components.extend(settings.callback.ledger.is_set().then_some(Component::Ledger));
    components.extend((!options.print).then_some(Component::Broker));
    components
}

/// Returns the line that reports the result.
async fn set_up_component(settings: &Settings, component: &Component) -> Result<String> {
    Ok(match component {
        Component::Producer(name) => {
            create_producer(settings, name)?.install_capture().await?;
            format!("Producer {name}: its tables are ready.")
        }
        Component::EmbeddedProducer(name) => format!(
            "Producer {name}: skipped, since it has no `database`. \
             Configure one, or call `.set_up_tables()` in the application."
        ),
        Component::Consumer(name) => {
            let mut consumer = create_consumer(settings, name)?;
            // A webhook's URL and secret may be set only in the consumer's own environment.
            if let Err(error) = consumer.bind_sinks()
                && !error.is_unset()
            {
                return Err(error.into());
            }
            consumer.initialize_inbox().await?;
            format!("Consumer {name}: its inbox is ready.")
        }
        Component::Ledger => {
            migrate_ledger(settings).await?;
            "Callback service: its ledger is ready.".to_owned()
        }
        Component::Broker => {
            create_transport(settings, "setup")?.create_topology().await?;
            "Broker: its queues are ready.".to_owned()
        }
    })
}
