//! Golden tests for the formats and hashes that must stay identical across releases.

use std::time::Duration;

use chrono::DateTime;
use recheck_core::{Envelope, settings::SheddingPolicy};
use serde_json::{Value, json};

/// The expected hash of each id in `0..1`.
const SHEDDING_HASHES: [(&str, f64); 5] = [
    ("1", 0.02013582842577244),
    ("42", 0.11123827149965326),
    ("order-7:3", 0.5065925160392675),
    ("é😀", 0.6272093822649587),
    ("0190a5c8-7b1e-7c3d-9f00-1234567890ab", 0.14520630239756727),
];

/// The JSON stored in `recheck_held`. The body is stored in a separate column.
fn create_held_json() -> Value {
    json!({
        "id": "order-7:3",
        "created": "2023-11-14T22:13:20.123456Z",
        "key": "order-7",
        "headers": {"tenant": "acme"},
        "expires": "2027-01-15T08:00:00Z",
        "after": "order-7:2",
        "fault": "body too large",
        "discarded": true,
    })
}

#[test]
fn held_envelope_matches_stored_json() {
    let created = DateTime::from_timestamp_micros(1_700_000_000_123_456).unwrap();
    let mut envelope = Envelope::new("order-7:3".parse().unwrap(), "body", created);
    envelope.key = Some("order-7".to_owned());
    envelope.headers.insert("tenant".to_owned(), "acme".to_owned());
    envelope.expires = DateTime::from_timestamp(1_800_000_000, 0);
    envelope.predecessor_id = Some("order-7:2".parse().unwrap());
    envelope.publish_error = Some("body too large".to_owned());
    envelope.discarded = true;
    assert_eq!(serde_json::to_value(&envelope).unwrap(), create_held_json());

    envelope.body.clear();
    assert_eq!(serde_json::from_value::<Envelope>(create_held_json()).unwrap(), envelope);
}

#[test]
fn shedding_hash_matches_recorded_values() {
    for (id, hash) in SHEDDING_HASHES {
        let is_shed = |sample| {
            let policy = SheddingPolicy { shed_after: None, sample: Some(sample) };
            policy.should_shed(&id.parse().unwrap(), Duration::ZERO)
        };
        // A message is shed if its hash is at least `sample`, so two adjacent values of `sample`
        // determine the hash exactly.
        assert!(is_shed(hash), "{id}");
        assert!(!is_shed(hash.next_up()), "{id}");
    }
}
