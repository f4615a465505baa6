//! The admin API's request and response bodies, and text formatting that the dashboard and the
//! command line share.
//!
//! This module performs no I/O and imports nothing else from the crate. Field names are JSON
//! names. utoipa copies the doc comments of schemas and their fields into the OpenAPI document,
//! and `#[schema(as = …)]` fixes each schema's name, so editing either changes the published API.

mod actions;
mod alerts;
mod audit;
mod format;
mod messages;
mod pair_operations;
mod parked;
mod severity;
mod status;
#[cfg(test)]
mod tests;

pub use recheck_core::Reason;
use recheck_core::{ConsumerName, Pair, Topic, limits::BATCH_IDS};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    actions::*, alerts::*, audit::*, format::*, messages::*, pair_operations::*, parked::*,
    severity::*, status::*,
};

/// The optional request header with the caller's name, which is recorded in the action log.
pub const USER_HEADER: &str = "recheck-user";

/// Implements `Display` for unit enums with the variant's serialized name.
macro_rules! impl_display_with_serde {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}

impl_display_with_serde!(ActionKind, AlertKind, DeliveryState, PairCondition, TimelineStep);

/// The body of every error.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Problem)]
pub struct ErrorBody {
    /// What went wrong, and what to do.
    pub error: String,
}

/// Returns the page size for a request's `limit`. The default and the maximum are both 1000.
pub fn clamp_page_size(limit: Option<u32>) -> usize {
    limit.map_or(BATCH_IDS, |limit| BATCH_IDS.min(limit as usize))
}

/// Returns whether `pair` has `topic` and `consumer`. `None` matches any name.
fn matches_pair_criteria(
    pair: &Pair,
    topic: Option<&Topic>,
    consumer: Option<&ConsumerName>,
) -> bool {
    topic.is_none_or(|topic| *topic == pair.topic)
        && consumer.is_none_or(|consumer| *consumer == pair.consumer)
}
