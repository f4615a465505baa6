//! Converts between the ledger's columns and the state types. This is a storage format, which
//! `golden_tests.rs` pins.

use chrono::DateTime;
use recheck_core::{BoxError, MessageId};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    ledger::{LedgerError, LedgerResult},
    state::{DeliveryHistory, EntryState, LedgerEntry, Timestamp},
};

/// The columns of `recheck_ledger` that make up an entry.
#[derive(sqlx::FromRow)]
pub(super) struct EntryRow {
    pub(super) id: String,
    pub(super) state: i64,
    pub(super) at: i64,
    pub(super) since: Option<i64>,
    pub(super) reason: Option<String>,
    pub(super) story: Option<String>,
}

impl EntryRow {
    pub(super) fn into_entry(self) -> LedgerResult<(MessageId, LedgerEntry)> {
        let reason = self.reason.map(|reason| reason.parse()).transpose();
        let history = self.story.map(|json| decode_json("recheck_ledger.story", &json));
        let entry = LedgerEntry {
            state: decode_state(self.state)?,
            state_time: decode_time(self.at),
            pending_since: self.since.map(decode_time),
            reason: reason.map_err(|error| create_decode_error("recheck_ledger.reason", error))?,
            history: history.transpose()?.unwrap_or_default(),
        };
        let id =
            self.id.parse().map_err(|error| create_decode_error("recheck_ledger.id", error))?;
        Ok((id, entry))
    }
}

pub(super) fn encode_state(state: EntryState) -> i64 {
    state as i64
}

fn decode_state(number: i64) -> LedgerResult<EntryState> {
    EntryState::ALL.into_iter().find(|state| encode_state(*state) == number).ok_or_else(|| {
        create_decode_error("recheck_ledger.state", format!("unknown state number {number}"))
    })
}

/// Returns `None` for an empty history, which most messages have.
pub(super) fn encode_history(history: &DeliveryHistory) -> LedgerResult<Option<String>> {
    (*history != DeliveryHistory::default())
        .then(|| encode_json("a delivery history", history))
        .transpose()
}

/// Decodes milliseconds since the Unix epoch. A value that is out of range becomes the epoch.
pub(super) fn decode_time(millis: i64) -> Timestamp {
    DateTime::from_timestamp_millis(millis).unwrap_or_default()
}

pub(super) fn encode_json(
    value_name: &'static str,
    value: &impl Serialize,
) -> LedgerResult<String> {
    serde_json::to_string(value).map_err(|source| LedgerError::Encode { value_name, source })
}

pub(super) fn decode_json<T: DeserializeOwned>(
    column: &'static str,
    json: &str,
) -> LedgerResult<T> {
    serde_json::from_str(json).map_err(|error| create_decode_error(column, error))
}

pub(super) fn create_decode_error(
    column: &'static str,
    source: impl Into<BoxError>,
) -> LedgerError {
    LedgerError::Decode { column, source: source.into() }
}
