//! Fixtures that the tests of several modules share.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use recheck_core::{Config, Envelope, Settings, settings::PairSettings};
use recheck_transport::ReceivedMessage;

/// The `created` time of every test message.
pub(crate) const CREATION_TIME: DateTime<Utc> =
    DateTime::from_timestamp_millis(1_700_000_000_123).unwrap();

pub(crate) fn create_message(id: &str, predecessor_id: Option<&str>) -> ReceivedMessage {
    let mut envelope = Envelope::new(id.parse().unwrap(), "body", CREATION_TIME);
    envelope.predecessor_id = predecessor_id.map(|id| id.parse().unwrap());
    ReceivedMessage { envelope, attempt: 1 }
}

/// Resolves a configuration whose only pair is `orders/billing`. `topic_toml` and `pair_toml` are
/// added to the topic's and the pair's tables.
pub(crate) fn create_settings(topic_toml: &str, pair_toml: &str) -> Settings {
    let toml = format!(
        r#"
        [broker]
        namespace = "shop"
        [producers.shop]
        [consumers.billing]
        [topics.orders]
        producer = "shop"
        outbox = true
        {topic_toml}
        [topics.orders.to.billing]
        {pair_toml}
        "#
    );
    toml.parse::<Config>().unwrap().resolve().unwrap()
}

pub(crate) fn get_pair_settings(settings: &Settings) -> Arc<PairSettings> {
    settings.get_handler_pair("orders", "billing").unwrap().clone()
}
