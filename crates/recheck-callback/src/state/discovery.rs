//! Creates entries for the messages that tickets and sweeps discover.

use recheck_core::{MessageId, Reason, settings::PairSettings};

use super::{EntryState, LedgerEntry, PairChangeSet, Timestamp};

/// An id from a ticket, from a sweep page, or from the exceptions that a new ledger receives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DiscoveredMessage {
    pub(crate) id: MessageId,
    /// When the message was written or published. If this is `None`, it is due immediately.
    pub(crate) created_at: Option<Timestamp>,
    /// Set if the message can never be published.
    pub(crate) publish_error: Option<String>,
    pub(crate) half_ticket: Option<HalfMessageTicket>,
}

/// The ticket of a half message, which is sent before the message's transaction commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HalfMessageTicket {
    pub(crate) prepared_at_micros: i64,
    pub(crate) is_rolled_back: bool,
}

impl DiscoveredMessage {
    pub(crate) fn new(id: MessageId, created_at: Option<Timestamp>) -> Self {
        Self { id, created_at, publish_error: None, half_ticket: None }
    }
}

impl HalfMessageTicket {
    /// An application may prepare the same id again after a rollback, and tickets may be duplicated
    /// or reordered. Only the latest preparation counts, and only until a consumer reports on it.
    fn is_applicable_to(self, entry: &LedgerEntry) -> bool {
        let is_undelivered = entry.state == EntryState::Unanswered
            || matches!(entry.reason, Some(Reason::RolledBack | Reason::Undecided));
        let is_newer = self.prepared_at_micros > entry.history.prepared_at_micros;
        let is_first_rollback = self.is_rolled_back
            && self.prepared_at_micros == entry.history.prepared_at_micros
            && entry.state != EntryState::Closed;
        is_undelivered && (is_newer || is_first_rollback)
    }
}

impl PairChangeSet {
    /// Creates an entry for each of `messages` that has none. The operation is idempotent.
    pub(crate) fn record_discovered_messages(
        &mut self,
        messages: &[DiscoveredMessage],
        settings: &PairSettings,
    ) {
        if self.pair_state.is_retired {
            return;
        }
        for message in messages {
            if let Some(ticket) = message.half_ticket {
                self.apply_half_ticket(&message.id, ticket, settings);
            } else if self.get_entry(&message.id).is_none() {
                self.create_entry(message, settings);
            }
        }
    }

    fn create_entry(&mut self, message: &DiscoveredMessage, settings: &PairSettings) {
        if let Some(error) = &message.publish_error {
            return self.park_or_close(&message.id, Reason::Unpublishable, error);
        }
        let now = self.now;
        // The source's clock may be ahead of the ledger's.
        let created_at = message.created_at.map(|created_at| created_at.min(now));
        let due_time = created_at.map_or(now, |time| now.max(time + settings.topic.recheck_after));
        let entry = self.set_state(&message.id, EntryState::Unanswered, due_time);
        entry.pending_since = Some(created_at.unwrap_or(now));
    }

    fn apply_half_ticket(
        &mut self,
        id: &MessageId,
        ticket: HalfMessageTicket,
        settings: &PairSettings,
    ) {
        if self.get_entry(id).is_some_and(|entry| !ticket.is_applicable_to(entry)) {
            return;
        }
        let due_time = self.now + settings.topic.recheck_after;
        let history = &mut self.set_state(id, EntryState::Unanswered, due_time).history;
        history.prepared_at_micros = ticket.prepared_at_micros;
        history.unanswered = None;
        if ticket.is_rolled_back {
            self.park_or_close(id, Reason::RolledBack, "");
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};

    use super::*;
    use crate::state::fixtures::{create_empty_change_set, create_pair_settings};

    #[test]
    fn latest_preparation_determines_the_state_in_any_ticket_order() {
        let mut rng = SmallRng::seed_from_u64(1);
        let id: MessageId = "1".parse().unwrap();
        let settings = create_pair_settings();
        for iteration in 0..200 {
            let ends_in_rollback = iteration % 2 == 0;
            let mut tickets = [(1, false), (1, true), (2, false), (2, ends_in_rollback)].repeat(2);
            tickets.shuffle(&mut rng);
            let mut changes = create_empty_change_set();
            for (prepared_at_micros, is_rolled_back) in tickets {
                let ticket = HalfMessageTicket { prepared_at_micros, is_rolled_back };
                changes.apply_half_ticket(&id, ticket, &settings);
            }
            let expected_state =
                if ends_in_rollback { EntryState::Closed } else { EntryState::Unanswered };
            assert_eq!(changes.get_state(&id), Some(expected_state));
            assert_eq!(changes.pair_state.counts.pending + changes.pair_state.counts.closed, 1);
        }
    }
}
