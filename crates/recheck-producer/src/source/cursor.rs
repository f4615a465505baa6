//! The opaque position in a source, which the ledger and the checkpoint store persist as text.

use serde::de::DeserializeOwned;

/// Large enough for a PostgreSQL snapshot with tens of thousands of open transactions.
const MAX_CURSOR_BYTES: usize = 1024 * 1024;

/// A position in a source's sequence of ids, in a format that only that source parses. The default
/// value precedes every id.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cursor(pub String);

#[derive(Debug, thiserror::Error)]
#[error("failed to parse the cursor: it was not created by this source")]
pub(crate) struct InvalidCursorError;

impl Cursor {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_initial(&self) -> bool {
        self.0.is_empty()
    }

    /// Parses the JSON position of a SQL source. Returns `None` for the initial cursor.
    pub(crate) fn decode_json<T: DeserializeOwned>(&self) -> Result<Option<T>, InvalidCursorError> {
        match self.0.len() {
            0 => Ok(None),
            1..=MAX_CURSOR_BYTES => {
                serde_json::from_str(&self.0).map(Some).map_err(|_| InvalidCursorError)
            }
            _ => Err(InvalidCursorError),
        }
    }
}

/// Generates variants of `cursor` with up to three JSON tokens replaced by boundary values.
#[cfg(test)]
pub(crate) fn generate_corrupted_cursor(
    cursor: Cursor,
) -> impl proptest::strategy::Strategy<Value = Cursor> {
    use chrono::{DateTime, Utc};
    use proptest::{
        collection::vec,
        prelude::*,
        sample::{Index, select},
    };

    let Cursor(json) = cursor;
    let times =
        [DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC].map(|time| format!("{time:?}"));
    let numbers = [i64::MIN, -1, i64::MAX].map(|number| number.to_string());
    let boundary_values = [&times[..], &numbers, &["null".to_owned(), String::new()]].concat();
    vec((any::<Index>(), select(boundary_values)), 1..4).prop_map(move |replacements| {
        let tokens: Vec<_> = json
            .split(['"', ',', '[', ']', '{', '}'])
            .map(|token| token.trim_start_matches(':'))
            .filter(|token| !token.is_empty())
            .collect();
        let replace_token = |json: String, (index, value): &(Index, String)| {
            json.replace(index.get(&tokens), value)
        };
        Cursor(replacements.iter().fold(json.clone(), replace_token))
    })
}
