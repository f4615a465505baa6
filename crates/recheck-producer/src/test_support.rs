//! Builds settings and ids for tests.

use std::sync::Arc;

use recheck_core::{Config, MessageId, Pair, Settings, settings::TopicSettings};
use serde_json::{Value, json};

/// Resolves the producer `shop` with the one topic `name`. Unless `topic_config` sets `to`, the
/// topic has the consumers `billing` and `shipping`.
pub(crate) fn resolve_settings(name: &str, mut topic_config: Value) -> Settings {
    topic_config["producer"] = json!("shop");
    if topic_config["to"].is_null() {
        topic_config["to"] = json!({"billing": {}, "shipping": {}});
    }
    let config = json!({
        "broker": {"url": "amqp://broker.invalid"},
        "producers": {"shop": {"clock_margin": "1ms"}},
        "topics": {name: topic_config},
    });
    serde_json::from_value::<Config>(config).unwrap().resolve().unwrap()
}

pub(crate) fn resolve_topic(name: &str, topic_config: Value) -> Arc<TopicSettings> {
    resolve_settings(name, topic_config).topics[name].clone()
}

pub(crate) fn parse_id(id: &str) -> MessageId {
    id.parse().unwrap()
}

/// Returns the pair of the topic `orders` and `consumer`.
pub(crate) fn build_pair(consumer: &str) -> Pair {
    Pair::parse("orders", consumer).unwrap()
}
