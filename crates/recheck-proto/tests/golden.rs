//! Golden tests for the protobuf and JSON encodings of the messages on Recheck's internal queues.
//! Every field has a non-default value, so a renamed or renumbered field fails a test.

use std::fmt::Debug;

use recheck_proto::{Failure, Held, Report, Ticket, WireMessage};
use serde::Serialize;
use serde_json::Value;

const TICKET_PROTOBUF_FIELDS: &[&[u8]] = &[
    b"\x0a\x06orders",                       // topic
    b"\x12\x0241\x12\x0242",                 // ids
    b"\x1a\x07billing",                      // consumers
    b"\x20\xfb\xd0\x95\xff\xbc1",            // sent_at
    b"\x28\xc0\xc4\x80\xc1\xc1\xc4\x82\x03", // prepared_at
    b"0\x01",                                // rolled_back
];

const TICKET_JSON: &str = r#"{
    "topic": "orders",
    "ids": ["41", "42"],
    "consumers": ["billing"],
    "sent_at": 1700000000123,
    "prepared_at": 1700000000123456,
    "rolled_back": true
}"#;

const REPORT_PROTOBUF_FIELDS: &[&[u8]] = &[
    b"\x0a\x06orders",                                                          // topic
    b"\x12\x07billing",                                                         // consumer
    b"\x1a\x0241\x1a\x0242",                                                    // ids
    b"\x20\x01",                                                                // duplicates
    b"\x2a\x1b\x0a\x0243\x10\x03\x1a\x05panic\x20\x01\x2a\x07crashed0\xdc\x0b", // failures
    b"2\x0244",                                                                 // in_hand
    b"8\xfb\xd0\x95\xff\xbc1",                                                  // started_at
    b"\x40\x09",                                                                // marker
    b"J\x06outage",                                                             // paused
    b"R\x0f\x0a\x0246\x12\x0245\x18\xfc\xd0\x95\xff\xbc1",                      // held
    b"X\xfa\x01",                                                               // delay
];

const REPORT_JSON: &str = r#"{
    "topic": "orders",
    "consumer": "billing",
    "ids": ["41", "42"],
    "duplicates": 1,
    "failures": [{
        "id": "43",
        "attempt": 3,
        "error": "panic",
        "permanent": true,
        "reason": "crashed",
        "retry_after": 1500
    }],
    "in_hand": ["44"],
    "started_at": 1700000000123,
    "marker": 9,
    "paused": "outage",
    "held": [{"id": "46", "after": "45", "created_at": 1700000000124}],
    "delay": 250
}"#;

#[cfg(test)]
fn assert_encodings<T>(message: &T, protobuf_fields: &[&[u8]], json: &str)
where
    T: WireMessage + Serialize + PartialEq + Debug,
{
    let protobuf = protobuf_fields.concat();
    assert_eq!(T::CONTENT_TYPE, "application/protobuf");
    assert_eq!(message.to_bytes(), protobuf);
    assert_eq!(T::from_bytes(Some(T::CONTENT_TYPE), &protobuf).unwrap(), *message);

    assert_eq!(
        serde_json::to_value(message).unwrap(),
        serde_json::from_str::<Value>(json).unwrap()
    );
    assert_eq!(T::from_bytes(Some("application/json"), json.as_bytes()).unwrap(), *message);
}

#[test]
fn ticket_matches_recorded_encodings() {
    let ticket = Ticket {
        topic: "orders".into(),
        ids: vec!["41".into(), "42".into()],
        consumers: vec!["billing".into()],
        sent_at: 1_700_000_000_123,
        prepared_at: 1_700_000_000_123_456,
        rolled_back: true,
    };
    assert_encodings(&ticket, TICKET_PROTOBUF_FIELDS, TICKET_JSON);
}

#[test]
fn report_matches_recorded_encodings() {
    let report = Report {
        topic: "orders".into(),
        consumer: "billing".into(),
        ids: vec!["41".into(), "42".into()],
        duplicates: 1,
        failures: vec![Failure {
            id: "43".into(),
            attempt: 3,
            error: "panic".into(),
            permanent: true,
            reason: "crashed".into(),
            retry_after: 1500,
        }],
        in_hand: vec!["44".into()],
        started_at: 1_700_000_000_123,
        marker: 9,
        paused: "outage".into(),
        held: vec![Held { id: "46".into(), after: "45".into(), created_at: 1_700_000_000_124 }],
        delay: Some(250),
    };
    assert_encodings(&report, REPORT_PROTOBUF_FIELDS, REPORT_JSON);
}
