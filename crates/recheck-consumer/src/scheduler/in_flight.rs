//! Indexes of the unsettled messages: by age, by id and by predecessor id.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use recheck_core::{Envelope, MessageId};

/// Identifies a job, since two copies of one message can be in flight at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SequenceNumber(u64);

struct InFlightEntry {
    id: MessageId,
    received_at: Instant,
}

#[derive(Default)]
pub(super) struct InFlightIndex {
    /// Every queued, running or deferred job, oldest first.
    entries: BTreeMap<SequenceNumber, InFlightEntry>,
    /// The ids of queued and running jobs. Successors do not wait for a deferred job.
    active_ids: IdMultiset,
    predecessor_ids: IdMultiset,
    last_sequence_number: SequenceNumber,
}

impl InFlightIndex {
    pub(super) fn insert(&mut self, envelope: &Envelope, now: Instant) -> SequenceNumber {
        self.last_sequence_number.0 += 1;
        let entry = InFlightEntry { id: envelope.id.clone(), received_at: now };
        self.entries.insert(self.last_sequence_number, entry);
        self.active_ids.insert(&envelope.id);
        if let Some(predecessor_id) = &envelope.predecessor_id {
            self.predecessor_ids.insert(predecessor_id);
        }
        self.last_sequence_number
    }

    pub(super) fn remove(&mut self, sequence_number: SequenceNumber, envelope: &Envelope) {
        self.entries.remove(&sequence_number);
        self.active_ids.remove(&envelope.id);
        if let Some(predecessor_id) = &envelope.predecessor_id {
            self.predecessor_ids.remove(predecessor_id);
        }
    }

    pub(super) fn deactivate_id(&mut self, id: &MessageId) {
        self.active_ids.remove(id);
    }

    pub(super) fn reactivate_id(&mut self, id: &MessageId) {
        self.active_ids.insert(id);
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether a job with `id` is queued or running.
    pub(super) fn is_active(&self, id: &MessageId) -> bool {
        self.active_ids.contains(id)
    }

    pub(super) fn has_successor_of(&self, id: &MessageId) -> bool {
        self.predecessor_ids.contains(id)
    }

    /// Returns the ids that have been in flight for at least `min_age`, oldest first.
    pub(super) fn list_ids_older_than(&self, min_age: Duration, now: Instant) -> Vec<MessageId> {
        self.entries
            .values()
            .take_while(|entry| now - entry.received_at >= min_age)
            .map(|entry| entry.id.clone())
            .collect()
    }
}

#[derive(Default)]
struct IdMultiset {
    counts: HashMap<MessageId, usize>,
}

impl IdMultiset {
    fn insert(&mut self, id: &MessageId) {
        *self.counts.entry(id.clone()).or_default() += 1;
    }

    fn remove(&mut self, id: &MessageId) {
        if let Some((id, count @ 2..)) = self.counts.remove_entry(id) {
            self.counts.insert(id, count - 1);
        }
    }

    fn contains(&self, id: &MessageId) -> bool {
        self.counts.contains_key(id)
    }
}
