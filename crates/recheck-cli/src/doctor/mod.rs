//! `recheck doctor`: compares the configuration with the real servers and services, read-only.

mod broker;
mod checks;
mod databases;
mod services;

use anyhow::Result;
use recheck::standalone::model::Severity;
use recheck_core::Settings;
use serde_json::json;

use self::checks::{Check, CheckOutcome};
use crate::{
    commands::CommandOutcome,
    output::{OutputFormat, colorize_text, escape_for_terminal},
};

const MAX_DETAIL_CHARS: usize = 1000;

/// Succeeds if there is no finding and at least one check passed.
pub(crate) async fn run_doctor(
    settings: &Settings,
    format: OutputFormat,
) -> Result<CommandOutcome> {
    let (broker, databases, services) = tokio::join!(
        broker::check_broker(settings),
        databases::check_databases(settings),
        services::check_services(settings)
    );
    let checks: Vec<_> = [broker, databases, services].into_iter().flatten().collect();
    let count_checks = |outcome| checks.iter().filter(|check| check.outcome == outcome).count();
    let finding_count = count_checks(CheckOutcome::Finding);
    let skipped_count = count_checks(CheckOutcome::Skipped);
    let is_healthy = finding_count == 0 && count_checks(CheckOutcome::Ok) > 0;
    let report = json!({"ok": is_healthy, "findings": finding_count, "checks": checks});
    format.print_report(&report, |_| {
        let subject_width = checks.iter().map(|check| check.subject.len()).max().unwrap_or(0);
        let lines: String = checks.iter().map(|check| render_check(check, subject_width)).collect();
        format!("{lines}\nFindings: {finding_count}. Skipped: {skipped_count}.")
    })?;
    Ok(CommandOutcome::from_success(is_healthy))
}

fn render_check(check: &Check, subject_width: usize) -> String {
    let label = match check.outcome {
        CheckOutcome::Ok => colorize_text("ok     ", Severity::Success),
        CheckOutcome::Skipped => colorize_text("skipped", Severity::Info),
        CheckOutcome::Warning => colorize_text("warning", Severity::Warning),
        CheckOutcome::Finding => colorize_text("FINDING", Severity::Error),
    };
    let detail = escape_for_terminal(&check.detail, MAX_DETAIL_CHARS);
    format!("{label}  {:subject_width$}  {detail}\n", check.subject)
}
