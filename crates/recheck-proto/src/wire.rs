//! Encoding and decoding of tickets and reports.

use prost::encoding::{DecodeContext, decode_key, skip_field};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Report, Ticket};

/// Maximum total length of the lists in one ticket or report. A two-byte entry can occupy a hundred
/// bytes once decoded, so entries are counted before decoding.
const MAX_ENTRY_COUNT: usize = 10_000;
/// Allowance for non-repeated protobuf fields, which are counted together with the entries.
const MAX_SINGULAR_FIELD_COUNT: usize = 8;
const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A failure to decode a ticket or a report.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The content type is JSON, and the body does not match the schema.
    #[error("failed to decode the body as JSON")]
    Json(#[from] serde_json::Error),
    /// The content type is not JSON, and the body is not valid protobuf.
    #[error("failed to decode the body as protobuf; JSON needs the content type application/json")]
    Protobuf(#[from] prost::DecodeError),
    /// The lists in the message exceed the entry limit.
    #[error("the message has more than {MAX_ENTRY_COUNT} entries; split it into smaller messages")]
    TooManyEntries,
}

/// A message on one of Recheck's internal queues.
pub trait WireMessage: prost::Message + Default + DeserializeOwned {
    /// The content type of the output of [`WireMessage::to_bytes`].
    const CONTENT_TYPE: &str = "application/protobuf";

    /// Encodes the message as protobuf.
    fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Decodes `bytes` as JSON if `content_type` is `application/json`, and otherwise as protobuf.
    fn from_bytes(content_type: Option<&str>, bytes: &[u8]) -> Result<Self, DecodeError> {
        let media_type = content_type.and_then(|text| text.split(';').next()).unwrap_or_default();
        if media_type.trim().eq_ignore_ascii_case("application/json") {
            let json = bytes.strip_prefix(UTF8_BYTE_ORDER_MARK).unwrap_or(bytes);
            check_json_entry_count(json)?;
            Ok(serde_json::from_slice(json)?)
        } else {
            check_protobuf_entry_count(bytes)?;
            Ok(Self::decode(bytes)?)
        }
    }
}

impl WireMessage for Ticket {}
impl WireMessage for Report {}

/// The list fields of [`Ticket`] and [`Report`]. `IgnoredAny` is zero-sized, so deserializing this
/// struct allocates no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ListFields {
    ids: Vec<IgnoredAny>,
    consumers: Vec<IgnoredAny>,
    failures: Vec<IgnoredAny>,
    in_hand: Vec<IgnoredAny>,
    held: Vec<IgnoredAny>,
}

fn check_json_entry_count(json: &[u8]) -> Result<(), DecodeError> {
    let ListFields { ids, consumers, failures, in_hand, held } = serde_json::from_slice(json)?;
    let entry_count: usize = [ids, consumers, failures, in_hand, held].iter().map(Vec::len).sum();
    if entry_count > MAX_ENTRY_COUNT { Err(DecodeError::TooManyEntries) } else { Ok(()) }
}

fn check_protobuf_entry_count(mut bytes: &[u8]) -> Result<(), DecodeError> {
    for _ in 0..=MAX_ENTRY_COUNT + MAX_SINGULAR_FIELD_COUNT {
        if bytes.is_empty() {
            return Ok(());
        }
        let (tag, wire_type) = decode_key(&mut bytes)?;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
    }
    Err(DecodeError::TooManyEntries)
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
    use serde::Serialize;

    use super::*;
    use crate::Failure;

    const JSON: Option<&str> = Some("application/json");
    const PROTOBUF: Option<&str> = None;

    fn encode_message(
        message: &(impl WireMessage + Serialize),
        content_type: Option<&str>,
    ) -> Vec<u8> {
        if content_type == JSON { serde_json::to_vec(message).unwrap() } else { message.to_bytes() }
    }

    #[test]
    fn json_confirmation_needs_three_fields() {
        let json = br#"{"topic": "orders", "consumer": "billing", "ids": ["42"]}"#;
        let report = Report::from_bytes(Some("Application/JSON; charset=utf-8"), json).unwrap();
        assert_eq!(report.consumer, "billing");
        assert_eq!(report.ids, ["42"]);
    }

    #[test]
    fn unknown_json_field_is_rejected() {
        assert!(Ticket::from_bytes(JSON, br#"{"topic": "orders", "id": ["42"]}"#).is_err());
    }

    #[test]
    fn entry_count_is_limited_in_both_encodings() {
        let create_report = |failure_count| Report {
            topic: "t".into(),
            failures: vec![Failure::default(); failure_count],
            ..Report::default()
        };
        for content_type in [PROTOBUF, JSON] {
            let report = create_report(MAX_ENTRY_COUNT);
            let bytes = encode_message(&report, content_type);
            assert_eq!(Report::from_bytes(content_type, &bytes).unwrap(), report);

            let bytes = encode_message(&create_report(MAX_ENTRY_COUNT + 10), content_type);
            assert_matches!(
                Report::from_bytes(content_type, &bytes),
                Err(DecodeError::TooManyEntries)
            );
        }
    }

    /// Replaces the byte at `index` of the encoded `message`, and asserts that the result is either
    /// rejected or unchanged by a further round trip.
    fn assert_rejected_or_round_trips<T: WireMessage + Serialize + PartialEq + std::fmt::Debug>(
        message: &T,
        content_type: Option<&str>,
        index: usize,
        replacement: &[u8],
    ) {
        let mut bytes = encode_message(message, content_type);
        let index = index % bytes.len();
        bytes.splice(index..=index, replacement.iter().copied());
        if let Ok(decoded) = T::from_bytes(content_type, &bytes) {
            assert_eq!(T::from_bytes(PROTOBUF, &decoded.to_bytes()).unwrap(), decoded);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn corrupted_bytes_are_rejected_or_round_trip(
            content_type in select(vec![PROTOBUF, JSON]),
            index: usize,
            replacement in vec(any::<u8>(), 0..4),
        ) {
            let topic = "orders".to_owned();
            let ids = vec!["42".to_owned(), "é".to_owned()];
            let ticket =
                Ticket { topic: topic.clone(), ids: ids.clone(), sent_at: 1 << 40, ..Ticket::default() };
            assert_rejected_or_round_trips(&ticket, content_type, index, &replacement);

            let failures = vec![Failure { id: "7".into(), attempt: 300, ..Failure::default() }];
            let report = Report { topic, ids, failures, delay: Some(9), ..Report::default() };
            assert_rejected_or_round_trips(&report, content_type, index, &replacement);
        }
    }
}
