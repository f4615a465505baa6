//! Encodes a message's metadata as AMQP properties, and decodes it. `docs/protocol.md` specifies
//! the headers.

#[cfg(test)]
mod tests;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use recheck_core::{Envelope, InvalidName, MessageId};
use recheck_transport::ReceivedMessage;

const ATTEMPT_HEADER: &str = "recheck-attempt";
const CREATED_HEADER: &str = "recheck-created";
const KEY_HEADER: &str = "recheck-key";
const EXPIRES_HEADER: &str = "recheck-expires";
const PREDECESSOR_HEADER: &str = "recheck-after";
const DISCARDED_HEADER: &str = "recheck-discarded";
const PUBLISH_ERROR_HEADER: &str = "recheck-fault";
const DEATH_QUEUE_HEADER: &str = "x-first-death-queue";
const DEATH_REASON_HEADER: &str = "x-first-death-reason";
const RESERVED_PREFIXES: [&str; 2] = ["x-", "recheck-"];
const PERSISTENT_DELIVERY_MODE: u8 = 2;

/// The reason why a delivery is not a valid message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MalformedMessage {
    /// Without an id, its copies cannot be deduplicated.
    #[error("the message has no message_id")]
    MissingId,
    #[error(transparent)]
    InvalidId(#[from] InvalidName),
    #[error("header {0} has the wrong type or range")]
    InvalidHeader(&'static str),
}

/// The queue that first dead-lettered a message, and the reason.
pub(crate) struct FirstDeath {
    pub(crate) queue_name: String,
    pub(crate) reason: String,
}

pub(crate) fn create_persistent_properties() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(PERSISTENT_DELIVERY_MODE)
}

/// `envelope` and `content_type` must have been validated, because lapin panics on a header name,
/// an id or a content type of more than 255 bytes.
pub(crate) fn encode_properties(
    envelope: &Envelope,
    attempt: u32,
    content_type: Option<&str>,
) -> BasicProperties {
    let encode_text = |text: &str| AMQPValue::LongString(text.into());
    let encode_time = |time: DateTime<Utc>| AMQPValue::LongLongInt(time.timestamp_millis());
    let mut headers = FieldTable::default();
    for (name, value) in &envelope.headers {
        headers.insert(name.as_str().into(), encode_text(value));
    }
    let predecessor_id = envelope.predecessor_id.as_ref().map(MessageId::as_str);
    for (name, value) in [
        (CREATED_HEADER, Some(encode_time(envelope.created))),
        (ATTEMPT_HEADER, (attempt > 1).then(|| AMQPValue::LongLongInt(attempt.into()))),
        (EXPIRES_HEADER, envelope.expires.map(encode_time)),
        (DISCARDED_HEADER, envelope.discarded.then_some(AMQPValue::Boolean(true))),
        (KEY_HEADER, envelope.key.as_deref().map(encode_text)),
        (PREDECESSOR_HEADER, predecessor_id.map(encode_text)),
        (PUBLISH_ERROR_HEADER, envelope.publish_error.as_deref().map(encode_text)),
    ] {
        if let Some(value) = value {
            headers.insert(name.into(), value);
        }
    }
    let properties = create_persistent_properties()
        .with_message_id(envelope.id.as_str().into())
        .with_headers(headers);
    match content_type {
        Some(content_type) => properties.with_content_type(content_type.into()),
        None => properties,
    }
}

pub(crate) fn decode_message(
    properties: &BasicProperties,
    body: Bytes,
) -> Result<ReceivedMessage, MalformedMessage> {
    let id = properties.message_id().as_ref().ok_or(MalformedMessage::MissingId)?;
    let id = id.as_str().parse()?;
    let created = parse_header(properties, CREATED_HEADER, decode_time)?;
    let attempt =
        parse_header(properties, ATTEMPT_HEADER, |value| decode_integer(value)?.try_into().ok())?;
    let mut envelope = Envelope::new(id, body, created.unwrap_or_else(Utc::now));
    envelope.key = parse_header(properties, KEY_HEADER, decode_text)?;
    envelope.expires = parse_header(properties, EXPIRES_HEADER, decode_time)?;
    envelope.predecessor_id = parse_header(properties, PREDECESSOR_HEADER, |value| {
        decode_text(value)?.parse().ok().filter(|id| *id != envelope.id)
    })?;
    envelope.discarded =
        parse_header(properties, DISCARDED_HEADER, AMQPValue::as_bool)?.unwrap_or(false);
    envelope.publish_error = parse_header(properties, PUBLISH_ERROR_HEADER, decode_text)?;
    let all_headers = properties.headers().iter().flat_map(FieldTable::inner);
    envelope.headers = all_headers
        .filter(|(name, _)| {
            !RESERVED_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
        })
        .filter_map(|(name, value)| Some((name.to_string(), decode_text(value)?)))
        .collect();
    // Recheck omits the header on attempt 1. A foreign producer may omit it on every copy, and
    // then 0 tells the callback service to count the attempts itself.
    let attempt = attempt.unwrap_or(created.is_some().into());
    Ok(ReceivedMessage { envelope, attempt })
}

/// Whether a Recheck producer published the message, in which case its source has the body.
pub(crate) fn is_from_recheck_producer(properties: &BasicProperties) -> bool {
    get_header(properties, CREATED_HEADER).is_some()
}

/// Builds the properties of a dead letter that Recheck forwards in place of the broker.
pub(crate) fn encode_dead_letter_properties(death: FirstDeath) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(DEATH_QUEUE_HEADER.into(), AMQPValue::LongString(death.queue_name.into()));
    headers.insert(DEATH_REASON_HEADER.into(), AMQPValue::LongString(death.reason.into()));
    create_persistent_properties().with_headers(headers)
}

pub(crate) fn decode_first_death(properties: &BasicProperties) -> Option<FirstDeath> {
    Some(FirstDeath {
        queue_name: decode_text(get_header(properties, DEATH_QUEUE_HEADER)?)?,
        reason: decode_text(get_header(properties, DEATH_REASON_HEADER)?)?,
    })
}

fn get_header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

/// Returns `None` if the header is missing, and an error if `decode` refuses its value.
fn parse_header<T>(
    properties: &BasicProperties,
    name: &'static str,
    decode: impl Fn(&AMQPValue) -> Option<T>,
) -> Result<Option<T>, MalformedMessage> {
    let value = get_header(properties, name);
    value.map(|value| decode(value).ok_or(MalformedMessage::InvalidHeader(name))).transpose()
}

fn decode_text(value: &AMQPValue) -> Option<String> {
    String::from_utf8(value.as_long_string()?.as_bytes().to_vec()).ok()
}

fn decode_time(value: &AMQPValue) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(decode_integer(value)?)
}

/// Accepts every integer width, because AMQP clients choose it by the value.
fn decode_integer(value: &AMQPValue) -> Option<i64> {
    match *value {
        AMQPValue::ShortShortInt(integer) => Some(integer.into()),
        AMQPValue::ShortShortUInt(integer) => Some(integer.into()),
        AMQPValue::ShortInt(integer) => Some(integer.into()),
        AMQPValue::ShortUInt(integer) => Some(integer.into()),
        AMQPValue::LongInt(integer) => Some(integer.into()),
        AMQPValue::LongUInt(integer) => Some(integer.into()),
        AMQPValue::LongLongInt(integer) => Some(integer),
        _ => None,
    }
}
