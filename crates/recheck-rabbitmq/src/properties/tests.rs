use chrono::SubsecRound;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

fn build_properties<'a>(
    id: &str,
    fields: impl IntoIterator<Item = (&'a str, AMQPValue)>,
) -> BasicProperties {
    let mut headers = FieldTable::default();
    for (name, value) in fields {
        headers.insert(name.into(), value);
    }
    BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(id.into())
        .with_headers(headers)
}

/// Queued messages outlive a release, and foreign consumers read these headers.
#[test]
fn golden_properties_of_message_with_every_field_set() {
    let to_text = |text: &str| AMQPValue::LongString(text.into());
    let fields = [
        ("recheck-after", to_text("é:0")),
        ("recheck-attempt", AMQPValue::LongLongInt(3)),
        ("recheck-created", AMQPValue::LongLongInt(1_700_000_000_123)),
        ("recheck-discarded", AMQPValue::Boolean(true)),
        ("recheck-expires", AMQPValue::LongLongInt(1_800_000_000_456)),
        ("recheck-fault", to_text("too large")),
        ("recheck-key", to_text("é")),
        ("tenant", to_text("a\nb")),
    ];
    let properties = build_properties("é:1", fields).with_content_type("text/plain".into());

    let created = DateTime::from_timestamp_millis(1_700_000_000_123).unwrap();
    let mut envelope = Envelope::new("é:1".parse().unwrap(), &b"\0\xff"[..], created);
    envelope.predecessor_id = "é:0".parse().ok();
    envelope.discarded = true;
    envelope.expires = DateTime::from_timestamp_millis(1_800_000_000_456);
    envelope.publish_error = Some("too large".to_owned());
    envelope.key = Some("é".to_owned());
    envelope.headers.insert("tenant".to_owned(), "a\nb".to_owned());

    assert_eq!(encode_properties(&envelope, 3, Some("text/plain")), properties);
    let decoded = decode_message(&properties, envelope.body.clone()).unwrap();
    assert_eq!(decoded, ReceivedMessage { envelope, attempt: 3 });
}

#[test]
fn error_names_the_header_with_the_wrong_type() {
    let properties = build_properties("1", [(ATTEMPT_HEADER, AMQPValue::Boolean(true))]);
    let error = decode_message(&properties, Bytes::new()).unwrap_err();
    assert_eq!(error.to_string(), "header recheck-attempt has the wrong type or range");
}

fn generate_header_name() -> impl Strategy<Value = &'static str> {
    select(vec![
        ATTEMPT_HEADER,
        CREATED_HEADER,
        KEY_HEADER,
        EXPIRES_HEADER,
        PREDECESSOR_HEADER,
        DISCARDED_HEADER,
        PUBLISH_ERROR_HEADER,
        "x-a",
        "a",
    ])
}

fn generate_header_value() -> impl Strategy<Value = AMQPValue> {
    prop_oneof![
        select(vec![i64::MIN, -1, 0, 2, 1 << 32, 1 << 52, i64::MAX])
            .prop_map(AMQPValue::LongLongInt),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<f64>().prop_map(AMQPValue::Double),
        vec(any::<u8>(), 0..3).prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        "[12]|.{250,260}".prop_map(|text| AMQPValue::LongString(text.into())),
        Just(AMQPValue::Void),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn arbitrary_headers_are_rejected_by_name_or_survive_a_round_trip(
        id in "[1\0]?1?",
        fields in vec((generate_header_name(), generate_header_value()), 0..4),
    ) {
        match decode_message(&build_properties(&id, fields.clone()), Bytes::new()) {
            Ok(ReceivedMessage { mut envelope, attempt }) => {
                let encoded = encode_properties(&envelope, attempt, None);
                envelope.created = envelope.created.trunc_subsecs(3);
                prop_assert_eq!(&decode_message(&encoded, Bytes::new())?.envelope, &envelope);
                prop_assert_ne!(envelope.predecessor_id, Some(envelope.id));
            }
            Err(MalformedMessage::InvalidHeader(invalid_name)) => {
                prop_assert!(fields.iter().any(|(name, _)| *name == invalid_name));
            }
            Err(_) => prop_assert!(id.is_empty() || id.contains('\0')),
        }
    }
}
