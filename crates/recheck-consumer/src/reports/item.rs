//! One buffered entry of a report, and its conversion to the wire format.

use std::time::Duration;

use chrono::{DateTime, Utc};
use recheck_core::{Envelope, MessageId, Reason};
use recheck_proto::{self as proto, Report, encode_reason, encode_time};
use recheck_transport::ReceivedMessage;

use crate::{Failure, failure::FailureKind};

/// The large variants are boxed, so that the buffer holds more confirmations.
#[derive(Debug, Clone)]
pub(super) enum ReportItem {
    Started(DateTime<Utc>),
    /// `latency` is the time from the message's creation to its commit.
    Processed {
        id: MessageId,
        latency: Duration,
    },
    Duplicate(MessageId),
    Failed(Box<proto::Failure>),
    Held(Box<proto::Held>),
}

impl ReportItem {
    /// On the wire, a skipped message is a permanent failure with no error text. Without a
    /// `reason`, the failure is retryable.
    pub(super) fn from_skip_reason(message: &ReceivedMessage, reason: Option<Reason>) -> Self {
        let kind = reason.map_or(FailureKind::Retry, FailureKind::Permanent);
        Self::from_failure(message, Failure::new(kind, ""))
    }

    pub(super) fn from_failure(message: &ReceivedMessage, failure: Failure) -> Self {
        let reason = match failure.kind {
            FailureKind::Permanent(reason) => Some(reason),
            _ => None,
        };
        Self::Failed(Box::new(proto::Failure {
            id: message.envelope.id.to_string(),
            attempt: message.attempt,
            error: failure.text,
            permanent: reason.is_some(),
            reason: encode_reason(reason),
            retry_after: failure.min_retry_delay.as_millis().try_into().unwrap_or(u32::MAX),
        }))
    }

    pub(super) fn from_held(envelope: &Envelope) -> Self {
        Self::Held(Box::new(proto::Held {
            id: envelope.id.to_string(),
            after: envelope.predecessor_id.as_ref().map(MessageId::to_string).unwrap_or_default(),
            created_at: encode_time(envelope.created),
        }))
    }

    pub(super) fn estimate_heap_size(&self) -> usize {
        match self {
            Self::Started(_) => 0,
            Self::Processed { id, .. } | Self::Duplicate(id) => id.as_str().len() + 16,
            Self::Held(held) => held.id.len() + held.after.len() + 64,
            Self::Failed(failure) => failure.id.len() + failure.error.len() + 128,
        }
    }

    pub(super) fn add_to_report(self, report: &mut Report) {
        match self {
            Self::Started(time) => report.started_at = encode_time(time),
            Self::Processed { id, latency } => {
                report.ids.push(id.to_string());
                *report.delay.get_or_insert(0) += latency.as_millis() as u64;
            }
            Self::Duplicate(id) => {
                report.ids.push(id.to_string());
                report.duplicates += 1;
            }
            Self::Failed(failure) => report.failures.push(*failure),
            Self::Held(held) => report.held.push(*held),
        }
    }
}
