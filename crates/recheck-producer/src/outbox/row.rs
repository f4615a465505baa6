//! A message row as loaded from either database.

use chrono::{DateTime, Utc};
use recheck_core::{Envelope, MessageValidationError, limits};
use serde_json::{Map, Value};
use sqlx::types::Json;

use crate::source::Loaded;

/// Once the bodies of one load exceed this size, the remaining messages are deferred.
pub(super) const LOAD_BUDGET_BYTES: usize = 8 * 1024 * 1024;

#[derive(sqlx::FromRow)]
pub(super) struct MessageRow {
    pub(super) id: String,
    pub(super) created_at: DateTime<Utc>,
    pub(super) key: Option<String>,
    pub(super) headers: Option<Json<Map<String, Value>>>,
    pub(super) publish_error: Option<String>,
    pub(super) expires_at: Option<DateTime<Utc>>,
    pub(super) predecessor_id: Option<String>,
    pub(super) body_size: i32,
    /// `None` if the body exceeds the size limit or the load budget.
    pub(super) body: Option<Vec<u8>>,
}

impl MessageRow {
    pub(super) fn get_body_size(&self) -> usize {
        self.body_size.unsigned_abs() as usize
    }

    /// Returns `None` if the row's id is not a valid message id.
    pub(super) fn into_loaded(self) -> Option<Loaded> {
        let id = self.id.parse().ok()?;
        let body_size = self.get_body_size();
        let size_error = (body_size > limits::BODY_BYTES)
            .then(|| MessageValidationError::BodyTooLarge(body_size).to_string());
        let publish_error = self.publish_error.or(size_error);
        let body = match self.body {
            Some(body) => body,
            None if publish_error.is_some() => Vec::new(),
            None => return Some(Loaded::Deferred(id)),
        };
        let to_header = |(name, value)| match value {
            Value::String(text) => (name, text),
            other => (name, other.to_string()),
        };
        let mut message = Envelope::new(id, body, self.created_at);
        message.key = self.key;
        message.expires = self.expires_at;
        message.publish_error = publish_error;
        message.predecessor_id = self.predecessor_id.and_then(|id| id.parse().ok());
        message.headers =
            self.headers.into_iter().flat_map(|Json(headers)| headers).map(to_header).collect();
        Some(Loaded::Message(message))
    }
}
