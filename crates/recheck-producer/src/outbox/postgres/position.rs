//! The commit-safe cursor of PostgreSQL, with no I/O.
//!
//! Every row stores its transaction id (xid) and its insertion time. The rows between two
//! [`Snapshot`]s are those visible in the later one and not in the earlier one. A row that commits
//! late is therefore never skipped, and an open transaction does not delay other rows.
//!
//! Xids are reused after a crash or a failover, and are meaningless after a dump and restore. Each
//! of those starts a new [`Epoch`]. Between snapshots of different epochs, the cursor also rescans
//! rows by time.
//!
//! These structures are stored as JSON, so their serialized names must not change.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::source::{Cursor, InvalidCursorError};

/// How far before 1970 a cursor's time may be. Subtracting a margin from an earlier time could
/// overflow.
const MAX_AGE_BEFORE_UNIX_EPOCH: Duration = Duration::from_hours(100 * 365 * 24);

/// A period in which no xid is reused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Epoch {
    /// Identifies the cluster. It survives crashes and failovers, and changes with a restore.
    #[serde(rename = "lineage")]
    pub(super) lineage: String,
    /// The xid that recorded the epoch. Every higher xid was assigned after `started_at`.
    #[serde(rename = "xid")]
    pub(super) first_xid: i64,
    #[serde(rename = "began")]
    pub(super) started_at: DateTime<Utc>,
}

/// The set of transactions that had ended at `taken_at`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    #[serde(rename = "epoch")]
    pub(super) epoch: Epoch,
    #[serde(rename = "at")]
    pub(super) taken_at: DateTime<Utc>,
    /// No transaction with this xid or a higher one had ended.
    #[serde(rename = "xmax")]
    pub(super) xmax: i64,
    /// The xids below `xmax` that were still in progress.
    #[serde(rename = "open")]
    pub(super) open_xids: Vec<i64>,
}

/// A row's sort key for pagination.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, sqlx::FromRow,
)]
pub(super) struct RowPosition {
    #[serde(rename = "xid")]
    pub(super) xid: i64,
    #[serde(rename = "at")]
    #[sqlx(rename = "at")]
    pub(super) written_at: DateTime<Utc>,
    #[serde(rename = "id")]
    pub(super) id: String,
}

impl Snapshot {
    /// Whether `row` committed after this snapshot, according to its xid.
    fn is_before_commit_of(&self, row: &RowPosition, clock_margin: Duration) -> bool {
        // A restored row may have any xid. It is recognized by an xid that was assigned in this
        // epoch together with a time from before the epoch.
        let is_restored =
            row.xid > self.epoch.first_xid && row.written_at + clock_margin < self.epoch.started_at;
        !is_restored && (row.xid >= self.xmax || self.open_xids.contains(&row.xid))
    }
}

/// The decoded cursor. The default value precedes every row.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// Every row visible in this snapshot has been listed, except as `rescan_since` specifies.
    #[serde(rename = "from")]
    pub(super) listed_snapshot: Option<Snapshot>,
    /// The rows written since this time must be listed again.
    #[serde(rename = "back_to")]
    rescan_since: Option<DateTime<Utc>>,
    /// Set while the rows up to the next snapshot span more than one page.
    #[serde(rename = "window")]
    window: Option<ScanWindow>,
}

/// A scan in progress, from [`Position::listed_snapshot`] to `target_snapshot`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct ScanWindow {
    #[serde(rename = "to")]
    target_snapshot: Snapshot,
    /// Below this xid, only the transactions that were open in the listed snapshot are scanned.
    #[serde(rename = "floor")]
    min_xid: i64,
    #[serde(rename = "last")]
    last_row: RowPosition,
}

/// The index entries from `(start_xid, start_time)` inclusive to `end_xid` exclusive.
pub(super) struct IndexRange {
    pub(super) start_xid: i64,
    pub(super) start_time: DateTime<Utc>,
    pub(super) end_xid: i64,
}

/// The unread part of a window: the rows in `ranges` that sort after `last_row`.
#[derive(Default)]
pub(super) struct RemainingScan {
    pub(super) last_row: RowPosition,
    pub(super) ranges: Vec<IndexRange>,
}

/// A rescan by time within one lineage, which reads the whole index unless it is narrowed.
///
/// The highest xid among the rows that precede both `snapshot` and `since` may be passed to
/// [`Position::set_min_xid`].
pub(super) struct Rescan {
    pub(super) snapshot: Snapshot,
    pub(super) since: DateTime<Utc>,
}

impl Position {
    pub(super) fn from_snapshot(snapshot: Snapshot) -> Self {
        Self { listed_snapshot: Some(snapshot), rescan_since: None, window: None }
    }

    pub(super) fn from_cursor(cursor: &Cursor) -> Result<Self, InvalidCursorError> {
        let position: Self = cursor.decode_json()?.unwrap_or_default();
        let target_snapshot = position.window.iter().map(|window| &window.target_snapshot);
        let snapshots = position.listed_snapshot.iter().chain(target_snapshot);
        let mut times = snapshots.map(|snapshot| snapshot.taken_at).chain(position.rescan_since);
        if times.all(|time| time >= DateTime::UNIX_EPOCH - MAX_AGE_BEFORE_UNIX_EPOCH) {
            Ok(position)
        } else {
            Err(InvalidCursorError)
        }
    }

    pub(super) fn to_cursor(&self) -> Cursor {
        if *self == Self::default() {
            return Cursor::default();
        }
        Cursor(serde_json::to_string(self).expect("a position has only string keys"))
    }

    /// Makes the rows written at or after `since` follow this position.
    pub(super) fn rewind_to_time(mut self, since: DateTime<Utc>) -> Self {
        if self.listed_snapshot.as_ref().is_some_and(|listed| since < listed.taken_at) {
            self.rescan_since = Some(self.rescan_since.map_or(since, |time| time.min(since)));
        }
        self
    }

    /// Returns a time before which every committed row has been listed.
    pub(super) fn get_watermark(&self) -> Option<DateTime<Utc>> {
        self.listed_snapshot.as_ref().map(|listed| self.rescan_since.unwrap_or(listed.taken_at))
    }

    /// Whether `row` has certainly been listed, regardless of its epoch.
    pub(super) fn has_listed_row(&self, row: &RowPosition, clock_margin: Duration) -> bool {
        self.get_watermark().is_some_and(|watermark| row.written_at + clock_margin < watermark)
            && self
                .listed_snapshot
                .as_ref()
                .is_some_and(|listed| !listed.is_before_commit_of(row, clock_margin))
    }

    pub(super) fn has_open_window(&self) -> bool {
        self.window.is_some()
    }

    /// Starts a scan up to `target_snapshot`. `max_clock_step` is how far the server's clock may
    /// have stepped back between two epochs.
    pub(super) fn open_window(
        &mut self,
        target_snapshot: Snapshot,
        max_clock_step: Duration,
    ) -> Option<Rescan> {
        let last_row = RowPosition::default();
        let Some(listed) = self.listed_snapshot.clone() else {
            self.window = Some(ScanWindow { target_snapshot, min_xid: 0, last_row });
            return None;
        };
        if listed.epoch != target_snapshot.epoch {
            let since = self.rescan_since.unwrap_or(listed.taken_at);
            self.rescan_since = Some(since.min(listed.taken_at - max_clock_step));
        }
        let is_same_lineage = listed.epoch.lineage == target_snapshot.epoch.lineage;
        let min_xid = if self.rescan_since.is_some() { 0 } else { listed.xmax };
        self.window = Some(ScanWindow { target_snapshot, min_xid, last_row });
        let since = self.rescan_since.filter(|_| is_same_lineage)?;
        Some(Rescan { snapshot: listed, since })
    }

    /// Narrows a [`Rescan`]. The xid of a row that survived a crash is never reused, so every row
    /// written after the crash has a higher one.
    pub(super) fn set_min_xid(&mut self, max_pre_crash_xid: i64) {
        if let Some(window) = &mut self.window {
            window.min_xid = max_pre_crash_xid;
        }
    }

    pub(super) fn get_remaining_scan(&self) -> RemainingScan {
        let Some(ScanWindow { target_snapshot, min_xid, last_row }) = &self.window else {
            return RemainingScan::default();
        };
        let is_incremental = self.listed_snapshot.is_some() && self.rescan_since.is_none();
        let is_still_open = |xid: &i64| is_incremental && target_snapshot.open_xids.contains(xid);
        let late_commit_ranges = self
            .listed_snapshot
            .iter()
            .flat_map(|listed| &listed.open_xids)
            .filter(|xid| *xid < min_xid && !is_still_open(xid))
            .map(|&xid| xid..xid.saturating_add(1));
        let end_xid = if is_incremental { target_snapshot.xmax } else { i64::MAX };
        let ranges = late_commit_ranges
            .chain(std::iter::once(*min_xid..end_xid))
            .filter(|xids| xids.start.max(last_row.xid) < xids.end)
            .map(|xids| {
                let (start_xid, start_time) =
                    (xids.start, DateTime::UNIX_EPOCH).max((last_row.xid, last_row.written_at));
                IndexRange { start_xid, start_time, end_xid: xids.end }
            });
        RemainingScan { last_row: last_row.clone(), ranges: ranges.collect() }
    }

    /// Whether a scanned `row` belongs to the open window. `has_xid_ended` is whether the
    /// transaction with `row.xid` had ended at the scan, which is true unless `row` was restored.
    pub(super) fn should_list_row(
        &self,
        row: &RowPosition,
        has_xid_ended: bool,
        clock_margin: Duration,
    ) -> bool {
        let is_unlisted = self
            .listed_snapshot
            .as_ref()
            .is_none_or(|listed| listed.is_before_commit_of(row, clock_margin))
            || self.rescan_since.is_some_and(|since| row.written_at >= since);
        // After a restore, `row.xid` may belong to an unrelated transaction that is open or has not
        // started, so do not wait for it.
        let is_in_next_window = self.window.as_ref().is_some_and(|window| {
            window.target_snapshot.is_before_commit_of(row, clock_margin) && has_xid_ended
        });
        is_unlisted && !is_in_next_window
    }

    /// Advances past the `last_row` of a full page or, given `None`, closes the window.
    pub(super) fn advance_window(&mut self, last_row: Option<RowPosition>) {
        let Some(window) = self.window.take() else { return };
        match last_row {
            Some(last_row) => self.window = Some(ScanWindow { last_row, ..window }),
            None => *self = Self::from_snapshot(window.target_snapshot),
        }
    }
}

#[cfg(test)]
mod golden_tests;
#[cfg(test)]
mod tests;
