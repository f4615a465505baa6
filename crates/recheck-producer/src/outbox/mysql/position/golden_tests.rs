//! Pins the serialized cursor, which `recheck_pairs`, `recheck_topics` and the ledger store.

use super::*;

const CURSOR: &str = concat!(
    r#"{"complete_to":"2026-01-02T03:04:05.000006Z","#,
    r#""only":[1767323099000000,"2026-01-01T00:00:00Z"],"place":[1767323045000006,42]}"#,
);

#[test]
fn stored_cursor_round_trips_with_every_field() {
    let expected = Position {
        last_row: RowPosition { stamp: 1_767_323_045_000_006, row_number: 42 },
        watermark: Some("2026-01-02T03:04:05.000006Z".parse().unwrap()),
        rescan_range: Some(RescanRange {
            max_stamp: 1_767_323_099_000_000,
            since: "2026-01-01T00:00:00Z".parse().unwrap(),
        }),
    };
    let cursor = Cursor(CURSOR.to_owned());
    assert_eq!(Position::from_cursor(&cursor).unwrap(), expected);
    assert_eq!(expected.to_cursor(), cursor);
}

#[test]
fn initial_position_is_the_empty_cursor() {
    assert_eq!(Position::from_cursor(&Cursor::default()).unwrap(), Position::INITIAL);
    assert_eq!(Position::INITIAL.to_cursor().0, "");
}
