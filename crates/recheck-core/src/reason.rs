//! The reasons for which a message is parked or closed.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

// The doc comments of this enum are part of the published OpenAPI document.
/// Why a message is parked or closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// It failed `max_attempts` times.
    Exhausted,
    /// Its handler said that it never will work.
    Permanent,
    /// Its handler kills the consumer's process.
    Crashed,
    /// Its copies leave the queue, and no consumer reports on them.
    Unanswered,
    /// The source does not have it.
    Missing,
    /// It is past a limit, or its row cannot be read.
    Unpublishable,
    /// It is older than `dedup_window`.
    TooOld,
    /// The broker dead-lettered it.
    DeadLettered,
    /// It would have been redelivered, and its pair only observes.
    Observed,
    /// Its producer cannot say whether its transaction committed.
    Undecided,
    /// Closed because it is a half message whose transaction did not commit.
    RolledBack,
    /// Closed because its time ran out.
    Expired,
    /// Closed by the pair's `shed_after` or `sample`.
    Shed,
    /// Closed by `recheck parked discard`.
    Discarded,
    /// Closed by `recheck retire`.
    Retired,
}

impl Reason {
    /// Returns the name that JSON, consumer reports and the inbox use for this reason.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exhausted => "exhausted",
            Self::Permanent => "permanent",
            Self::Crashed => "crashed",
            Self::Unanswered => "unanswered",
            Self::Missing => "missing",
            Self::Unpublishable => "unpublishable",
            Self::TooOld => "too_old",
            Self::DeadLettered => "dead_lettered",
            Self::Observed => "observed",
            Self::Undecided => "undecided",
            Self::RolledBack => "rolled_back",
            Self::Expired => "expired",
            Self::Shed => "shed",
            Self::Discarded => "discarded",
            Self::Retired => "retired",
        }
    }

    /// Returns a one-sentence description for the CLI and the dashboard.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Exhausted => "The message failed max_attempts times.",
            Self::Permanent => "The handler reported a permanent failure.",
            Self::Crashed => "The consumer process crashes on every attempt.",
            Self::Unanswered => "Its deliveries leave the queue, but no consumer confirms them.",
            Self::Missing => "The source does not contain the message.",
            Self::Unpublishable => "The message exceeds a limit, or its row cannot be read.",
            Self::TooOld => "The message is older than dedup_window.",
            Self::DeadLettered => {
                "A consumer rejected the message, or the broker dead-lettered it."
            }
            Self::Observed => "The message needs redelivery, but its pair is in observe mode.",
            Self::Undecided => "The producer cannot determine whether the transaction committed.",
            Self::RolledBack => "The message was prepared, but its transaction did not commit.",
            Self::Expired => "The message expired.",
            Self::Shed => "The message was shed by the pair's shed_after or sample.",
            Self::Discarded => "An operator discarded the message.",
            Self::Retired => "An operator retired its pair.",
        }
    }

    /// Returns whether a message with this reason is closed. Otherwise it is parked.
    pub fn is_closing(self) -> bool {
        self.is_skip() || matches!(self, Self::RolledBack | Self::Retired)
    }

    /// Returns whether a consumer records a message with this reason in its inbox without calling
    /// the handler.
    pub fn is_skip(self) -> bool {
        matches!(self, Self::Expired | Self::Shed | Self::Discarded)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Reason {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_and_serde_use_the_same_names() {
        let names = "exhausted permanent crashed unanswered missing unpublishable too_old \
                     dead_lettered observed undecided rolled_back expired shed discarded retired";
        for name in names.split(' ') {
            let reason: Reason = name.parse().unwrap();
            assert_eq!(reason.to_string(), name);
            assert_eq!(serde_json::to_value(reason).unwrap(), name);
        }
    }
}
