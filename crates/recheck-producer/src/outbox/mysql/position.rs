//! The decoded cursor of MySQL and MariaDB, with no I/O.
//!
//! These structures are stored as JSON, so their serialized names and forms must not change.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::source::{Cursor, InvalidCursorError};

/// A row's sort key for pagination: its `recheck_stamp` and `recheck_number`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub(super) struct RowPosition {
    pub(super) stamp: i64,
    pub(super) row_number: i64,
}

impl RowPosition {
    /// Returns the position that follows every row with `stamp`.
    pub(super) const fn from_stamp(stamp: i64) -> Self {
        Self { stamp, row_number: i64::MAX }
    }

    /// Builds the SQL predicate for the rows at or before this position.
    pub(super) fn build_upper_bound_predicate(self) -> String {
        let Self { stamp, row_number } = self;
        format!(
            "recheck_stamp <= {stamp} AND (recheck_stamp < {stamp} OR recheck_number <= {row_number})"
        )
    }
}

impl From<(i64, i64)> for RowPosition {
    fn from((stamp, row_number): (i64, i64)) -> Self {
        Self { stamp, row_number }
    }
}

impl From<RowPosition> for (i64, i64) {
    fn from(position: RowPosition) -> Self {
        (position.stamp, position.row_number)
    }
}

/// Among the rows stamped up to `max_stamp`, only those written at or after `since` are listed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i64, DateTime<Utc>)", into = "(i64, DateTime<Utc>)")]
struct RescanRange {
    max_stamp: i64,
    since: DateTime<Utc>,
}

impl From<(i64, DateTime<Utc>)> for RescanRange {
    fn from((max_stamp, since): (i64, DateTime<Utc>)) -> Self {
        Self { max_stamp, since }
    }
}

impl From<RescanRange> for (i64, DateTime<Utc>) {
    fn from(range: RescanRange) -> Self {
        (range.max_stamp, range.since)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The last row that has been listed.
    #[serde(rename = "place")]
    pub(super) last_row: RowPosition,
    /// Every row committed before this time has been listed.
    #[serde(rename = "complete_to")]
    pub(super) watermark: Option<DateTime<Utc>>,
    #[serde(rename = "only")]
    rescan_range: Option<RescanRange>,
}

impl Position {
    /// Precedes every row except backfill copies, which have stamp 0 and are never listed.
    const INITIAL: Self = Self::new(RowPosition::from_stamp(0), None);

    pub(super) const fn new(last_row: RowPosition, watermark: Option<DateTime<Utc>>) -> Self {
        Self { last_row, watermark, rescan_range: None }
    }

    pub(super) fn from_cursor(cursor: &Cursor) -> Result<Self, InvalidCursorError> {
        Ok(cursor.decode_json()?.unwrap_or(Self::INITIAL))
    }

    /// Returns a position before every row written at or after `since`. A row's stamp is never
    /// less than its insertion time in microseconds.
    pub(super) fn from_time(since: DateTime<Utc>) -> Self {
        Self::new(RowPosition::from_stamp((since.timestamp_micros() - 1).max(0)), None)
    }

    pub(super) fn to_cursor(&self) -> Cursor {
        if *self == Self::INITIAL {
            return Cursor::default();
        }
        Cursor(serde_json::json!(self).to_string())
    }

    /// Makes the rows written at or after `since` follow this position.
    pub(super) fn rewind_to_time(self, since: DateTime<Utc>) -> Self {
        let rewound = Self {
            rescan_range: Some(RescanRange { max_stamp: self.last_row.stamp, since }),
            watermark: Some(since),
            ..Self::from_time(since)
        };
        if rewound.last_row < self.last_row { rewound } else { self }
    }

    pub(super) fn should_list_row(&self, stamp: i64, written_at: DateTime<Utc>) -> bool {
        self.rescan_range.is_none_or(|range| stamp > range.max_stamp || written_at >= range.since)
    }
}

#[cfg(test)]
mod golden_tests;

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::source::generate_corrupted_cursor;

    fn build_rewound_cursor() -> Cursor {
        Position::from_time(DateTime::<Utc>::MAX_UTC)
            .rewind_to_time(DateTime::UNIX_EPOCH)
            .to_cursor()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn corrupted_cursor_is_rejected_or_never_advances_on_rewind(
            cursor in generate_corrupted_cursor(build_rewound_cursor())
        ) {
            if let Ok(position) = Position::from_cursor(&cursor) {
                prop_assert_eq!(&Position::from_cursor(&position.to_cursor())?, &position);
                let rewound = position.clone().rewind_to_time(DateTime::<Utc>::MIN_UTC);
                prop_assert!(rewound.last_row <= position.last_row);
            }
        }
    }
}
