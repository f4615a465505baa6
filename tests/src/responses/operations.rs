//! The output of the operator commands: bulk changes, the action log, `setup` and `doctor`.

use chrono::{DateTime, Utc};
use serde::Deserialize;

/// The output of a replay, discard, rewind, backfill or retire command.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct BulkChange {
    pub changed: i64,
}

/// The output of a bulk change with `--dry-run`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DryRunReport {
    pub matched: i64,
    pub changed: i64,
}

/// An entry of the action log.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Action {
    pub number: i64,
    pub at: DateTime<Utc>,
    pub by: String,
    #[serde(rename = "action")]
    pub kind: ActionKind,
    pub target: String,
    pub changed: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    Replay,
    Discard,
    Pause,
    Resume,
    Rewind,
    Backfill,
    Retire,
    Forget,
}

/// The body of every error response of the admin API.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ErrorResponse {
    pub error: String,
}

/// The output of `recheck setup`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct SetupReport {
    /// One line for each component that was set up.
    pub ready: Vec<String>,
}

/// The output of `recheck doctor`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DoctorReport {
    pub ok: bool,
    pub findings: i64,
    pub checks: Vec<DoctorCheck>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DoctorCheck {
    pub subject: String,
    pub outcome: CheckOutcome,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckOutcome {
    Ok,
    Skipped,
    Warning,
    Finding,
}
