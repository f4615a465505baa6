//! Pins the trigger names, which contain hashes of the settings and of the trigger SQL. If a name
//! changes, every installed table is reported as drifted.

use serde_json::json;

use super::*;
use crate::test_support::resolve_topic;

const COLUMN_TYPES: [(&str, &str); 10] = [
    ("id", "bigint"),
    ("tenant", "varchar"),
    ("revision", "datetime"),
    ("amount", "double"),
    ("digest", "blob"),
    ("details", "json"),
    ("paid_at", "timestamp"),
    ("location", "point"),
    ("state", "enum"),
    ("it's", "text"),
];

fn list_table_trigger_names(config: serde_json::Value, outbox_schema_prefix: &str) -> Vec<String> {
    let topic = resolve_topic("orders", config);
    let table = CapturedTable {
        source: topic.source.as_table().unwrap().clone(),
        topic: topic.name.clone(),
        columns: COLUMN_TYPES
            .map(|(name, data_type)| Column::new(name.to_owned(), data_type))
            .into(),
    };
    let triggers = build_table_triggers(&topic, &table, outbox_schema_prefix);
    triggers.into_iter().map(|trigger| trigger.name).collect()
}

#[test]
fn trigger_names_are_unchanged() {
    let minimal = json!({"table": "orders", "key": "id", "columns": ["id"]});
    let every_option = json!({
        "table": "shop.orders", "key": ["tenant", "id"], "version": "revision", "ordered": true,
        "columns": COLUMN_TYPES.map(|(name, _)| name),
        "where": "`Amount` > 5 AND state <> '{id}' AND paid_at > now() - INTERVAL 1 DAY",
    });
    let mut names = list_table_trigger_names(minimal, "");
    names.extend(list_table_trigger_names(every_option, "`app`."));
    let ordered_outbox = resolve_topic("orders", json!({"outbox": true, "ordered": true}));
    names.push(build_link_trigger(&ordered_outbox).name);
    assert_eq!(
        names,
        [
            "recheck_orders_3d9a8die334e2",
            "recheck_orders_79dd92ib38160",
            "recheck_orders_79dd92u43a6c4",
            "recheck_orders_13ff47l3c33e5"
        ]
    );
}
