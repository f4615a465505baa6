//! Decides what to publish for a loaded message, with no I/O.

use chrono::{DateTime, Utc};
use recheck_core::{
    Envelope, sanitize_error_text,
    settings::{TopicSettings, format_too_old_error},
};
use recheck_proto::Outcome;
use recheck_transport::OutgoingMessage;

use super::{PublishRequest, PublishResult};

/// Returns the copy of `message` to publish, or the result that explains why there is none.
///
/// An ordered topic always publishes a copy, if necessary a placeholder without a body. The
/// consumer closes or parks it in key order, so later messages never overtake earlier ones.
pub(super) fn build_outgoing_message(
    mut message: Envelope,
    request: &PublishRequest,
    topic: &TopicSettings,
    now: DateTime<Utc>,
) -> Result<OutgoingMessage, PublishResult> {
    let create_result = |outcome| PublishResult::new(request.id.clone(), outcome);
    message.expires = topic.compute_expiry_time(&message);
    message.predecessor_id.take_if(|_| request.ignore_predecessor);
    let publish_error = message
        .publish_error
        .take()
        .or_else(|| message.validate().err().map(|error| error.to_string()));

    if request.is_discarded {
        message = into_placeholder(message);
        message.discarded = true;
    } else if message.is_expired(now) {
        if !topic.ordered {
            return Err(create_result(Outcome::Expired));
        }
        message = into_placeholder(message);
        // The placeholder must be expired regardless of the consumer's clock.
        message.expires = Some(DateTime::UNIX_EPOCH);
    } else if let Some(error) = publish_error {
        if !topic.ordered {
            return Err(create_result(Outcome::Unpublishable).with_detail(error));
        }
        message = into_placeholder(message);
        message.publish_error = Some(sanitize_error_text(&error));
    } else if !topic.ordered && topic.is_outside_dedup_window(message.created, now) {
        return Err(
            create_result(Outcome::TooOld).with_detail(format_too_old_error(message.created))
        );
    }
    OutgoingMessage::new(message, request.attempt)
        .map_err(|error| create_result(Outcome::Unpublishable).with_detail(error.to_string()))
}

/// Keeps only the fields that determine the position of `message` in its key's order.
fn into_placeholder(message: Envelope) -> Envelope {
    let mut placeholder = Envelope::new(message.id, "", message.created);
    placeholder.predecessor_id = message.predecessor_id;
    placeholder
}
