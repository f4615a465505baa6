//! The `recheck` command: the three services, and the commands that set them up and operate them.

mod args;
mod client;
mod commands;
mod demo;
mod doctor;
mod init;
mod output;
mod probe;
mod services;
mod setup;
mod telemetry;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use recheck::standalone::build_openapi_document;
use recheck_core::{Config, ConfigError, format_error_chain};
use recheck_runtime::StartError;

use crate::{
    args::{Args, Command},
    client::InvalidRequestError,
    commands::{CommandOutcome, run_operator_command},
    output::print_line,
};

const USAGE_ERROR_EXIT_CODE: u8 = 2;

/// Runs the command line. Exit status 0 is success, 1 a failure or a finding, and 2 invalid
/// arguments or configuration.
#[tokio::main]
pub async fn main() -> ExitCode {
    recheck_runtime::tls::install_provider();
    match run_command(Args::parse()).await {
        Ok(outcome) => outcome.into(),
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", format_error_chain(&*error));
            if is_usage_error(&error) { USAGE_ERROR_EXIT_CODE.into() } else { ExitCode::FAILURE }
        }
    }
}

async fn run_command(args: Args) -> Result<CommandOutcome> {
    let load_settings = || Config::load(&args.config)?.resolve();
    match args.command {
        Command::Init(format) => init::write_starter_files(&args.config, format)?,
        Command::Demo(options) => demo::run_demo(options).await?,
        Command::Setup(options) => setup::run_setup(&load_settings()?, options).await?,
        Command::Producer { names } => services::run_producers(&load_settings()?, &names).await?,
        Command::Consumer { name } => services::run_consumer(&load_settings()?, &name).await?,
        Command::Callback => services::run_callback(&load_settings()?).await?,
        Command::Probe { url } => probe::probe_endpoint(url).await?,
        Command::Openapi => print_line(&format!("{:#}", build_openapi_document()))?,
        Command::Completions { shell } => print_line(&generate_completions(shell))?,
        Command::Doctor(format) => return doctor::run_doctor(&load_settings()?, format).await,
        Command::Operator(command) => {
            return run_operator_command(&load_settings()?, command).await;
        }
    }
    Ok(CommandOutcome::Success)
}

fn generate_completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "recheck", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// Whether the reader closed standard output, as in `recheck parked list | head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn is_usage_error(error: &anyhow::Error) -> bool {
    error.is::<InvalidRequestError>() || find_config_error(error).is_some()
}

fn find_config_error(error: &anyhow::Error) -> Option<&ConfigError> {
    match error.downcast_ref() {
        Some(StartError::Config(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}
