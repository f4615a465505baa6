//! The ledger's state of a whole pair, stored as JSON in `recheck_ledger_pairs.record`.

use std::{collections::BTreeMap, time::Duration};

use recheck_core::{Reason, limits};
use recheck_transport::drain::DrainState;
use serde::{Deserialize, Serialize};

use super::{
    EntryState, FindingSource, LedgerEntry, Timestamp, findings::Findings, lease::Lease,
    sweep::SweepState,
};
use crate::model::PairCounts;

/// With more pending entries than this, not counting held ones, a pair is catching up, and its
/// list of exceptions would be obsolete as soon as it was sent.
const MAX_PENDING_FOR_SETTLEMENT: u64 = 5000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PairState {
    #[serde(rename = "counts")]
    pub(crate) counts: PairCounts,
    #[serde(rename = "sweep")]
    pub(crate) sweep: SweepState,
    /// The state of the transport's drain detector.
    #[serde(rename = "round")]
    pub(crate) drain: DrainState,
    /// Held by the replica whose `Redeliver` call is in flight.
    #[serde(rename = "lease")]
    pub(crate) redelivery_lease: Lease,
    #[serde(rename = "findings")]
    pub(crate) findings: Findings,
    #[serde(rename = "retired")]
    pub(crate) is_retired: bool,
    #[serde(rename = "paused")]
    pub(crate) is_paused: bool,
    /// The position at which an unfinished backfill resumes, or an empty string.
    #[serde(rename = "backfill")]
    pub(crate) backfill_cursor: String,
    /// Entries that were confirmed or closed up to this time may have been pruned.
    #[serde(rename = "pruned_to")]
    pub(crate) pruned_to: Option<Timestamp>,
}

/// Selects the entries in `state` whose due time is at most `latest_due_time`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RedeliveryCutoff {
    pub(crate) state: EntryState,
    pub(crate) latest_due_time: Timestamp,
}

impl PairState {
    /// Adds `delta`, which is 1 or -1, to the counts that include `entry`.
    pub(super) fn adjust_counts(&mut self, entry: &LedgerEntry, delta: i64) {
        let counts = &mut self.counts;
        let adjust_count = |count: &mut u64| *count = count.saturating_add_signed(delta);
        adjust_count(match entry.state {
            EntryState::Confirmed => &mut counts.confirmed,
            EntryState::Unanswered | EntryState::Retrying | EntryState::Held => &mut counts.pending,
            EntryState::Parked => &mut counts.parked,
            EntryState::Closed => &mut counts.closed,
        });
        match (entry.state, entry.reason) {
            (EntryState::Held, _) => adjust_count(&mut counts.held),
            (EntryState::Closed, Some(Reason::Expired)) => adjust_count(&mut counts.expired),
            (EntryState::Closed, Some(Reason::Shed)) => adjust_count(&mut counts.shed),
            _ => {}
        }
    }

    /// Whether the repair worker or the order worker has work for this pair.
    pub(crate) fn is_active(&self) -> bool {
        self.counts.pending > 0 || self.is_paused || self.findings.contains(FindingSource::Order)
    }

    /// Returns a cutoff for each state whose entries may be redelivered at `now`.
    ///
    /// An unanswered entry is known to be lost only if it was due before the queue last drained.
    pub(crate) fn get_redelivery_cutoffs(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = RedeliveryCutoff> + use<> {
        let failed = RedeliveryCutoff { state: EntryState::Retrying, latest_due_time: now };
        let lost = self.drain.drained_before.map(|latest_due_time| RedeliveryCutoff {
            state: EntryState::Unanswered,
            latest_due_time,
        });
        std::iter::once(failed).chain(lost)
    }

    /// Whether the sweep cursor and the exceptions may be reported to the producer now.
    pub(crate) fn can_settle(&self) -> bool {
        let exception_count = self.counts.pending + self.counts.parked;
        !self.is_retired
            && self.counts.pending.saturating_sub(self.counts.held) <= MAX_PENDING_FOR_SETTLEMENT
            && exception_count <= limits::EXCEPTIONS as u64
    }

    /// Returns the time before which confirmed and closed entries may be pruned.
    ///
    /// It never passes the sweep, which would treat a message with a pruned entry as lost.
    pub(crate) fn get_prune_cutoff(&self, history: Duration, now: Timestamp) -> Option<Timestamp> {
        let swept_to = if self.is_retired { now } else { self.sweep.complete_to? };
        Some(swept_to.min(now - history))
    }
}

/// A pair's state, read without a lock to decide whether a transaction is needed.
#[derive(Debug, Clone)]
pub(crate) struct PairSummary {
    pub(crate) pair_state: PairState,
    pub(crate) now: Timestamp,
    /// The earliest due time among the entries of each pending state.
    pub(crate) earliest_due_times: BTreeMap<EntryState, Timestamp>,
}

impl PairSummary {
    pub(crate) fn has_redeliverable(&self) -> bool {
        self.pair_state.get_redelivery_cutoffs(self.now).any(|cutoff| {
            let earliest_due_time = self.earliest_due_times.get(&cutoff.state);
            earliest_due_time.is_some_and(|due_time| *due_time <= cutoff.latest_due_time)
        })
    }

    /// Returns the earliest due time of an unanswered entry, if that time has passed and drain
    /// detection has not yet shown whether the message is lost or still queued.
    pub(crate) fn get_earliest_overdue_time(&self) -> Option<Timestamp> {
        let due_time = *self.earliest_due_times.get(&EntryState::Unanswered)?;
        let is_undecided = self.pair_state.drain.drained_before < Some(due_time);
        (due_time <= self.now && is_undecided).then_some(due_time)
    }
}
