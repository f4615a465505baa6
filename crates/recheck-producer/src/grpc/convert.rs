//! Validates gRPC request fields, and converts results and errors to their wire form.

use std::{error::Error, str::FromStr};

use chrono::DateTime;
use recheck_core::{
    BoxError, InvalidName, format_error_chain, limits::BATCH_IDS, sanitize_error_text,
};
use recheck_proto::{self as proto, encode_time};
use tonic::Status;

use crate::{
    publish::{PublishRequest, PublishResult},
    source::{Found, Listed},
};

/// Parses a message id or a consumer name.
pub(super) fn parse_name<T: FromStr<Err = InvalidName>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|error: InvalidName| Status::invalid_argument(error.to_string()))
}

/// A `requested_limit` of zero selects the maximum.
pub(super) fn clamp_page_size(requested_limit: u32) -> usize {
    match requested_limit as usize {
        0 => BATCH_IDS,
        limit => limit.min(BATCH_IDS),
    }
}

pub(super) fn check_id_count(id_count: usize, max_count: usize) -> Result<(), Status> {
    if id_count > max_count {
        let message = format!("the request has {id_count} ids, and the limit is {max_count}");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

pub(super) fn decode_publish_request(message: &proto::Wanted) -> Result<PublishRequest, Status> {
    let prepared_at = DateTime::from_timestamp_micros(message.prepared_at);
    Ok(PublishRequest {
        attempt: message.attempt,
        ignore_predecessor: message.unchained,
        is_discarded: message.discarded,
        prepared_at: prepared_at.filter(|_| message.prepared_at > 0),
        ..PublishRequest::for_first_attempt(parse_name(&message.id)?)
    })
}

pub(super) fn encode_publish_result(result: PublishResult) -> proto::Answer {
    proto::Answer {
        id: result.id.to_string(),
        outcome: result.outcome.into(),
        detail: sanitize_error_text(&result.detail),
    }
}

pub(super) fn encode_listed(listed: Listed) -> proto::Listed {
    proto::Listed {
        id: listed.id.to_string(),
        created_at: encode_time(listed.created),
        fault: sanitize_error_text(&listed.fault.unwrap_or_default()),
    }
}

pub(super) fn encode_found(found: Found) -> proto::Found {
    proto::Found {
        id: found.id.to_string(),
        created_at: encode_time(found.created),
        deliver_at: encode_time(found.deliver_at),
    }
}

/// Reports `error` as `UNAVAILABLE`, which the callback service retries.
pub(super) fn encode_error(error: impl Error) -> Status {
    Status::unavailable(sanitize_error_text(&format_error_chain(&error)))
}

pub(super) fn encode_source_error(error: BoxError) -> Status {
    encode_error(&*error)
}
