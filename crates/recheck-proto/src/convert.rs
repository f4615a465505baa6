//! Conversions between wire fields and typed values.

use chrono::{DateTime, Utc};
use recheck_core::Reason;

use crate::{Failure, Outcome};

/// Encodes `time` as milliseconds since the Unix epoch, and `None` as zero.
pub fn encode_time(time: impl Into<Option<DateTime<Utc>>>) -> i64 {
    time.into().map_or(0, |time| time.timestamp_millis())
}

/// Decodes milliseconds since the Unix epoch. Returns `None` if `millis` is zero (unset), negative
/// or out of range.
pub fn decode_time(millis: i64) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(millis).filter(|_| millis > 0)
}

/// Encodes the `reason` field of a [`Failure`]. A retryable failure has no reason.
pub fn encode_reason(reason: Option<Reason>) -> String {
    reason.map_or("", Reason::as_str).to_owned()
}

impl Failure {
    /// Returns the reason to park or close the message, or `None` if the failure is retryable.
    ///
    /// Unknown text, and reasons that only the callback service may assign, decode as
    /// [`Reason::Permanent`].
    pub fn decode_reason(&self) -> Option<Reason> {
        self.permanent.then(|| match self.reason.parse::<Reason>() {
            Ok(reason @ (Reason::Crashed | Reason::TooOld | Reason::Unpublishable)) => reason,
            Ok(reason) if reason.is_skip() => reason,
            _ => Reason::Permanent,
        })
    }
}

impl Outcome {
    /// Returns the reason to park or close the message, or `None` if it remains pending.
    pub fn to_reason(self) -> Option<Reason> {
        match self {
            Self::Missing => Some(Reason::Missing),
            Self::Unpublishable => Some(Reason::Unpublishable),
            Self::TooOld => Some(Reason::TooOld),
            Self::Expired => Some(Reason::Expired),
            Self::RolledBack => Some(Reason::RolledBack),
            Self::Unspecified | Self::Sent | Self::Refused | Self::NotKnownYet => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_positive_representable_times_are_decoded() {
        assert_eq!(encode_time(decode_time(1_700_000_000_123)), 1_700_000_000_123);
        assert_eq!(encode_time(None), 0);
        assert_eq!([0, -1, i64::MAX].map(decode_time), [None; 3]);
    }

    #[test]
    fn failure_reason_is_limited_to_consumer_reasons() {
        for (permanent, reason, expected) in [
            (false, Some(Reason::Crashed), None),
            (true, None, Some(Reason::Permanent)),
            (true, Some(Reason::TooOld), Some(Reason::TooOld)),
            (true, Some(Reason::Shed), Some(Reason::Shed)),
            (true, Some(Reason::Retired), Some(Reason::Permanent)),
        ] {
            let failure =
                Failure { permanent, reason: encode_reason(reason), ..Failure::default() };
            assert_eq!(failure.decode_reason(), expected);
        }
    }
}
