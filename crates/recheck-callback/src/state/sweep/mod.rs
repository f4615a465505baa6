//! The sweep: pages through a pair's source to discover the messages whose tickets were lost.

mod machine;
mod progress;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(super) use self::progress::CompletedSweep;
pub(crate) use self::{
    machine::{SweepAction, SweepEvent, SweepMachine},
    progress::{SweepClaim, SweepState},
};
use super::{DiscoveredMessage, Timestamp};

/// One page of a source's messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SweepPage {
    pub(crate) messages: Vec<DiscoveredMessage>,
    /// The position after the page.
    pub(crate) cursor: String,
    pub(crate) has_more: bool,
    /// Every message that committed before this time precedes `cursor`.
    pub(crate) complete_to: Option<Timestamp>,
}

/// Tells the producer that it may prune the messages before `cursor`, except `exception_ids`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Settlement {
    pub(crate) cursor: String,
    /// The ids of the pair's pending and parked entries.
    pub(crate) exception_ids: Vec<String>,
}
