//! `make bench`: measures the cost of Recheck against pipelines with weaker guarantees.

mod baselines;
mod case;
mod chart;
mod environment;
mod maintenance;
mod memory;
mod pipeline;
mod queries;
mod recovery;
mod report;
mod suites;
mod usage;
mod workload;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Parser;

use crate::{case::Case, environment::Servers, report::CaseResult};

#[derive(Parser)]
struct Args {
    /// The suites to run
    #[arg(default_values = ["orders", "transport"])]
    suites: Vec<Suite>,
    /// The number of runs of each case; the runs of different cases are interleaved
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Run only the cases whose names contain one of these substrings
    #[arg(long)]
    only: Vec<String>,
    /// The number of rows in a large ledger, inbox or table
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    large: u32,
    /// Also write the measurements of each run to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write a chart of the orders suite to FILE, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Args {
    fn is_case_selected(&self, case: &Case) -> bool {
        self.only.is_empty() || self.only.iter().any(|substring| case.name.contains(substring))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// 16 writers and a consumer that deduplicates and inserts, compared with each baseline
    Orders,
    /// No application databases, and a no-op handler
    Transport,
    /// Latency from insert to handler, at half of the maximum throughput
    Latency,
    /// The other sources, sinks, databases and body sizes
    Wide,
    /// Many pairs, and a large ledger and inbox
    Scale,
    /// Redelivery of purged messages and replay of parked ones, compared with a normal backlog
    Recovery,
    /// The services' peak memory during an outage and a backlog, and their idle CPU usage
    Memory,
    /// Response times of commands and dashboard pages, on a large ledger
    #[value(name = "inquiries")]
    Queries,
    /// Duration of setup, a sweep, an audit and pruning, on a large table
    #[value(name = "upkeep")]
    Maintenance,
}

fn main() -> Result<ExitCode> {
    // The services and the commands run as separate processes, as they do in production.
    if env::var_os(environment::CHILD_PROCESS_VARIABLE).is_some() {
        return Ok(recheck_cli::main());
    }
    run_suites(Args::parse())?;
    Ok(ExitCode::SUCCESS)
}

#[tokio::main]
async fn run_suites(args: Args) -> Result<()> {
    recheck_runtime::tls::install_provider();
    let mut servers = Servers::start().await?;
    let mut json_results = Vec::new();
    for &suite in &args.suites {
        let results = run_suite(&mut servers, suite, &args).await?;
        report::print_table(&results);
        json_results.extend(results.iter().map(|result| result.to_json(&results)));
        if let Suite::Orders = suite
            && let Some(path) = &args.chart
        {
            write_output_file(path, &chart::render_svg(&results))?;
        }
    }
    if let Some(path) = &args.json {
        write_output_file(path, &serde_json::to_string_pretty(&json_results)?)?;
    }
    Ok(())
}

/// A suite that is not a list of cases prints its own table, and returns no results.
async fn run_suite(servers: &mut Servers, suite: Suite, args: &Args) -> Result<Vec<CaseResult>> {
    let cases = match suite {
        Suite::Orders => suites::build_orders_cases(),
        Suite::Transport => suites::build_transport_cases(),
        Suite::Latency => {
            let calibration =
                pipeline::run_case(servers, &suites::build_calibration_case()).await?;
            suites::build_latency_cases(calibration.rate)
        }
        Suite::Wide => suites::build_wide_cases(),
        Suite::Scale => suites::build_scale_cases(args.large),
        Suite::Recovery => {
            recovery::run_suite(servers, args.rounds).await?;
            Vec::new()
        }
        Suite::Memory => {
            memory::run_suite(servers).await?;
            Vec::new()
        }
        Suite::Queries => {
            queries::run_suite(servers, args.large).await?;
            Vec::new()
        }
        Suite::Maintenance => {
            maintenance::run_suite(servers, args.large).await?;
            Vec::new()
        }
    };
    run_cases(servers, cases, args).await
}

async fn run_cases(servers: &Servers, cases: Vec<Case>, args: &Args) -> Result<Vec<CaseResult>> {
    let selected_cases = cases.into_iter().filter(|case| args.is_case_selected(case));
    let mut results: Vec<_> = selected_cases.map(CaseResult::new).collect();
    for round in 1..=args.rounds {
        for result in &mut results {
            let sample = pipeline::run_case(servers, &result.case).await?;
            eprintln!("round {round}: {}: {:.0}/s", result.case.name, sample.rate);
            result.samples.push(sample);
        }
    }
    Ok(results)
}

fn write_output_file(path: &Path, content: &str) -> Result<()> {
    fs::write(path, content).with_context(|| format!("failed to write {}", path.display()))
}
