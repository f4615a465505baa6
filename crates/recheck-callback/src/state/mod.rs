//! The callback service's decisions, as pure functions of the ledger's content and the time.
//!
//! This layer does no I/O and reads no clock. The ledger loads a [`PairChangeSet`] under its
//! pair's lock, a method of the change set modifies it, and the ledger writes the modifications in
//! the same transaction. [`RepairMachine`] and [`SweepMachine`] order those transactions and the
//! network calls between them; the workers and the simulation drive the same machines.

mod alerts;
mod change_set;
mod discovery;
mod entry;
mod findings;
#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod golden;
mod history;
mod lease;
mod message_status;
mod operator_actions;
mod order;
mod pair_state;
mod producer_error;
mod repair;
mod reports;
#[cfg(test)]
mod simulation;
mod sweep;
mod timeline;

pub(crate) use self::{
    alerts::{AlertState, collect_alert_conditions},
    change_set::PairChangeSet,
    discovery::{DiscoveredMessage, HalfMessageTicket},
    entry::{EntryState, LedgerEntry},
    findings::FindingSource,
    history::DeliveryHistory,
    message_status::{LedgerSnapshot, SourceStatus},
    operator_actions::MAX_PENDING_FOR_BACKFILL,
    order::HeldEntrySnapshot,
    pair_state::{PairState, PairSummary},
    producer_error::{ProducerCallError, ProducerErrorKind},
    repair::{
        RedeliveryRequest, RedeliveryResult, RepairAction, RepairEvent, RepairMachine,
        compute_poll_interval,
    },
    reports::{FailureReport, ReportEvent},
    sweep::{Settlement, SweepAction, SweepEvent, SweepMachine, SweepPage},
};

/// A time on the ledger's clock, which all replicas share.
pub(crate) type Timestamp = chrono::DateTime<chrono::Utc>;
