//! Fixes the keys and values that existing Redis inboxes contain.

use std::path::Path;

use recheck_core::settings::ConfigValue;

use super::{
    claim::{LEASE_TOKEN_PREFIX, PROCESSED_VALUE},
    *,
};
use crate::test_support::{create_settings, get_pair_settings};

#[test]
fn keys_and_values_have_fixed_formats() {
    // The client connects on first use, which this test never reaches.
    let url = ConfigValue::new("database", Some("redis://redis.invalid".into()), Path::new(""));
    let client = RedisClient::from_config(&url, "shop").unwrap();
    let store = RedisStore::new(client, &get_pair_settings(&create_settings("", "")));
    assert_eq!(store.format_inbox_key("a:1"), "shop:billing:orders:inbox:a:1");
    assert_eq!(store.format_crash_count_key("a:1"), "shop:billing:orders:strikes:a:1");
    assert_eq!(store.format_probe_key(), "shop:billing:orders:probe:");
    assert_eq!([PROCESSED_VALUE, LEASE_TOKEN_PREFIX], ["processed", "leased:"]);
}
