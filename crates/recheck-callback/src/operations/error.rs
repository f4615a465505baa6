//! The error of every operation.

use recheck_core::{Pair, Topic, format_configured_names};
use recheck_transport::TransportError;

use crate::{
    ledger::LedgerError,
    model::{MessageFilter, format_duration},
    producer_client::ProducerCallError,
};

/// Why an operation was rejected or failed. The message is shown to the operator.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OperationError {
    #[error("there is no topic {topic}; {}", format_configured_names(.configured_topics))]
    TopicNotConfigured { topic: Topic, configured_topics: Vec<Topic> },

    #[error(
        "there is no pair {pair}; {}; if the pair was just added, restart the callback service",
        format_configured_names(.configured_pairs)
    )]
    PairNotConfigured { pair: Pair, configured_pairs: Vec<Pair> },

    #[error("the ledger has no pair {pair}")]
    PairNotInLedger { pair: Pair },

    #[error("no pair has {filter}; {}", format_configured_names(.known_pairs))]
    NoMatchingPair { filter: Box<MessageFilter>, known_pairs: Vec<Pair> },

    #[error("dead letter {number} does not exist")]
    DeadLetterNotFound { number: i64 },

    #[error("`since` is {} in the future; check its time zone", format_duration(*.seconds_ahead))]
    RewindTimeInFuture { seconds_ahead: f64 },

    #[error(
        "cannot backfill {pair}: the pair is older than dedup_window, so its consumer would process \
         older messages a second time; add --force if that is acceptable"
    )]
    BackfillPastDedupWindow { pair: Pair },

    #[error(
        "cannot backfill ordered topic {topic}: rows that predate the pair have no position in \
         their key's order"
    )]
    BackfillOfOrderedTopic { topic: Topic },

    #[error(
        "cannot retire {pair}: it is still in the callback service's configuration; remove \
         [topics.{}.to.{}] and restart the services first",
        .pair.topic,
        .pair.consumer
    )]
    RetireOfConfiguredPair { pair: Pair },

    #[error("cannot audit topic {topic}: a source of half messages cannot be listed")]
    AuditOfHalfMessages { topic: Topic },

    /// The producer responded, but has no body for the id. `detail` is the producer's explanation.
    #[error("{detail}")]
    BodyUnavailable { detail: String },

    #[error(transparent)]
    Ledger(#[from] LedgerError),

    #[error(transparent)]
    Transport(#[from] TransportError),

    #[error(transparent)]
    Producer(#[from] ProducerCallError),
}
