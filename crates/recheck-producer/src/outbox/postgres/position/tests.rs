//! Property tests of the cursor against a model of PostgreSQL's transaction ids.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::source::generate_corrupted_cursor;

const CLOCK_MARGIN: Duration = Duration::from_secs(5);

/// An `index` selects one of the open transactions, modulo their count.
#[derive(Debug, Clone)]
enum Event {
    Begin,
    Write {
        index: usize,
    },
    Commit {
        index: usize,
    },
    RollBack {
        index: usize,
    },
    /// Open transactions abort, their xids are reused, and the clock steps back.
    Crash {
        clock_step_millis: u64,
    },
    /// Like a crash, but xids restart from `first_xid`.
    Restore {
        first_xid: i64,
    },
    Wait {
        seconds: u64,
    },
    ListPage {
        limit: usize,
    },
}

struct OpenTransaction {
    xid: i64,
    rows: Vec<RowPosition>,
}

struct DatabaseModel {
    now: DateTime<Utc>,
    next_xid: i64,
    xmax: i64,
    /// The highest xid that is not reused after a crash.
    durable_xid: i64,
    epoch: Epoch,
    open_transactions: Vec<OpenTransaction>,
    committed_rows: Vec<RowPosition>,
    write_count: usize,
}

impl DatabaseModel {
    fn new() -> Self {
        let now = DateTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
        Self {
            now,
            next_xid: 101,
            xmax: 101,
            durable_xid: 100,
            epoch: Epoch { lineage: String::new(), first_xid: 100, started_at: now },
            open_transactions: Vec::new(),
            committed_rows: Vec::new(),
            write_count: 0,
        }
    }

    fn apply_event(&mut self, event: &Event) {
        self.now += Duration::from_millis(1);
        let wrap_index = |index: usize| index.checked_rem(self.open_transactions.len());
        match *event {
            Event::Begin => {
                self.open_transactions.push(OpenTransaction { xid: self.next_xid, rows: vec![] });
                self.next_xid += 1;
            }
            Event::Write { index } => {
                let Some(index) = wrap_index(index) else { return };
                let OpenTransaction { xid, rows } = &mut self.open_transactions[index];
                self.write_count += 1;
                let id = self.write_count.to_string();
                rows.push(RowPosition { xid: *xid, written_at: self.now, id });
            }
            Event::Commit { index } | Event::RollBack { index } => {
                let Some(index) = wrap_index(index) else { return };
                let OpenTransaction { xid, rows } = self.open_transactions.remove(index);
                self.xmax = self.xmax.max(xid + 1);
                if matches!(event, Event::Commit { .. }) {
                    self.durable_xid = self.durable_xid.max(xid);
                    self.committed_rows.extend(rows);
                }
            }
            Event::Crash { clock_step_millis } => {
                self.now -= Duration::from_millis(clock_step_millis);
                self.start_epoch(self.durable_xid + 1);
            }
            Event::Restore { first_xid } => {
                self.epoch.lineage.push('r');
                self.start_epoch(first_xid);
            }
            Event::Wait { seconds } => self.now += Duration::from_secs(seconds),
            Event::ListPage { .. } => {}
        }
    }

    fn start_epoch(&mut self, first_xid: i64) {
        self.open_transactions.clear();
        self.epoch.first_xid = first_xid;
        self.epoch.started_at = self.now;
        self.durable_xid = first_xid;
        self.next_xid = first_xid + 1;
        self.xmax = first_xid + 1;
    }

    fn take_snapshot(&self) -> Snapshot {
        let open_xids = self.open_transactions.iter().map(|transaction| transaction.xid);
        Snapshot {
            epoch: self.epoch.clone(),
            taken_at: self.now,
            xmax: self.xmax,
            open_xids: open_xids.filter(|xid| *xid < self.xmax).collect(),
        }
    }

    fn find_max_pre_crash_xid(&self, Rescan { snapshot, since }: &Rescan) -> i64 {
        let epoch = &snapshot.epoch;
        self.committed_rows
            .iter()
            .filter(|row| row.xid <= epoch.first_xid || row.written_at >= epoch.started_at)
            .filter(|row| row.xid < snapshot.xmax && row.written_at + CLOCK_MARGIN < *since)
            .map(|row| row.xid)
            .max()
            .unwrap_or(0)
    }

    fn has_xid_ended(&self, xid: i64) -> bool {
        xid < self.xmax && self.open_transactions.iter().all(|transaction| transaction.xid != xid)
    }

    /// Emulates the SQL of `list.rs`, appends to `listed_ids`, and returns whether pages remain.
    fn list_page(
        &self,
        position: &mut Position,
        limit: usize,
        listed_ids: &mut Vec<String>,
    ) -> bool {
        *position = Position::from_cursor(&position.to_cursor()).unwrap();
        if !position.has_open_window()
            && let Some(rescan) = position.open_window(self.take_snapshot(), CLOCK_MARGIN)
        {
            position.set_min_xid(self.find_max_pre_crash_xid(&rescan));
        }
        let RemainingScan { last_row, ranges } = position.get_remaining_scan();
        let is_in_range = |row: &RowPosition, range: &IndexRange| {
            (row.xid, row.written_at) >= (range.start_xid, range.start_time)
                && row.xid < range.end_xid
        };
        let mut rows: Vec<_> = self.committed_rows.iter().filter(|row| **row > last_row).collect();
        rows.retain(|row| ranges.iter().any(|range| is_in_range(row, range)));
        rows.sort();
        rows.truncate(limit);
        let listed_rows = rows
            .iter()
            .filter(|row| position.should_list_row(row, self.has_xid_ended(row.xid), CLOCK_MARGIN));
        listed_ids.extend(listed_rows.map(|row| row.id.clone()));
        position.advance_window(rows.get(limit - 1).map(|row| (*row).clone()));
        position.has_open_window()
    }
}

/// Returns a database that has crashed, and a position in its rows that has every field set.
fn build_interrupted_scan() -> (DatabaseModel, Position) {
    use Event::*;
    let mut database = DatabaseModel::new();
    let mut position = Position::default();
    database.list_page(&mut position, 1, &mut Vec::new());
    let write = Write { index: 1 };
    let crash = Crash { clock_step_millis: 0 };
    for event in [crash, Begin, Begin, write.clone(), write, Commit { index: 1 }] {
        database.apply_event(&event);
    }
    database.list_page(&mut position, 1, &mut Vec::new());
    (database, position)
}

/// Applies `events`, lists to the end, and returns how often each committed row was listed.
fn count_listings(events: &[Event]) -> BTreeMap<String, usize> {
    let mut database = DatabaseModel::new();
    let mut position = Position::default();
    let mut listed_ids = Vec::new();
    for event in events {
        database.apply_event(event);
        if let Event::ListPage { limit } = event {
            database.list_page(&mut position, *limit, &mut listed_ids);
        }
        let rows = database.committed_rows.iter();
        for row in rows.filter(|row| position.has_listed_row(row, CLOCK_MARGIN)) {
            assert!(listed_ids.contains(&row.id), "{row:?} could be pruned before it is listed");
        }
    }
    for _ in 0..2 {
        while database.list_page(&mut position, 3, &mut listed_ids) {}
    }
    let count_id = |id: &String| listed_ids.iter().filter(|listed_id| *listed_id == id).count();
    database.committed_rows.iter().map(|row| (row.id.clone(), count_id(&row.id))).collect()
}

fn generate_traffic_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        4 => Just(Event::Begin),
        6 => (0..9usize).prop_map(|index| Event::Write { index }),
        3 => (0..9usize).prop_map(|index| Event::Commit { index }),
        1 => (0..9usize).prop_map(|index| Event::RollBack { index }),
        1 => (0..20u64).prop_map(|seconds| Event::Wait { seconds }),
        4 => (1..4usize).prop_map(|limit| Event::ListPage { limit }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn each_row_is_listed_once_for_any_commit_order(
        events in prop::collection::vec(generate_traffic_event(), 0..120)
    ) {
        prop_assert!(count_listings(&events).values().all(|&count| count == 1));
    }

    #[test]
    fn corrupted_cursor_is_rejected_or_its_scan_terminates(
        cursor in generate_corrupted_cursor(build_interrupted_scan().1.to_cursor())
    ) {
        if let Ok(mut position) = Position::from_cursor(&cursor) {
            let (database, _) = build_interrupted_scan();
            let page_count =
                (0..9).filter(|_| database.list_page(&mut position, 2, &mut Vec::new())).count();
            prop_assert!(page_count < 9);
        }
    }

    #[test]
    fn no_row_is_skipped_across_crashes_and_restores(events in prop::collection::vec(prop_oneof![
        40 => generate_traffic_event(),
        1 => (0..500u64).prop_map(|clock_step_millis| Event::Crash { clock_step_millis }),
        1 => (90..130i64).prop_map(|first_xid| Event::Restore { first_xid }),
    ], 0..160)) {
        prop_assert!(count_listings(&events).values().all(|&count| count >= 1));
    }
}

#[test]
fn restored_rows_are_not_listed_again_when_their_xids_are_reused() {
    use Event::*;
    let list_page = ListPage { limit: 9 };
    let transaction =
        [Begin, Write { index: 0 }, Commit { index: 0 }, Wait { seconds: 60 }, list_page.clone()];
    let mut events =
        [&transaction[..], &transaction, &[Restore { first_xid: 95 }, list_page]].concat();
    events.extend(transaction.into_iter().cycle().take(60));
    assert!(count_listings(&events).values().all(|&count| count == 1));
}
