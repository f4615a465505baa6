//! Request and response bodies of the operations that change a whole pair.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of `POST /api/pairs/TOPIC/CONSUMER/count`: a bulk change, to be counted and not made.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
#[schema(as = Proposal)]
pub enum CountRequest {
    /// What has been confirmed since a time.
    Rewind {
        /// That time.
        since: DateTime<Utc>,
    },
    /// The rows of the source. Those that the pair has had are then passed over.
    Backfill,
    /// What is pending or parked.
    Retire,
}

/// Its answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = Matched)]
pub struct CountResponse {
    /// How many messages the change would touch.
    pub matched: u64,
}

/// The answer to a call that changes messages.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = Changed)]
pub struct ChangeResponse {
    /// How many this call changed. Call again until it is zero.
    pub changed: u64,
}

/// The body of `POST /api/pairs/TOPIC/CONSUMER/rewind`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rewind)]
pub struct RewindRequest {
    /// Reopen what was confirmed at or after this time,
    pub since: DateTime<Utc>,
    /// and at or before this one. Left out: now.
    pub until: Option<DateTime<Utc>>,
    /// At most this many in one call; by default and at most 1000.
    pub limit: Option<u32>,
}

/// Its answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = Rewound)]
pub struct RewindResponse {
    /// How many this call reopened. Call again until it is zero.
    pub changed: u64,
    /// How far back it reaches: no further than `history`.
    pub since: DateTime<Utc>,
    /// For the next call, so that it leaves alone what has been confirmed anew.
    pub until: DateTime<Utc>,
}

/// The body of `POST /api/pairs/TOPIC/CONSUMER/backfill`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Backfill)]
pub struct BackfillRequest {
    /// Go ahead although the pair is older than `dedup_window`.
    #[serde(default)]
    pub force: bool,
    /// About this many rows in one call; by default and at most 1000.
    pub limit: Option<u32>,
}

/// Its answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(as = Backfilled)]
pub struct BackfillResponse {
    /// How many rows this call passed. Zero while the consumer has enough to do.
    pub listed: u64,
    /// How many of them the pair had no entry for, and is now sent.
    pub changed: u64,
    /// Whether to call again.
    pub more: bool,
}
