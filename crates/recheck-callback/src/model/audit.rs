//! The audit, which compares a topic's source with the ledger.

use std::{cmp::Reverse, collections::BTreeMap};

use chrono::{DateTime, Utc};
use recheck_core::{ConsumerName, MessageId, Topic};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{DeliveryState, Severity, StatusText, format_count, format_message_count};

/// The query of `GET /api/audit`.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Whose source is read.
    pub topic: Topic,
    /// Only this consumer of it.
    pub consumer: Option<ConsumerName>,
    /// Only what was written at or after this time. Left out: all that the ledger still covers.
    pub since: Option<DateTime<Utc>>,
    /// Only what was written at or before this time.
    pub until: Option<DateTime<Utc>>,
    /// The last answer's `next`.
    pub cursor: Option<String>,
}

/// Its answer: the next stretch of the source.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Audit)]
pub struct AuditReport {
    /// Where the range begins, unless that is at the source's beginning.
    pub since: Option<DateTime<Utc>>,
    /// How many messages of the source are in the range.
    pub messages: u64,
    /// For each consumer, how many of them stand where.
    pub consumers: BTreeMap<ConsumerName, BTreeMap<DeliveryState, u64>>,
    /// Those that a consumer is owed and has not had.
    pub exceptions: Vec<AuditException>,
    /// What is wrong with the source in a way that might hide messages, on the last page.
    pub findings: Vec<String>,
    /// The `cursor` for the next call, unless this is the last page.
    pub next: Option<String>,
}

/// A message that is on its way, pending, parked or unaccounted for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Exception)]
pub struct AuditException {
    /// Who is owed it.
    pub consumer: ConsumerName,
    /// Its id.
    pub id: MessageId,
    /// Where it stands.
    pub state: DeliveryState,
    /// When it was written.
    pub committed_at: Option<DateTime<Utc>>,
}

impl AuditReport {
    /// The states that an audit can report, in column order.
    pub const STATES: [DeliveryState; 8] = [
        DeliveryState::Confirmed,
        DeliveryState::Pruned,
        DeliveryState::Closed,
        DeliveryState::Earlier,
        DeliveryState::OnItsWay,
        DeliveryState::Pending,
        DeliveryState::Parked,
        DeliveryState::Unaccounted,
    ];

    /// Adds the counts of the next `page`, and retains the `max_exceptions` most severe exceptions.
    pub fn merge_page(&mut self, page: Self, max_exceptions: usize) {
        self.since = page.since;
        self.next = page.next;
        self.findings = page.findings;
        self.messages += page.messages;
        for (consumer, page_counts) in page.consumers {
            let total_counts = self.consumers.entry(consumer).or_default();
            for (state, count) in page_counts {
                *total_counts.entry(state).or_default() += count;
            }
        }
        self.exceptions.extend(page.exceptions);
        self.exceptions.sort_by_key(|exception| Reverse(exception.state));
        self.exceptions.truncate(max_exceptions);
    }

    /// Returns the number of messages in `state`, summed over all consumers.
    pub fn count_in_state(&self, state: DeliveryState) -> u64 {
        self.consumers.values().filter_map(|counts| counts.get(&state)).sum()
    }

    /// Returns whether no message is unaccounted for and the source has no findings.
    pub fn is_clean(&self) -> bool {
        self.count_in_state(DeliveryState::Unaccounted) == 0 && self.findings.is_empty()
    }

    /// Returns a summary of the audit in one or two sentences.
    pub fn summarize_result(&self) -> StatusText {
        let unaccounted_count = self.count_in_state(DeliveryState::Unaccounted);
        if unaccounted_count > 0 {
            let text = format!(
                "Unaccounted for: {}. A sweep or a relay may be lagging; run `recheck status`.",
                format_message_count(unaccounted_count)
            );
            return StatusText::new(text, Severity::Error);
        }
        let prefix =
            format!("Nothing is unaccounted for, of {}", format_message_count(self.messages));
        if !self.findings.is_empty() {
            let text = format!("{prefix}, but the source has findings and may omit messages.");
            return StatusText::new(text, Severity::Error);
        }
        let parked_count = self.count_in_state(DeliveryState::Parked);
        let pending_count = self.count_in_state(DeliveryState::Pending);
        if parked_count + pending_count > 0 {
            let text = format!(
                "{prefix}. Not processed yet: {} parked and {} pending.",
                format_count(parked_count),
                format_count(pending_count)
            );
            return StatusText::new(text, Severity::Warning);
        }
        StatusText::new(format!("{prefix}."), Severity::Success)
    }
}
