//! Recovers held messages: those that a consumer stores until their predecessor is processed.
//!
//! A held message uses no attempts and is not redelivered, because the consumer releases it when
//! the predecessor commits. This module finds the chains for which that will never happen.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use recheck_core::{MessageId, settings::PairSettings};

use super::{EntryState, FindingSource, LedgerEntry, PairChangeSet, Timestamp};

/// The maximum number of one chain's entries that one plan re-checks.
const MAX_RECHECKS_PER_CHAIN: usize = 50;
/// The maximum number of blocking messages that are reported as findings.
const MAX_ORDER_FINDINGS: usize = 5;

/// A consistent snapshot of a pair's held entries and of their predecessors' entries.
pub(crate) struct HeldEntrySnapshot {
    pub(crate) entries: BTreeMap<MessageId, LedgerEntry>,
    /// The sweep's `complete_to`.
    pub(crate) swept_to: Option<Timestamp>,
    pub(crate) now: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct OrderPlan {
    pub(crate) releases: Vec<HeldRelease>,
    blockers: Vec<BlockingMessage>,
    /// Whether a predecessor has no entry. Only a sweep can determine whether it was lost or
    /// predates the pair.
    needs_sweep: bool,
}

/// A decision to move an entry out of the state `Held`.
#[derive(Debug)]
pub(crate) struct HeldRelease {
    pub(crate) id: MessageId,
    kind: ReleaseKind,
}

#[derive(Debug, Clone, Copy)]
enum ReleaseKind {
    /// The predecessor is processed and no report has followed, so treat the entry as unanswered.
    Recheck,
    /// The predecessor will never be delivered to this pair, or ordering has been disabled, so
    /// redeliver the message without its dependency.
    IgnorePredecessor,
}

/// A parked message on which `blocked_count` held messages depend.
#[derive(Debug)]
struct BlockingMessage {
    id: MessageId,
    blocked_count: usize,
}

/// A held entry with the id of its predecessor.
struct Dependency<'a> {
    id: &'a MessageId,
    entry: &'a LedgerEntry,
    predecessor_id: &'a MessageId,
}

impl HeldEntrySnapshot {
    pub(crate) fn plan_releases(&self, settings: &PairSettings) -> OrderPlan {
        let dependencies = self.list_dependencies();
        let successors: HashMap<_, _> = dependencies
            .iter()
            .map(|dependency| (dependency.predecessor_id, dependency.id))
            .collect();
        let is_stale =
            |entry: &LedgerEntry| entry.state_time + settings.topic.recheck_after <= self.now;
        let mut plan = OrderPlan::default();
        for &Dependency { id, entry, predecessor_id } in &dependencies {
            // The limit ends the iteration if invalid reports have formed a cycle.
            let chain = std::iter::successors(Some(id), |id| successors.get(id).copied())
                .take(dependencies.len());
            match self.entries.get(predecessor_id) {
                _ if !settings.topic.ordered => {
                    plan.add_release(id, ReleaseKind::IgnorePredecessor)
                }
                // The predecessor committed before `entry` was written, so this sweep would have
                // created its entry if the pair were to receive it.
                None if self.swept_to > entry.pending_since => {
                    plan.add_release(id, ReleaseKind::IgnorePredecessor);
                }
                None => plan.needs_sweep = true,
                Some(predecessor) if predecessor.state == EntryState::Parked => {
                    let id = predecessor_id.clone();
                    plan.blockers.push(BlockingMessage { id, blocked_count: chain.count() });
                }
                Some(predecessor) if predecessor.state.is_pending() => {}
                Some(predecessor) if is_stale(predecessor) && is_stale(entry) => {
                    // The consumer may only be busy, so probe with one redelivery. If the
                    // predecessor needed one too, more of the chain's reports were probably lost.
                    let was_redelivered = predecessor.history.redelivery_count > 0;
                    let recheck_count = if was_redelivered { MAX_RECHECKS_PER_CHAIN } else { 1 };
                    for id in chain.take(recheck_count) {
                        plan.add_release(id, ReleaseKind::Recheck);
                    }
                }
                Some(_) => {}
            }
        }
        plan
    }

    fn list_dependencies(&self) -> Vec<Dependency<'_>> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.state == EntryState::Held)
            .filter_map(|(id, entry)| {
                let predecessor_id = entry.history.predecessor_id.as_ref()?;
                Some(Dependency { id, entry, predecessor_id })
            })
            .collect()
    }
}

impl OrderPlan {
    fn add_release(&mut self, id: &MessageId, kind: ReleaseKind) {
        self.releases.push(HeldRelease { id: id.clone(), kind });
    }
}

impl PairChangeSet {
    /// Applies each of `releases` whose entry is still held.
    pub(crate) fn release_held_entries(&mut self, releases: &[HeldRelease]) {
        for HeldRelease { id, kind } in releases {
            if self.get_state(id) != Some(EntryState::Held) {
                continue;
            }
            match kind {
                ReleaseKind::Recheck => {
                    self.set_state(id, EntryState::Unanswered, self.now);
                }
                ReleaseKind::IgnorePredecessor => {
                    let entry = self.set_state(id, EntryState::Retrying, self.now);
                    entry.history.ignore_predecessor = true;
                }
            }
        }
    }

    /// Stores the largest blockers of `plan` as findings, and requests a sweep if it needs one.
    pub(crate) fn record_order_findings(&mut self, mut plan: OrderPlan) {
        plan.blockers.sort_by_key(|blocker| Reverse(blocker.blocked_count));
        let findings = plan.blockers.iter().take(MAX_ORDER_FINDINGS).map(|blocker| {
            let BlockingMessage { id, blocked_count } = blocker;
            format!("parked message {id:?} blocks {blocked_count} more of its key")
        });
        self.pair_state.findings.set(FindingSource::Order, findings.collect());
        if plan.needs_sweep {
            self.pair_state.sweep.request_early_sweep();
        }
    }
}
