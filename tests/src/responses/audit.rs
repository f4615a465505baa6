//! The output of `recheck audit`.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::DeliveryState;

/// The number of messages in each state, for each consumer.
pub type StateCountsByConsumer = BTreeMap<String, BTreeMap<DeliveryState, i64>>;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct AuditReport {
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub since: Option<DateTime<Utc>>,
    pub messages: i64,
    pub consumers: StateCountsByConsumer,
    pub exceptions: Vec<AuditException>,
    pub findings: Vec<String>,
}

/// A message that `consumer` has not processed yet.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct AuditException {
    pub consumer: String,
    pub id: String,
    pub state: DeliveryState,
    #[serde(deserialize_with = "super::deserialize_nullable")]
    pub committed_at: Option<DateTime<Utc>>,
}
