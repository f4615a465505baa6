use std::assert_matches;

use chrono::{DateTime, TimeDelta};

use super::*;
use crate::{Envelope, Reason, config::Mode};

const OUTBOX: &str = "outbox = true";

/// Resolves a configuration with the single pair `orders/billing`.
fn resolve_settings(topic_fields: &str, pair_fields: &str) -> Result<Settings, ConfigError> {
    let text = format!(
        "broker.url = 'amqp://broker'\nproducers.shop = {{}}\nconsumers.billing = {{}}\n\
         [topics.orders]\nproducer = 'shop'\n{topic_fields}\n\
         [topics.orders.to.billing]\n{pair_fields}"
    );
    text.parse::<Config>()?.resolve()
}

fn resolve_pair(topic_fields: &str, pair_fields: &str) -> Arc<PairSettings> {
    let settings = resolve_settings(topic_fields, pair_fields).unwrap();
    settings.get_handler_pair("orders", "billing").unwrap().clone()
}

#[test]
fn source_fields_resolve_to_one_source_kind() {
    assert_eq!(resolve_pair(OUTBOX, "").topic.source, SourceKind::Outbox);
    assert_eq!(resolve_pair("custom = true", "").topic.source, SourceKind::Custom);
    assert_eq!(resolve_pair("half = true", "").topic.source, SourceKind::HalfMessage);
    assert_eq!(resolve_pair(OUTBOX, "").topic.content_type, None);

    let pair = resolve_pair("table = 'sales'\nkey = 'id'\ncolumns = ['sku']", "");
    assert_matches!(&pair.topic.source, SourceKind::Table(table) if table.name == "sales");
    assert_eq!(pair.topic.content_type.as_deref(), Some("application/json"));
}

#[test]
fn sink_fields_resolve_to_one_sink_kind() {
    assert_matches!(resolve_pair(OUTBOX, "").sink, SinkKind::Handler);
    assert_matches!(resolve_pair(OUTBOX, "sql = 'SELECT 1'").sink, SinkKind::Sql(_));
    assert_matches!(
        &resolve_pair(OUTBOX, "url = 'u'\nsecret = 's'").sink,
        SinkKind::Url { secret, .. } if secret.config_key == "topics.orders.to.billing.secret"
    );
}

#[test]
fn conflicting_fields_are_rejected_with_their_config_key() {
    for (topic_fields, pair_fields, expected_key) in [
        ("", "", "topics.orders"),
        ("outbox = true\nhalf = true", "", "topics.orders"),
        ("outbox = true\nkey = 'id'", "", "topics.orders"),
        ("table = 't'\nkey = 'a'\ncolumns = ['a', 'a']", "", "topics.orders.columns"),
        ("outbox = true\nhistory = '30s'", "", "topics.orders.history"),
        ("custom = true\nordered = true", "", "topics.orders.ordered"),
        ("outbox = true\nordered = true\nmode = 'observe'", "", "topics.orders.ordered"),
        ("outbox = true\nrouting_key = 'k'", "", "topics.orders.routing_key"),
        ("outbox = true\nexchange = 'e'", "", "topics.orders.publish"),
        ("outbox = true\nexchange = ''\npublish = true", "", "topics.orders.to.billing.queue"),
        (OUTBOX, "queue = 'q'", "topics.orders.to.billing.queue"),
        (OUTBOX, "sql = 's'\nurl = 'u'", "topics.orders.to.billing.url"),
        (OUTBOX, "url = 'u'", "topics.orders.to.billing.secret"),
        (OUTBOX, "sample = nan", "topics.orders.to.billing.sample"),
        (OUTBOX, "prefetch = 2001", "topics.orders.to.billing.prefetch"),
        (
            "outbox = true\nexchange = 'e'\npublish = true\nto.audit.queue = 'q'",
            "queue = 'q'",
            "topics.orders.to.billing.queue",
        ),
    ] {
        let error = resolve_settings(topic_fields, pair_fields).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{expected_key}: ")), "{error}");
    }
}

#[test]
fn observe_mode_of_topic_overrides_pair_and_disables_publishing() {
    let pair = resolve_pair("outbox = true\nmode = 'observe'", "mode = 'repair'");
    assert_eq!(pair.mode, Mode::Observe);
    assert!(!pair.topic.publish);
    assert!(resolve_pair(OUTBOX, "mode = 'observe'").topic.publish);
}

#[test]
fn routing_key_defaults_to_topic_name() {
    let pair = resolve_pair("outbox = true\nexchange = 'events'\npublish = false", "");
    let expected = UserRoute { exchange: "events".to_owned(), routing_key: "orders".to_owned() };
    assert_eq!(pair.topic.user_route, Some(expected));
}

#[test]
fn schedule_overrides_exponential_backoff() {
    let exponential = &resolve_pair(OUTBOX, "backoff = '2s'\nmax_backoff = '5s'").retry;
    let delays = [1, 2, 3, u32::MAX].map(|count| exponential.compute_delay(count).as_secs());
    assert_eq!(delays, [2, 4, 5, 5]);

    let scheduled = &resolve_pair(OUTBOX, "schedule = ['7s', '1s']\nmax_attempts = 0").retry;
    assert_eq!(scheduled.max_attempts, 3);
    assert_eq!(scheduled.backoff, Duration::from_secs(7));
    assert_eq!([1, 2].map(|count| scheduled.compute_delay(count).as_secs()), [7, 1]);
}

#[test]
fn consumer_without_table_has_unset_values_with_config_keys() {
    let settings = resolve_settings(OUTBOX, "").unwrap();
    assert!(settings.get_consumer("audit").is_err());
    let database = &settings.get_consumer_or_default("audit").database;
    assert!(!database.is_set());
    assert_eq!(database.config_key, "consumers.audit.database");
}

fn create_message() -> Envelope {
    Envelope::new("1".parse().unwrap(), "", DateTime::UNIX_EPOCH)
}

#[test]
fn expiry_time_is_minimum_of_message_and_topic() {
    let topic = &resolve_pair("outbox = true\nexpire_after = '10s'", "").topic;
    let mut message = create_message();
    for (message_expiry, expected) in [(None, 10), (Some(5), 5), (Some(20), 10)] {
        message.expires = message_expiry.and_then(DateTime::from_timestamp_secs);
        assert_eq!(topic.compute_expiry_time(&message), DateTime::from_timestamp_secs(expected));
    }
}

#[test]
fn skip_reason_precedence_is_discarded_expired_shed() {
    let pair = resolve_pair(OUTBOX, "shed_after = '1s'");
    let mut message = create_message();
    let now = message.created + TimeDelta::seconds(2);
    assert_eq!(pair.get_skip_reason(&message, message.created), None);
    assert_eq!(pair.get_skip_reason(&message, now), Some(Reason::Shed));
    message.expires = Some(now);
    assert_eq!(pair.get_skip_reason(&message, now), Some(Reason::Expired));
    message.discarded = true;
    assert_eq!(pair.get_skip_reason(&message, now), Some(Reason::Discarded));
}

#[test]
fn message_is_rejected_after_dedup_window_or_with_publish_error() {
    let pair = resolve_pair("outbox = true\ndedup_window = '1s'", "");
    let get_reason = |message: &Envelope, age_millis| {
        let now = message.created + TimeDelta::milliseconds(age_millis);
        pair.get_rejection_reason(message, now).map(|rejection| rejection.reason)
    };
    let mut message = create_message();
    assert_eq!(get_reason(&message, -5000), None);
    assert_eq!(get_reason(&message, 1000), None);
    assert_eq!(get_reason(&message, 1001), Some(Reason::TooOld));
    message.publish_error = Some("body too large".to_owned());
    assert_eq!(get_reason(&message, 1001), Some(Reason::Unpublishable));
}
