//! `recheck setup --print`.

use anyhow::Result;
use recheck::standalone::{
    InboxDatabase, Producer, ProducerMode, generate_inbox_sql, generate_ledger_sql,
};
use recheck_core::{ConfigError, Settings, settings::ConfigValue};
use recheck_sql::{Dialect, Pool};

use super::{Component, Options};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum DialectArgument {
    Postgres,
    Mysql,
}

pub(super) async fn generate_component_sql(
    settings: &Settings,
    component: &Component,
    options: &Options,
) -> Result<String> {
    let (owner, sql) = match component {
        Component::Producer(name) | Component::EmbeddedProducer(name) => {
            (format!("producer {name}"), generate_producer_sql(settings, name, options).await?)
        }
        Component::Consumer(name) => {
            (format!("consumer {name}"), generate_consumer_sql(settings, name, options)?)
        }
        Component::Ledger | Component::Broker => {
            ("the callback service".to_owned(), generate_ledger_sql())
        }
    };
    Ok(format!("-- Recheck: the database of {owner}\n{sql}"))
}

async fn generate_producer_sql(
    settings: &Settings,
    name: &str,
    options: &Options,
) -> Result<String> {
    let producer = settings.get_producer(name)?;
    let configured_pool = create_pool_if_configured(&producer.database)?;
    let dialect = select_dialect(configured_pool.as_ref(), options);
    let mut topics = settings.list_producer_topics(&producer.name);
    if dialect == Dialect::MySql
        && configured_pool.is_none()
        && topics.any(|topic| topic.source.as_table().is_some())
    {
        let problem = "MySQL's triggers depend on the columns' types; \
                       set this to a database that has the tables";
        return Err(producer.database.to_error(problem).into());
    }
    let pool = configured_pool.unwrap_or_else(|| Pool::create_offline_pool(dialect));
    let producer = Producer::new(settings, name, pool, ProducerMode::Standalone)?;
    let setup_sql = producer.generate_setup_sql().await?;

    let mut sql = if options.topics { String::new() } else { setup_sql.schema };
    sql.extend(setup_sql.capture_statements.into_iter().map(|statement| match dialect {
        Dialect::MySql if options.delimiters => {
            format!("\nDELIMITER $$\n{statement}$$\nDELIMITER ;\n")
        }
        Dialect::MySql => format!("\n{statement};\n"),
        Dialect::Postgres => statement,
    }));
    Ok(sql)
}

fn generate_consumer_sql(settings: &Settings, name: &str, options: &Options) -> Result<String> {
    // An embedded consumer may have pairs and no [consumers.NAME] table.
    if settings.list_consumer_pairs(name).next().is_none() {
        settings.get_consumer(name)?;
    }
    if let Ok(InboxDatabase::Redis(_) | InboxDatabase::None) =
        InboxDatabase::from_settings(settings, name)
    {
        return Ok("-- It needs no tables.".to_owned());
    }
    let pool = create_pool_if_configured(&settings.get_consumer_or_default(name).database)?;
    Ok(generate_inbox_sql(select_dialect(pool.as_ref(), options)))
}

/// Returns `None` if `database` is not configured, or its variable or file is missing.
fn create_pool_if_configured(database: &ConfigValue) -> Result<Option<Pool>, ConfigError> {
    match Pool::from_config(database, 1) {
        Err(error) if !database.is_set() || error.is_unset() => Ok(None),
        result => result.map(Some),
    }
}

fn select_dialect(pool: Option<&Pool>, options: &Options) -> Dialect {
    match (pool, options.dialect) {
        (Some(pool), _) => pool.dialect(),
        (None, Some(DialectArgument::Mysql)) => Dialect::MySql,
        (None, Some(DialectArgument::Postgres) | None) => Dialect::Postgres,
    }
}
