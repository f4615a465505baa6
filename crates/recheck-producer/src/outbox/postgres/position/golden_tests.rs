//! Pins the serialized cursor, which `recheck_pairs`, `recheck_topics` and the ledger store.

use super::*;

const CURSOR: &str = concat!(
    r#"{"from":{"epoch":{"lineage":"71:16384","xid":700,"began":"2026-01-02T03:04:05Z"},"#,
    r#""at":"2026-01-02T04:00:00.000001Z","xmax":810,"open":[801,805]},"#,
    r#""back_to":"2026-01-02T03:30:00Z","#,
    r#""window":{"to":{"epoch":{"lineage":"72:16385","xid":900,"began":"2026-01-03T00:00:00Z"},"#,
    r#""at":"2026-01-03T01:00:00.250Z","xmax":950,"open":[940]},"floor":790,"#,
    r#""last":{"xid":920,"at":"2026-01-03T00:30:00Z","id":"order:7"}}}"#,
);

fn parse_time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

#[test]
fn stored_cursor_round_trips_with_every_field() {
    let expected = Position {
        listed_snapshot: Some(Snapshot {
            epoch: Epoch {
                lineage: "71:16384".to_owned(),
                first_xid: 700,
                started_at: parse_time("2026-01-02T03:04:05Z"),
            },
            taken_at: parse_time("2026-01-02T04:00:00.000001Z"),
            xmax: 810,
            open_xids: vec![801, 805],
        }),
        rescan_since: Some(parse_time("2026-01-02T03:30:00Z")),
        window: Some(ScanWindow {
            target_snapshot: Snapshot {
                epoch: Epoch {
                    lineage: "72:16385".to_owned(),
                    first_xid: 900,
                    started_at: parse_time("2026-01-03T00:00:00Z"),
                },
                taken_at: parse_time("2026-01-03T01:00:00.250Z"),
                xmax: 950,
                open_xids: vec![940],
            },
            min_xid: 790,
            last_row: RowPosition {
                xid: 920,
                written_at: parse_time("2026-01-03T00:30:00Z"),
                id: "order:7".to_owned(),
            },
        }),
    };
    let cursor = Cursor(CURSOR.to_owned());
    assert_eq!(Position::from_cursor(&cursor).unwrap(), expected);
    assert_eq!(expected.to_cursor(), cursor);
}

#[test]
fn initial_position_is_the_empty_cursor() {
    assert_eq!(Position::from_cursor(&Cursor::default()).unwrap(), Position::default());
    assert_eq!(Position::default().to_cursor().0, "");
}
