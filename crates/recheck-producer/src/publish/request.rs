//! The input and the output of the dispatcher for one message.

use chrono::{DateTime, Utc};
use recheck_core::{Headers, MessageId};
use recheck_proto::Outcome;
use recheck_transport::PublishOutcome;

/// The approximate allocation overhead of an id.
const ID_OVERHEAD_BYTES: usize = 16;
/// The approximate size of a node of a non-empty header map.
const HEADER_OVERHEAD_BYTES: usize = 600;

/// A request to publish one copy of a message.
#[derive(Debug, Clone)]
pub(crate) struct PublishRequest {
    pub(crate) id: MessageId,
    pub(crate) attempt: u32,
    /// Whether the consumer should process the message without waiting for its predecessor.
    pub(crate) ignore_predecessor: bool,
    /// Whether the consumer should only close the message, in key order.
    pub(crate) is_discarded: bool,
    /// The sender's trace context, for a source that does not store it.
    pub(crate) trace_headers: Headers,
    /// When a half message was prepared.
    pub(crate) prepared_at: Option<DateTime<Utc>>,
}

impl PublishRequest {
    pub(crate) fn for_first_attempt(id: MessageId) -> Self {
        Self {
            id,
            attempt: 1,
            ignore_predecessor: false,
            is_discarded: false,
            trace_headers: Headers::new(),
            prepared_at: None,
        }
    }

    pub(super) fn estimate_heap_size(&self) -> usize {
        let header_sizes =
            self.trace_headers.values().map(|value| value.len() + HEADER_OVERHEAD_BYTES);
        estimate_id_heap_size(&self.id) + header_sizes.sum::<usize>()
    }
}

pub(super) fn estimate_id_heap_size(id: &MessageId) -> usize {
    id.as_str().len() + ID_OVERHEAD_BYTES
}

/// The result of one [`PublishRequest`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PublishResult {
    pub(crate) id: MessageId,
    pub(crate) outcome: Outcome,
    /// Why the message was not published. Empty if `outcome` needs no explanation.
    pub(crate) detail: String,
}

impl PublishResult {
    pub(super) fn new(id: MessageId, outcome: Outcome) -> Self {
        Self { id, outcome, detail: String::new() }
    }

    pub(super) fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub(super) fn from_broker_outcome(id: MessageId, outcome: PublishOutcome) -> Self {
        match outcome {
            PublishOutcome::Confirmed => Self::new(id, Outcome::Sent),
            PublishOutcome::Refused | PublishOutcome::Unroutable => Self::new(id, Outcome::Refused),
            PublishOutcome::Rejected(error) => {
                Self::new(id, Outcome::Unpublishable).with_detail(error)
            }
        }
    }
}
