//! Fixes the format of `recheck_held.envelope`, with every field at a non-default value.

use super::*;

const STORED_ENVELOPE: &str = r#"{"after":"order-1","created":"2023-11-14T22:13:20.123Z","discarded":true,"expires":"2023-11-15T22:13:20Z","fault":"too large","headers":{"tag":"paid"},"id":"order-2","key":"order"}"#;

fn create_message() -> ReceivedMessage {
    let created = "2023-11-14T22:13:20.123Z".parse().unwrap();
    let mut envelope = Envelope::new("order-2".parse().unwrap(), "body", created);
    envelope.key = Some("order".into());
    envelope.headers.insert("tag".into(), "paid".into());
    envelope.expires = Some("2023-11-15T22:13:20Z".parse().unwrap());
    envelope.predecessor_id = Some("order-1".parse().unwrap());
    envelope.publish_error = Some("too large".into());
    envelope.discarded = true;
    ReceivedMessage { envelope, attempt: 3 }
}

#[test]
fn held_message_is_written_in_the_stored_format() {
    let message = create_message();
    let row = encode_held_row(&message).unwrap();
    assert_eq!([row.id, row.predecessor_id], ["order-2", "order-1"]);
    assert_eq!(row.attempt, 3);
    assert_eq!(row.body, b"body");
    let parse_json = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(parse_json(&row.envelope_json), parse_json(STORED_ENVELOPE));
}

#[test]
fn held_message_is_read_from_the_stored_format() {
    let row =
        ReleasedRow { attempt: 3, envelope_json: STORED_ENVELOPE.into(), body: b"body".into() };
    let message = decode_released_row(row).unwrap();
    assert_eq!(message, create_message());
}
