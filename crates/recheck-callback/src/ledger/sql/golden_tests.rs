//! Pins the values stored in the ledger's columns, on both databases. A failure here means that
//! existing ledgers would be misread. The state layer pins the JSON inside `story`, `record` and
//! `board`.

use std::{assert_matches, collections::BTreeSet};

use recheck_core::{MessageId, Pair, Reason};
use recheck_testkit::{Engine, TempDirectory, create_shared_database};
use sqlx::PgPool;

use super::{
    SqlLedger,
    encoding::decode_time,
    transaction::{FromAnyRow, Parameter},
};
use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    model::{ActionKind, ActionLogQuery},
    state::{DiscoveredMessage, EntryState, FailureReport, ReportEvent, fixtures},
};

/// `id`, `state`, `at`, `since`, `reason`, `cause`, and whether `story` is set.
type EntryColumns = (String, i64, i64, Option<i64>, String, Option<i64>, bool);

const TIME_MILLIS: i64 = 1_893_456_000_123;
/// The first four bytes of the SHA-256 hash of `t/c crasheddiskisfull`.
const CAUSE: i64 = 0x1d81_20be;
const ACTION_NAMES: [(ActionKind, &str); 8] = [
    (ActionKind::Replay, "replay"),
    (ActionKind::Discard, "discard"),
    (ActionKind::Pause, "pause"),
    (ActionKind::Resume, "resume"),
    (ActionKind::Rewind, "rewind"),
    (ActionKind::Backfill, "backfill"),
    (ActionKind::Retire, "retire"),
    (ActionKind::Forget, "forget"),
];

/// Runs `test` on an empty SQLite ledger and on an empty PostgreSQL ledger.
async fn run_on_each_database(test: impl AsyncFn(&SqlLedger)) {
    let directory = TempDirectory::new().unwrap();
    let pool = PgPool::connect_lazy(&create_shared_database(Engine::Postgres).await).unwrap();
    for ledger in [
        SqlLedger::open_sqlite_file(&directory.join("ledger.db"), BTreeSet::new()).unwrap(),
        SqlLedger::from_postgres_pool(pool, BTreeSet::new()),
    ] {
        ledger.migrate_schema().await.unwrap();
        test(&ledger).await;
    }
}

async fn execute_sql(ledger: &SqlLedger, sql: &str, parameters: &[Parameter<'_>]) {
    let mut transaction = ledger.begin_write().await.unwrap();
    transaction.execute_sql(sql, parameters).await.unwrap();
    transaction.commit().await.unwrap();
}

async fn fetch_rows<T: FromAnyRow>(ledger: &SqlLedger, sql: &str) -> Vec<T> {
    ledger.begin_read().await.unwrap().fetch_rows(sql, &[]).await.unwrap()
}

/// Inserts the pair `t/c` with the number 1, and `entry_values` as its entries.
async fn insert_entries(ledger: &SqlLedger, entry_values: &str) -> Pair {
    let sql = "INSERT INTO recheck_ledger_pairs (topic, consumer) VALUES ('t', 'c')";
    execute_sql(ledger, sql, &[]).await;
    let columns = "pair, id, state, at, since, reason, story";
    let sql = format!("INSERT INTO recheck_ledger ({columns}) VALUES {entry_values}");
    execute_sql(ledger, &sql, &[]).await;
    Pair::parse("t", "c").unwrap()
}

/// Creates one entry in each state at [`TIME_MILLIS`]. An entry's id is its state's name.
async fn write_entry_in_each_state(ledger: &dyn Ledger) {
    let parse_id = |id: &str| id.parse::<MessageId>().unwrap();
    let create_failure = |id, reason| {
        let error = "disk 7 is full".to_owned();
        ReportEvent::Failed(parse_id(id), FailureReport { error, reason, ..Default::default() })
    };
    let events = [
        ReportEvent::Confirmed(parse_id("confirmed")),
        create_failure("retrying", None),
        ReportEvent::Held {
            id: parse_id("held"),
            predecessor_id: parse_id("retrying"),
            created_at: decode_time(1001),
        },
        create_failure("parked", Some(Reason::Crashed)),
        create_failure("closed", Some(Reason::RolledBack)),
    ];
    let settings = fixtures::create_pair_settings();
    let update = ledger.update_pair(&settings.pair, EntrySelection::None, |change_set| {
        change_set.now = decode_time(TIME_MILLIS);
        events.iter().for_each(|event| change_set.apply_report_event(event, None));
        let message = DiscoveredMessage::new(parse_id("unanswered"), None);
        change_set.record_discovered_messages(&[message], &settings);
    });
    update.await.unwrap();
}

#[tokio::test]
async fn entries_are_written_in_the_stored_format() {
    run_on_each_database(async |ledger| {
        write_entry_in_each_state(ledger).await;
        let sql = "SELECT id, state, at, since, coalesce(reason, 'NULL'), cause, story IS NOT NULL \
                   FROM recheck_ledger ORDER BY state";
        let rows: Vec<EntryColumns> = fetch_rows(ledger, sql).await;
        let expected = [
            ("confirmed", 0, None, "NULL", None, false),
            ("unanswered", 1, Some(TIME_MILLIS), "NULL", None, false),
            ("retrying", 2, Some(TIME_MILLIS), "NULL", None, true),
            ("held", 3, Some(1001), "NULL", None, true),
            ("parked", 4, None, "crashed", Some(CAUSE), true),
            ("closed", 5, None, "rolled_back", None, false),
        ]
        .map(|(id, state, since, reason, cause, has_history)| {
            (id.to_owned(), state, TIME_MILLIS, since, reason.to_owned(), cause, has_history)
        });
        assert_eq!(rows, expected);
    })
    .await;
}

#[tokio::test]
async fn stored_entries_are_decoded() {
    run_on_each_database(async |ledger| {
        let entry_values = r#"(1, '0', 0, 0, NULL, NULL, NULL), (1, '1', 1, 0, NULL, NULL, NULL),
            (1, '2', 2, 1893456000123, 1001, NULL, '{"attempts":3}'),
            (1, '3', 3, 0, NULL, NULL, NULL), (1, '4', 4, 0, NULL, 'dead_lettered', NULL),
            (1, '5', 5, 0, NULL, 'shed', NULL)"#;
        let pair = insert_entries(ledger, entry_values).await;
        let ids = ["0", "1", "2", "3", "4", "5"].map(|id| id.parse().unwrap());
        let entries = ledger.load_snapshot(&pair, &ids.each_ref()).await.unwrap().entries;

        assert_eq!(
            ids.each_ref().map(|id| (entries[id].state, entries[id].reason)),
            [
                (EntryState::Confirmed, None),
                (EntryState::Unanswered, None),
                (EntryState::Retrying, None),
                (EntryState::Held, None),
                (EntryState::Parked, Some(Reason::DeadLettered)),
                (EntryState::Closed, Some(Reason::Shed)),
            ]
        );
        let entry = &entries[&ids[2]];
        assert_eq!(entry.state_time.to_rfc3339(), "2030-01-01T00:00:00.123+00:00");
        assert_eq!(entry.pending_since.unwrap().to_rfc3339(), "1970-01-01T00:00:01.001+00:00");
        assert_eq!(entry.history.attempt_count, 3);
    })
    .await;
}

#[tokio::test]
async fn invalid_stored_value_is_a_decode_error_that_names_its_column() {
    run_on_each_database(async |ledger| {
        let entry_values = "(1, 'state', 6, 0, NULL, NULL, NULL), \
            (1, 'reason', 4, 0, NULL, 'unknown', NULL), (1, 'story', 0, 0, NULL, NULL, '{')";
        let pair = insert_entries(ledger, entry_values).await;
        for id in ["state", "reason", "story"] {
            let error = ledger.load_snapshot(&pair, &[&id.parse().unwrap()]).await.err().unwrap();
            assert_matches!(&error, LedgerError::Decode { column, .. } if column.ends_with(id));
            assert!(!error.is_unavailable());
        }
    })
    .await;
}

#[tokio::test]
async fn actions_are_written_and_read_in_the_stored_format() {
    run_on_each_database(async |ledger| {
        let start_millis = ledger.load_alert_state().await.unwrap().now.timestamp_millis();
        for (kind, _) in ACTION_NAMES {
            let number = ledger.begin_action("alice", kind, "t/c").await.unwrap();
            ledger.record_action_changes(number, 7).await.unwrap();
        }
        let sql = "SELECT action, at FROM recheck_actions \
                   WHERE caller = 'alice' AND target = 't/c' AND changed = 7 AND last_at >= at \
                   ORDER BY number";
        let rows: Vec<(String, i64)> = fetch_rows(ledger, sql).await;
        let actions = ledger.list_actions(ActionLogQuery::default()).await.unwrap();

        assert_eq!(rows.len(), ACTION_NAMES.len());
        for (index, action) in actions.iter().rev().enumerate() {
            let (kind, name) = ACTION_NAMES[index];
            assert_eq!(action.action, kind);
            assert_eq!(rows[index], (name.to_owned(), action.at.timestamp_millis()));
            assert!((action.at - chrono::Utc::now()).num_minutes().abs() < 10, "{}", action.at);
            assert!(action.at.timestamp_millis() >= start_millis);
        }
    })
    .await;
}

#[tokio::test]
async fn action_is_logged_again_after_the_bulk_action_window() {
    run_on_each_database(async |ledger| {
        let begin_replay = async || ledger.begin_action("alice", ActionKind::Replay, "t/c").await;
        let number = begin_replay().await.unwrap();
        execute_sql(ledger, "UPDATE recheck_actions SET last_at = last_at - 5000", &[]).await;
        assert!(begin_replay().await.unwrap() > number);
    })
    .await;
}

#[tokio::test]
async fn dead_letters_are_written_and_read_in_the_stored_format() {
    run_on_each_database(async |ledger| {
        let sql = "INSERT INTO recheck_dead_letters (at, queue, error, body) \
                   VALUES (1893456000123, 'recheck.due', 'invalid ticket', $1)";
        execute_sql(ledger, sql, &[Parameter::Bytes(b"\0\xff\n")]).await;
        let letter = ledger.list_dead_letters(1).await.unwrap().remove(0);
        assert_eq!(letter.at.to_rfc3339(), "2030-01-01T00:00:00.123+00:00");
        assert_eq!(letter.queue, "recheck.due");
        assert_eq!(letter.error, "invalid ticket");
        assert_eq!(letter.bytes, 3);

        ledger.insert_dead_letter("recheck.due", "invalid ticket", b"\0\xff\n").await.unwrap();
        let sql = "SELECT queue, error, body FROM recheck_dead_letters ORDER BY number";
        let rows: Vec<(String, String, Vec<u8>)> = fetch_rows(ledger, sql).await;
        assert_eq!(rows[1], rows[0]);
    })
    .await;
}
