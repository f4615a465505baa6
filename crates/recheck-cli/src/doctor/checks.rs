//! Collects the results of checking one subject, such as the broker or a database.

use anyhow::Result;
use chrono::TimeDelta;
use recheck::standalone::model::format_duration;
use recheck_core::{ConfigError, format_error_chain};
use serde::Serialize;

use crate::find_config_error;

/// Expiry, shedding and alerts compare timestamps from different hosts.
const MAX_CLOCK_OFFSET: TimeDelta = TimeDelta::seconds(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CheckOutcome {
    Ok,
    /// The subject's variables or secret files are missing from this environment.
    Skipped,
    /// The subject works, but is not configured as recommended.
    Warning,
    Finding,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub(super) subject: String,
    pub(super) outcome: CheckOutcome,
    /// The observation and, for a warning or a finding, the action that fixes it.
    pub(super) detail: String,
}

pub(super) struct CheckCollector {
    subject: String,
    checks: Vec<Check>,
}

/// Runs `check_subject`, and returns what it recorded. An error becomes the last check.
pub(super) async fn collect_checks(
    subject: impl ToString,
    check_subject: impl AsyncFnOnce(&mut CheckCollector) -> Result<()>,
) -> Vec<Check> {
    let mut collector = CheckCollector { subject: subject.to_string(), checks: Vec::new() };
    if let Err(error) = check_subject(&mut collector).await {
        let is_unset = find_config_error(&error).is_some_and(ConfigError::is_unset);
        let outcome = if is_unset { CheckOutcome::Skipped } else { CheckOutcome::Finding };
        collector.add_check(outcome, format_error_chain(&*error));
    }
    collector.checks
}

impl CheckCollector {
    pub(super) fn add_check(&mut self, outcome: CheckOutcome, detail: impl Into<String>) {
        self.checks.push(Check { subject: self.subject.clone(), outcome, detail: detail.into() });
    }

    pub(super) fn add_finding(&mut self, detail: impl Into<String>) {
        self.add_check(CheckOutcome::Finding, detail);
    }

    /// Records a passed check, unless the subject has a finding.
    pub(super) fn add_success(&mut self, detail: impl Into<String>) {
        if self.checks.iter().all(|check| check.outcome != CheckOutcome::Finding) {
            self.add_check(CheckOutcome::Ok, detail);
        }
    }

    /// `offset` is how far the subject's clock is ahead of `reference_clock`.
    pub(super) fn check_clock_offset(&mut self, reference_clock: &str, offset: TimeDelta) {
        if offset.abs() > MAX_CLOCK_OFFSET {
            let distance = format_duration(offset.abs().as_seconds_f64());
            let direction = if offset > TimeDelta::zero() { "ahead of" } else { "behind" };
            self.add_finding(format!(
                "its clock is {distance} {direction} {reference_clock}; run NTP on both hosts"
            ));
        }
    }
}
