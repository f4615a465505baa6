//! A pair's current problems, as `recheck status` shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The check that produced a finding. Each check replaces only its own findings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FindingSource {
    /// A consumer reported that it has paused.
    Consumer,
    /// Parked messages block later messages of their keys.
    Order,
    /// The last call to the producer failed.
    Producer,
    /// The sweep cannot report its cursor to the producer, so the outbox is not pruned.
    Settling,
    /// The producer found a problem in the topic's source.
    Source,
}

impl FindingSource {
    fn as_stored_key(self) -> &'static str {
        match self {
            Self::Consumer => "consumer",
            Self::Order => "order",
            Self::Producer => "producer",
            Self::Settling => "settling",
            Self::Source => "source",
        }
    }
}

/// Findings by [`FindingSource`]. The map's keys are strings so that, during a rolling upgrade, a
/// replica loads and preserves the findings of a source that only a newer replica knows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Findings(BTreeMap<String, Vec<String>>);

impl Findings {
    pub(crate) fn get(&self, source: FindingSource) -> &[String] {
        self.0.get(source.as_stored_key()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn contains(&self, source: FindingSource) -> bool {
        self.0.contains_key(source.as_stored_key())
    }

    /// Replaces the findings of `source`. An empty list removes its key.
    pub(crate) fn set(&mut self, source: FindingSource, findings: Vec<String>) {
        if findings.is_empty() {
            self.0.remove(source.as_stored_key());
        } else {
            self.0.insert(source.as_stored_key().to_owned(), findings);
        }
    }

    /// Iterates over all findings, ordered by their sources' stored keys.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.values().flatten()
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
