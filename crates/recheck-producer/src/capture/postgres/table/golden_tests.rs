//! Pins the fingerprint and the trigger SQL. If the fingerprint changes, every installed table is
//! reported as drifted.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;
use crate::test_support::resolve_topic;

const FINGERPRINT: &str = concat!(
    r#"{"columns":["id","it's"],"filter":"amount > 5","key":["tenant","id"],"ordered":true,"#,
    r#""table":"shop.orders","version":"revision","window_ms":3600000}"#,
);

fn build_table(config: serde_json::Value) -> StampedTable {
    StampedTable::from_topic(&resolve_topic("orders", config)).unwrap()
}

fn build_table_with_every_option() -> StampedTable {
    build_table(json!({
        "table": "shop.orders", "key": ["tenant", "id"], "columns": ["id", "it's"],
        "where": "amount > 5", "version": "revision", "ordered": true, "dedup_window": "1h",
    }))
}

fn compute_sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn stored_fingerprint_round_trips_with_every_field() {
    let expected = Fingerprint {
        table: "shop.orders".to_owned(),
        key: vec!["tenant".to_owned(), "id".to_owned()],
        filter: Some("amount > 5".to_owned()),
        version: Some("revision".to_owned()),
        columns: vec!["id".to_owned(), "it's".to_owned()],
        ordered: true,
        window_ms: 3_600_000,
    };
    assert_eq!(serde_json::from_str::<Fingerprint>(FINGERPRINT).unwrap(), expected);
    assert_eq!(json!(expected).to_string(), FINGERPRINT);
    assert_eq!(build_table_with_every_option().build_fingerprint(), expected);
}

#[test]
fn trigger_sql_is_unchanged() {
    let minimal = build_table(json!({"table": "orders", "key": "id", "columns": ["id"]}));
    let hashes = [minimal, build_table_with_every_option()]
        .map(|table| compute_sha256(&table.build_setup_sql()));
    assert_eq!(
        hashes,
        [
            "ca8270317b735aa00c87682c4a96cadd7286ea3c6d15da1edb967fb26b0c44d5",
            "fa5387375351514a9e91f880dc228c19d2afba549b4ba5bf383edaa87b18abec",
        ]
    );
}
