//! Repair: detects lost messages, and has the producer redeliver lost and failed ones.

mod machine;
mod redelivery;
#[cfg(test)]
mod tests;

pub(super) use self::redelivery::compute_retry_delay;
pub(crate) use self::{
    machine::{RepairAction, RepairEvent, RepairMachine, compute_poll_interval},
    redelivery::{RedeliveryRequest, RedeliveryResult},
};
