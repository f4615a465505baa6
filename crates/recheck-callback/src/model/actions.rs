//! The action log, which records every change that an operator requests.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What an operator did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Verb)]
pub enum ActionKind {
    /// `recheck parked replay`.
    Replay,
    /// `recheck parked discard`.
    Discard,
    /// `recheck pause`.
    Pause,
    /// `recheck resume`.
    Resume,
    /// `recheck rewind`.
    Rewind,
    /// `recheck backfill`.
    Backfill,
    /// `recheck retire`.
    Retire,
    /// Deletion of a dead letter.
    Forget,
}

/// One entry of the action log. The calls of one bulk change make one entry.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Action)]
pub struct ActionLogEntry {
    /// Later actions have higher numbers.
    pub number: i64,
    /// When it began.
    pub at: DateTime<Utc>,
    /// Who the caller said that it was. It had an operator's token.
    pub by: String,
    /// What was done.
    pub action: ActionKind,
    /// To what.
    pub target: String,
    /// How many messages or pairs it changed.
    pub changed: u64,
}

/// The query of `GET /api/actions`, which returns the newest entries first.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ActionLogQuery {
    /// Only those with a lower number.
    pub before: Option<i64>,
    /// At most this many: by default 50, and at most 1000.
    pub limit: Option<u32>,
}
