//! The command-line grammar. clap uses the doc comments as help text.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::{commands::OperatorCommand, demo, output::OutputFormat, setup};

const HELP_EPILOGUE: &str = "\
Examples:
  recheck demo --keep                 Try it, with a dashboard and live traffic
  recheck show orders 4711            Did order 4711 reach billing?
  recheck parked list                 Why are messages parked?
  recheck audit orders --since 24h    Is anything missing since yesterday?

Exit status 0 is success, 1 a failure or a finding, and 2 invalid arguments or configuration.";

/// End-to-end reliable messaging on RabbitMQ
#[derive(Parser)]
#[command(name = "recheck", version, after_help = HELP_EPILOGUE)]
pub(crate) struct Args {
    /// The path of the configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "recheck.toml")]
    pub(crate) config: PathBuf,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run all three services on sample orders, drop some messages, and show their redelivery
    #[command(after_help = "Example:\n  recheck demo --keep")]
    Demo(demo::Options),
    /// Write a starter configuration and generate tokens
    #[command(after_help = "Example:\n  recheck init --config deploy/recheck.toml")]
    Init(OutputFormat),
    /// Create the tables, columns, triggers and queues, or print their SQL
    #[command(after_help = "Examples:\n  recheck setup\n  \
        recheck setup --print --producer shop")]
    Setup(setup::Options),
    /// Check the configuration against the running broker, databases and services
    #[command(after_help = "Example:\n  recheck doctor")]
    Doctor(OutputFormat),
    /// Publish a producer's tables and outbox, and serve redelivery requests
    #[command(after_help = "Example:\n  recheck producer shop")]
    Producer {
        /// The producer's name in the configuration; one process can serve several producers
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Run one consumer's sinks
    #[command(after_help = "Example:\n  recheck consumer billing")]
    Consumer {
        /// The consumer's name in the configuration
        name: String,
    },
    /// Record confirmations, re-check, sweep, and request redelivery of lost messages
    Callback,
    #[command(flatten)]
    Operator(OperatorCommand),
    /// Print the admin API's OpenAPI document
    Openapi,
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(recheck completions bash)")]
    Completions {
        /// The shell to generate the script for
        shell: clap_complete::Shell,
    },
    /// Exit with 0 if a service's health endpoint responds with a success status
    Probe {
        /// The URL of the service's /readyz or /healthz
        #[arg(env = "RECHECK_PROBE_URL")]
        url: reqwest::Url,
    },
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, error::ErrorKind};

    use super::*;

    fn get_parse_error(command_line: &str) -> Option<ErrorKind> {
        Args::try_parse_from(command_line.split(' ')).err().map(|error| error.kind())
    }

    #[test]
    fn command_definition_is_consistent() {
        Args::command().debug_assert();
    }

    #[test]
    fn bulk_change_requires_a_filter_or_all() {
        assert_eq!(get_parse_error("recheck parked list"), None);
        assert_eq!(get_parse_error("recheck parked discard --all"), None);
        assert_eq!(get_parse_error("recheck parked replay --topic orders --id 1"), None);
        assert_eq!(
            get_parse_error("recheck parked discard --yes"),
            Some(ErrorKind::MissingRequiredArgument)
        );
        assert_eq!(
            get_parse_error("recheck parked discard --all --id 1"),
            Some(ErrorKind::ArgumentConflict)
        );
    }
}
