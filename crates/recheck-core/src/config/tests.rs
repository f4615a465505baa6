use std::fs;

use proptest::{prelude::*, test_runner::RngSeed};
use secrecy::ExposeSecret;

use super::*;

const SAMPLE: &str = r#"[broker]
url = "${RECHECK_UNSET_VARIABLE}"

[producers.shop]
token = { file = "shop.token" }

[topics.orders]
producer = "shop"
table = "orders"
key = "id"
columns = ["id", "sku"]
recheck_after = "45s"

[topics.orders.to.billing]
max_attempts = 3
"#;

#[test]
fn pair_inherits_topic_settings_and_defaults() {
    let settings = SAMPLE.parse::<Config>().unwrap().resolve().unwrap();
    let pair = settings.pairs.values().next().unwrap();
    assert_eq!(pair.pair.to_string(), "orders/billing");
    assert_eq!(pair.topic.recheck_after.as_secs(), 45);
    assert_eq!(pair.topic.sweep_every.as_secs(), 60);
    assert_eq!(pair.retry.max_attempts, 3);
    assert_eq!(pair.retry.backoff.as_secs(), 5);
}

#[test]
fn each_error_has_location_and_hint() {
    for (original, replacement, expected) in [
        ("max_attempts", "max_atempts", "line 15, topics.orders.to.billing.max_atempts: unknown"),
        (r#""45s""#, r#""soon""#, r#"line 12, topics.orders.recheck_after: "soon" is not a dur"#),
        (r#""45s""#, "45", "topics.orders.recheck_after: not a duration; write a number and"),
        (r#""45s""#, r#""0s""#, "out of range"),
        (r#"= "shop""#, r#"= "shpo""#, "topics.orders.producer: name one of the"),
        (r#"key = "id""#, "", "topics.orders.key: name the column"),
        (r#"key = "id""#, "outbox = true", "topics.orders: set exactly one source"),
        ("= 3", "= 0", "topics.orders.to.billing.max_attempts: must be at least 1"),
        ("max_attempts = 3", r#"sql = "SELECT 1""#, "needs a [consumers.billing] table"),
        ("to.billing", r#"to."a b""#, r#""a b" is not a valid consumer name"#),
    ] {
        assert!(SAMPLE.contains(original));
        let text = SAMPLE.replace(original, replacement);
        let error = text.parse::<Config>().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn errors_never_quote_a_password() {
    for text in [
        r#"broker = "amqp://app:hunter2@host""#,
        r#"broker.url = "amqp://app:hunter2@host"#,
        r#"broker.url = { hunter = "amqp://app:hunter2@host" }"#,
        "broker.url = amqp://app:hunter2@host",
    ] {
        let error = text.parse::<Config>().unwrap_err().to_string();
        assert!(error.starts_with("line 1") && !error.contains("hunter2"), "{error}");
    }
    assert!(!format!("{:?}", Config::new("amqp://app:hunter2@host")).contains("hunter2"));
}

#[test]
fn unset_variable_fails_only_when_its_value_is_resolved() {
    let settings = SAMPLE.parse::<Config>().unwrap().resolve().unwrap();
    let error = settings.broker.url.resolve_all().unwrap_err();
    let expected = "broker.url: the environment variable RECHECK_UNSET_VARIABLE is";
    assert!(error.to_string().starts_with(expected));
    assert!(error.is_unset());
}

#[test]
fn files_with_byte_order_mark_and_crlf_are_accepted() {
    let directory = tempfile::tempdir().unwrap();
    for (file_name, text) in [("recheck.toml", SAMPLE), ("shop.token", "s3cret\n")] {
        let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        fs::write(directory.path().join(file_name), windows_text).unwrap();
    }
    let settings = Config::load(directory.path().join("recheck.toml")).unwrap().resolve().unwrap();
    let token = settings.producers["shop"].token.resolve_one().unwrap();
    assert_eq!(token.expose_secret(), "s3cret");
    assert_eq!(settings.pairs.values().next().unwrap().retry.max_attempts, 3);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn corrupted_file_is_parsed_or_rejected_with_location(
        index in 0..SAMPLE.len(),
        replacement in "\\PC{0,6}",
    ) {
        let mut text = SAMPLE.to_owned();
        text.replace_range(index..=index, &replacement);
        if let Err(error) = text.parse::<Config>() {
            prop_assert!(!error.location.is_empty() && !error.problem.is_empty());
        }
    }
}
