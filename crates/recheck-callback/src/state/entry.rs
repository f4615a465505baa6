//! The ledger's state of one message for one pair.

use recheck_core::{Pair, Reason};
use sha2::{Digest, Sha256};

use super::{DeliveryHistory, Timestamp};
use crate::model::{CauseId, TimelineStep};

/// The number of an error's words that contribute to its [`CauseId`].
const MAX_CAUSE_WORDS: usize = 30;

/// The discriminants are stored in the column `recheck_ledger.state`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EntryState {
    Confirmed = 0,
    /// Pending, with no report from the consumer. It is redelivered only after drain detection
    /// has shown that it is no longer in the queue.
    Unanswered = 1,
    /// Pending after a reported failure. It is redelivered when its due time passes.
    Retrying = 2,
    /// Pending in a consumer's reorder buffer until its predecessor has been processed.
    Held = 3,
    Parked = 4,
    Closed = 5,
}

impl EntryState {
    pub(crate) const ALL: [Self; 6] =
        [Self::Confirmed, Self::Unanswered, Self::Retrying, Self::Held, Self::Parked, Self::Closed];

    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::Unanswered | Self::Retrying | Self::Held)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LedgerEntry {
    pub(crate) state: EntryState,
    /// The due time in the states `Unanswered` and `Retrying`; otherwise the time of the
    /// transition into `state`.
    pub(crate) state_time: Timestamp,
    /// For a pending entry, the message's creation time if known, or else the time at which the
    /// entry became pending.
    pub(crate) pending_since: Option<Timestamp>,
    /// Set if and only if the entry is parked or closed.
    pub(crate) reason: Option<Reason>,
    pub(crate) history: DeliveryHistory,
}

impl LedgerEntry {
    /// Returns the timeline step that led to the current state, or `None` if it is pending.
    pub(super) fn get_final_step(&self) -> Option<TimelineStep> {
        match self.state {
            EntryState::Confirmed => Some(TimelineStep::Confirmed),
            EntryState::Parked => Some(TimelineStep::Parked),
            EntryState::Closed => Some(TimelineStep::Closed),
            EntryState::Unanswered | EntryState::Retrying | EntryState::Held => None,
        }
    }

    /// Returns the name of `reason`, or an empty string if there is none.
    pub(super) fn format_reason(&self) -> String {
        self.reason.map(|reason| reason.to_string()).unwrap_or_default()
    }

    /// Hashes `pair`, the reason and the normalized error, to group parked entries by cause.
    /// Returns `None` unless the entry is parked.
    pub(crate) fn compute_cause_id(&self, pair: &Pair) -> Option<CauseId> {
        let reason = self.reason.filter(|_| self.state == EntryState::Parked)?;
        // Quoted text after a colon is the invalid value, and a word with a digit is an id. Both
        // differ between messages that fail for the same cause.
        let error = self.history.last_error.split(": \"").next().unwrap_or_default();
        let hasher = error
            .split_whitespace()
            .filter(|word| !word.contains(|character: char| character.is_ascii_digit()))
            .take(MAX_CAUSE_WORDS)
            .fold(Sha256::new_with_prefix(format!("{pair} {reason}")), Sha256::chain_update);
        hasher.finalize().first_chunk().map(|bytes| CauseId::from(u32::from_be_bytes(*bytes)))
    }
}
