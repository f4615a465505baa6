//! Test data for the tests of every layer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use recheck_core::{Config, Settings, settings::PairSettings};

use super::{PairChangeSet, PairState, ProducerCallError, ProducerErrorKind, Timestamp};

pub(crate) fn parse_settings(toml: &str) -> Settings {
    toml.parse::<Config>().unwrap().resolve().unwrap()
}

/// Returns default settings with the producer `p` and the pair `t/c`.
pub(crate) fn create_default_settings() -> Settings {
    parse_settings(
        "broker = {}\nproducers.p = {}\ntopics.t = { producer = 'p', outbox = true, to.c = {} }",
    )
}

/// Returns the default settings of the pair `t/c`.
pub(crate) fn create_pair_settings() -> PairSettings {
    Arc::unwrap_or_clone(create_default_settings().pairs.into_values().next().unwrap())
}

/// Returns the time `seconds` after 2030-01-01T00:00:00Z.
pub(crate) fn create_timestamp(seconds: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(1_893_456_000 + seconds)
}

pub(crate) fn create_empty_change_set() -> PairChangeSet {
    PairChangeSet::new(PairState::default(), create_timestamp(0), BTreeMap::new())
}

/// Returns the error of a call to the unavailable producer `p`.
pub(crate) fn create_producer_error() -> ProducerCallError {
    ProducerCallError {
        producer: "p".parse().unwrap(),
        operation: "call the producer".to_owned(),
        cause: "connection refused".to_owned(),
        kind: ProducerErrorKind::Other,
    }
}
