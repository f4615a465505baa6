//! Decides when to load messages from the reorder buffer, and for which predecessors.
//!
//! Every processed message of an ordered topic may have a held successor. Its id is looked up
//! unless that successor is in flight here, and at most one lookup runs at a time.

use std::{collections::HashSet, time::Instant};

use recheck_core::{Envelope, MessageId};

use super::{BATCH_LINGER, in_flight::InFlightIndex};
use crate::outcome::ProcessingOutcome;

/// The maximum number of predecessor ids in one lookup. Each has one direct successor, and all of
/// those must fit within the inbox's limit on released messages.
pub(super) const MAX_LOOKUP_IDS: usize = 128;

#[derive(Debug, Clone, Copy)]
pub(super) struct Lookup {
    /// Whether the loaded messages may have crashed the process of an earlier session.
    pub(super) requires_isolation: bool,
    is_full: bool,
}

#[derive(Debug, Default)]
enum LookupState {
    #[default]
    Idle,
    Running(Lookup),
    /// The last lookup found nothing, which is the usual case, so the next accumulates more ids.
    DelayedUntil(Instant),
}

#[derive(Default)]
pub(super) struct SuccessorTracker {
    /// Processed ids whose successors may be in the reorder buffer.
    pending_ids: Vec<MessageId>,
    /// How many leading `pending_ids` were processed by an earlier session.
    inherited_count: usize,
    /// Processed ids whose successors are in flight. An order check that began before the commit
    /// can still move such a successor to the reorder buffer.
    ids_with_successor_in_flight: HashSet<MessageId>,
    state: LookupState,
}

impl SuccessorTracker {
    pub(super) fn inherit_predecessors(&mut self, ids: Vec<MessageId>) {
        self.inherited_count += ids.len();
        self.pending_ids.splice(..0, ids);
    }

    pub(super) fn record_outcome(
        &mut self,
        envelope: &Envelope,
        outcome: &ProcessingOutcome,
        in_flight: &InFlightIndex,
        is_ordered: bool,
    ) {
        let processed_predecessor_id = envelope
            .predecessor_id
            .as_ref()
            .and_then(|id| self.ids_with_successor_in_flight.take(id));
        match outcome {
            ProcessingOutcome::OutOfOrder => self.pending_ids.extend(processed_predecessor_id),
            ProcessingOutcome::Failed(_) => {}
            ProcessingOutcome::Processed
            | ProcessingOutcome::Duplicate
            | ProcessingOutcome::Skipped(_) => {
                if in_flight.has_successor_of(&envelope.id) {
                    self.ids_with_successor_in_flight.insert(envelope.id.clone());
                } else if is_ordered {
                    self.pending_ids.push(envelope.id.clone());
                }
            }
        }
    }

    /// Returns the predecessor ids of a new lookup, if one can start.
    pub(super) fn start_lookup(&mut self) -> Option<Vec<MessageId>> {
        if self.pending_ids.is_empty() || !matches!(self.state, LookupState::Idle) {
            return None;
        }
        let id_count = self.pending_ids.len().min(MAX_LOOKUP_IDS);
        self.state = LookupState::Running(Lookup {
            requires_isolation: self.inherited_count > 0,
            is_full: id_count == MAX_LOOKUP_IDS,
        });
        self.inherited_count = self.inherited_count.saturating_sub(id_count);
        Some(self.pending_ids.drain(..id_count).collect())
    }

    /// Ends and returns the running lookup, which loaded `message_count` messages.
    pub(super) fn finish_lookup(&mut self, message_count: usize, now: Instant) -> Option<Lookup> {
        let LookupState::Running(lookup) = self.state else { return None };
        self.state = if message_count == 0 && !lookup.is_full {
            LookupState::DelayedUntil(now + BATCH_LINGER)
        } else {
            LookupState::Idle
        };
        Some(lookup)
    }

    pub(super) fn expire_lookup_delay(&mut self, now: Instant) {
        if matches!(self.state, LookupState::DelayedUntil(deadline) if deadline <= now) {
            self.state = LookupState::Idle;
        }
    }

    /// Returns when the next lookup may start, if ids are waiting for it.
    pub(super) fn get_lookup_deadline(&self) -> Option<Instant> {
        match self.state {
            LookupState::DelayedUntil(deadline) if !self.pending_ids.is_empty() => Some(deadline),
            _ => None,
        }
    }
}
