//! Messages that the application has built and not yet sent.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::{Envelope, Headers, InvalidName, MessageValidationError};

/// A type whose JSON serialization is the message body of one topic.
pub trait Event {
    /// The topic name in the configuration.
    const TOPIC: &'static str;

    /// Returns the message id, which must never be reused within the topic. By default Recheck
    /// generates one.
    fn id(&self) -> Option<String> {
        None
    }

    /// Returns the business key. An ordered topic preserves the order of messages with equal keys.
    fn key(&self) -> Option<String> {
        None
    }
}

/// A message to insert into the outbox.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Draft {
    /// The topic name.
    pub topic: String,
    /// The message id. If `None`, Recheck generates one.
    pub id: Option<String>,
    /// The message body.
    pub body: Bytes,
    /// The business key.
    pub key: Option<String>,
    /// Application-defined headers.
    pub headers: Headers,
    /// The earliest delivery time.
    pub deliver_at: Option<DateTime<Utc>>,
    /// The time from which the message is closed instead of processed.
    pub expires_at: Option<DateTime<Utc>>,
}

/// A failure to build a [`Draft`] or to convert it into an [`Envelope`].
#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    /// The message id is invalid.
    #[error(transparent)]
    InvalidId(#[from] InvalidName),
    /// The body, key or headers failed validation.
    #[error(transparent)]
    InvalidMessage(#[from] MessageValidationError),
    /// The event cannot be serialized as JSON.
    #[error("failed to serialize the event as JSON")]
    Encode(#[source] serde_json::Error),
}

impl Draft {
    /// Creates a message for `topic` with an arbitrary binary `body`.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            id: None,
            body: body.into(),
            key: None,
            headers: Headers::new(),
            deliver_at: None,
            expires_at: None,
        }
    }

    /// Creates a message whose body is `event` serialized as JSON.
    pub fn of<T: Event + Serialize>(event: &T) -> Result<Self, DraftError> {
        let body = serde_json::to_vec(event).map_err(DraftError::Encode)?;
        Ok(Self { id: event.id(), key: event.key(), ..Self::new(T::TOPIC, body) })
    }

    /// Sets the message id.
    pub fn id(self, id: impl Display) -> Self {
        Self { id: Some(id.to_string()), ..self }
    }

    /// Sets the business key.
    pub fn key(self, key: impl Display) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Adds the header `name` with `value`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Delays delivery until `time`. The message's age is measured from `time`.
    pub fn deliver_at(self, time: DateTime<Utc>) -> Self {
        Self { deliver_at: Some(time), ..self }
    }

    /// Delays delivery by `delay` from the current time.
    pub fn deliver_after(self, delay: Duration) -> Self {
        let time =
            TimeDelta::from_std(delay).ok().and_then(|delay| Utc::now().checked_add_signed(delay));
        self.deliver_at(time.unwrap_or(DateTime::<Utc>::MAX_UTC))
    }

    /// Sets the `time` from which the message is closed instead of processed.
    pub fn expires_at(self, time: DateTime<Utc>) -> Self {
        Self { expires_at: Some(time), ..self }
    }

    /// Validates the draft and converts it into a message created at `now`. `generate_id` is called
    /// only if the draft has no id.
    #[doc(hidden)]
    pub fn into_envelope(
        self,
        generate_id: impl FnOnce() -> String,
        now: DateTime<Utc>,
    ) -> Result<Envelope, DraftError> {
        let id = self.id.unwrap_or_else(generate_id).parse()?;
        let envelope = Envelope {
            key: self.key,
            headers: self.headers,
            expires: self.expires_at,
            ..Envelope::new(id, self.body, now)
        };
        envelope.validate()?;
        Ok(envelope)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::limits;

    fn convert_draft(draft: Draft) -> Result<Envelope, DraftError> {
        draft.into_envelope(|| "generated".to_owned(), DateTime::UNIX_EPOCH)
    }

    #[test]
    fn id_is_generated_only_if_absent() {
        let draft = Draft::new("orders", "{}");
        assert_eq!(convert_draft(draft.clone()).unwrap().id.as_str(), "generated");
        assert_eq!(convert_draft(draft.clone().id(7)).unwrap().id.as_str(), "7");
        assert_matches!(convert_draft(draft.id("")), Err(DraftError::InvalidId(_)));
    }

    #[test]
    fn invalid_body_key_and_headers_are_rejected() {
        use MessageValidationError::*;

        let draft = Draft::new("orders", "{}");
        let body_bytes = limits::BODY_BYTES + 1;
        let oversized_value = "v".repeat(limits::HEADER_BYTES - 6);
        for (draft, expected) in [
            (Draft::new("orders", vec![0; body_bytes]), BodyTooLarge(body_bytes)),
            (draft.clone().key("a\0"), InvalidKey),
            (draft.clone().header("h", oversized_value), HeadersTooLarge(limits::HEADER_BYTES + 1)),
            (draft.clone().header("x-death", ""), InvalidHeaderName("x-death".to_owned())),
            (draft.header("h", "\0"), InvalidHeaderValue("h".to_owned())),
        ] {
            assert_matches!(
                convert_draft(draft),
                Err(DraftError::InvalidMessage(error)) if error == expected
            );
        }
    }
}
