//! `recheck demo`: loses messages on real servers, and shows their repair.

mod environment;
mod scenario;
mod traffic;

use std::pin::pin;

use anyhow::{Result, anyhow, bail};
use recheck_testkit::{PostgresServer, RabbitMqServer};

use self::environment::DemoEnvironment;
use crate::{output::print_line, services::listen_for_termination};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Use this RabbitMQ, in a namespace that is removed afterwards, rather than a private one
    #[arg(long, value_name = "URL")]
    amqp_url: Option<String>,
    /// Use this PostgreSQL, in a schema that is removed afterwards, rather than a private one
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Continue with live traffic until interrupted, and print the dashboard's address
    #[arg(long)]
    keep: bool,
}

pub(crate) async fn run_demo(options: Options) -> Result<()> {
    let mut termination = pin!(listen_for_termination()?);
    let (rabbitmq, postgres) = tokio::select! {
        servers = start_private_servers(&options) => servers?,
        () = &mut termination => bail!("interrupted"),
    };
    let amqp_url = options.amqp_url.or(rabbitmq.as_ref().map(RabbitMqServer::get_url));
    let database_url =
        options.database_url.or(postgres.as_ref().map(|server| server.get_url("postgres")));
    let environment =
        DemoEnvironment::new(&amqp_url.unwrap_or_default(), &database_url.unwrap_or_default())?;

    let mut is_scenario_complete = false;
    let demo = async {
        let _services = scenario::run_scenario(&environment).await?;
        is_scenario_complete = true;
        if options.keep { traffic::generate_traffic(&environment).await } else { Ok(()) }
    };
    let result = tokio::select! {
        result = demo => result.inspect_err(|_| eprintln!("{}", environment.read_service_logs())),
        () = termination => if is_scenario_complete { Ok(()) } else { Err(anyhow!("interrupted")) },
    };
    result.and(environment.delete_resources().await)
}

/// Starts each server for which `options` has no URL.
async fn start_private_servers(
    options: &Options,
) -> Result<(Option<RabbitMqServer>, Option<PostgresServer>)> {
    let rabbitmq = async {
        let None = options.amqp_url else { return Ok(None) };
        print_line("Starting a private RabbitMQ.")?;
        RabbitMqServer::start().await.map(Some)
    };
    let postgres = async {
        let None = options.database_url else { return Ok(None) };
        print_line("Starting a private PostgreSQL.")?;
        PostgresServer::start().await.map(Some)
    };
    tokio::try_join!(rabbitmq, postgres)
}
