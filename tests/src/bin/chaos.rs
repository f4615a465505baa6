//! The entry point of `make chaos`.

use std::process::ExitCode;

use clap::Parser;
use recheck_tests::chaos::{ChaosOptions, run_chaos_test};

#[tokio::main]
async fn main() -> ExitCode {
    let report = run_chaos_test(ChaosOptions::parse()).await;
    println!("{report:#}");
    if report.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
