//! The representation of a message between its source and a consumer.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{MessageId, limits};

const MAX_HEADER_NAME_BYTES: usize = 128;
/// AMQP encodes each header with six bytes of length prefixes and type tag.
const HEADER_OVERHEAD_BYTES: usize = 6;

/// Application-defined message headers.
pub type Headers = BTreeMap<String, String>;

/// A committed message. Its content is identical in every delivery.
// The JSON form is stored in `recheck_held`, so the serialized field names must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Envelope {
    /// The message id, unique within the topic.
    pub id: MessageId,
    /// The application's payload, unmodified.
    #[serde(skip)]
    pub body: Bytes,
    /// The time at which the producer wrote the message or, for a delayed message, its due time.
    pub created: DateTime<Utc>,
    /// The business key, if it differs from `id`.
    pub key: Option<String>,
    /// Application-defined headers.
    pub headers: Headers,
    /// The time from which the message is closed instead of processed.
    pub expires: Option<DateTime<Utc>>,
    /// In an ordered topic, the id of the message with the same key that must be processed first.
    #[serde(rename = "after")]
    pub predecessor_id: Option<MessageId>,
    /// The error that permanently prevents publishing. An ordered topic publishes such a message
    /// without a body, so that the consumer parks it in key order.
    #[serde(rename = "fault")]
    pub publish_error: Option<String>,
    /// Whether an operator discarded the message. An ordered topic publishes such a message without
    /// a body, so that the consumer closes it in key order.
    pub discarded: bool,
}

/// A validation failure that permanently prevents a message from being published.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MessageValidationError {
    /// The body, whose size is given in bytes, exceeds [`limits::BODY_BYTES`].
    #[error("the body has {0} bytes, and the limit is {limit}", limit = limits::BODY_BYTES)]
    BodyTooLarge(usize),
    /// The headers, whose size is given in bytes, exceed [`limits::HEADER_BYTES`].
    #[error("the headers have {0} bytes, and the limit is {limit}", limit = limits::HEADER_BYTES)]
    HeadersTooLarge(usize),
    /// The key exceeds [`limits::ID_BYTES`] or contains NUL.
    #[error("the message key must have at most {} bytes and no NUL", limits::ID_BYTES)]
    InvalidKey,
    /// A header name has an invalid length or is reserved by AMQP, RabbitMQ or Recheck.
    #[error(
        "{0:?} cannot name a header: use 1 to 128 bytes, and neither CC, BCC, x-… nor recheck-…"
    )]
    InvalidHeaderName(String),
    /// The name or value of the given header contains NUL.
    #[error("header {0:?} contains NUL")]
    InvalidHeaderValue(String),
}

impl Envelope {
    /// Creates a message with no key and no headers.
    pub fn new(id: MessageId, body: impl Into<Bytes>, created: DateTime<Utc>) -> Self {
        Self {
            id,
            body: body.into(),
            created,
            key: None,
            headers: Headers::new(),
            expires: None,
            predecessor_id: None,
            publish_error: None,
            discarded: false,
        }
    }

    /// Validates the body, key and headers against [`limits`].
    pub fn validate(&self) -> Result<(), MessageValidationError> {
        if self.body.len() > limits::BODY_BYTES {
            return Err(MessageValidationError::BodyTooLarge(self.body.len()));
        }
        if let Some(key) = &self.key
            && (key.len() > limits::ID_BYTES || key.contains('\0'))
        {
            return Err(MessageValidationError::InvalidKey);
        }
        let header_bytes = self
            .headers
            .iter()
            .map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD_BYTES)
            .sum();
        if header_bytes > limits::HEADER_BYTES {
            return Err(MessageValidationError::HeadersTooLarge(header_bytes));
        }
        self.headers.iter().try_for_each(|(name, value)| validate_header(name, value))
    }

    /// Returns whether `expires` is at or before `now`.
    pub fn is_expired(&self, now: DateTime<Utc>) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// Returns the time from `created` to `now`, or zero if clock skew makes it negative.
    pub fn get_age(&self, now: DateTime<Utc>) -> Duration {
        (now - self.created).to_std().unwrap_or_default()
    }
}

fn validate_header(name: &str, value: &str) -> Result<(), MessageValidationError> {
    let is_reserved =
        matches!(name, "CC" | "BCC") || name.starts_with("x-") || name.starts_with("recheck-");
    if is_reserved || !(1..=MAX_HEADER_NAME_BYTES).contains(&name.len()) {
        Err(MessageValidationError::InvalidHeaderName(name.chars().take(60).collect()))
    } else if name.contains('\0') || value.contains('\0') {
        Err(MessageValidationError::InvalidHeaderValue(name.to_owned()))
    } else {
        Ok(())
    }
}
