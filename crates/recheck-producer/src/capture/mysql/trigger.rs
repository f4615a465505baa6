//! Generates a topic's triggers, with no I/O.
//!
//! A trigger cannot be replaced atomically. Its name therefore contains a hash of the configuration
//! and a hash of its SQL, so that the new trigger is created before the old one is dropped. Both
//! may fire in between.

use recheck_core::settings::TopicSettings;
use recheck_sql::{mysql::tokenize_sql, render_template};
use sha2::{Digest, Sha256};

use super::{
    column::{Column, quote_identifier},
    table::CapturedTable,
};

const TABLE_TRIGGER_TEMPLATE: &str = include_str!("../../../migrations/mysql/table.sql");
const LINK_TRIGGER_TEMPLATE: &str = include_str!("../../../migrations/mysql/order.sql");
/// The length of a name after `recheck_TOPIC_`: two hashes of 6 digits and a [`TriggerKind`] code.
const NAME_SUFFIX_LENGTH: usize = 13;

#[derive(Clone, Copy)]
enum TriggerKind {
    Insert,
    Update,
    /// On the outbox: links each message of an ordered topic to its predecessor.
    Link,
}

impl TriggerKind {
    fn to_name_code(self) -> char {
        match self {
            Self::Insert => 'i',
            Self::Update => 'u',
            Self::Link => 'l',
        }
    }
}

/// A trigger that the configuration requires.
pub(super) struct ExpectedTrigger {
    /// The name without its schema.
    pub(super) name: String,
    pub(super) create_sql: String,
}

impl ExpectedTrigger {
    /// `definition` is the part of `CREATE TRIGGER` that follows the name.
    fn new(
        topic: &TopicSettings,
        kind: TriggerKind,
        schema_prefix: &str,
        definition: &str,
    ) -> Self {
        let prefix = build_name_prefix(topic);
        let name = format!("{prefix}{}{}", kind.to_name_code(), compute_short_hash(definition));
        let quoted_name = quote_identifier(&name);
        let create_sql =
            format!("CREATE TRIGGER {schema_prefix}{quoted_name} {}", definition.trim_end());
        Self { name, create_sql }
    }
}

fn compute_short_hash(text: &str) -> String {
    let digest = Sha256::digest(text);
    format!("{:02x}{:02x}{:02x}", digest[0], digest[1], digest[2])
}

/// Builds the prefix shared by the names of all triggers for this configuration of `topic`.
pub(super) fn build_name_prefix(topic: &TopicSettings) -> String {
    let table_settings = topic
        .source
        .as_table()
        .map(|table| (&table.name, &table.key, &table.columns, &table.version, &table.filter));
    let settings_json = serde_json::json!((table_settings, topic.ordered)).to_string();
    format!("recheck_{}_{}", topic.name, compute_short_hash(&settings_json))
}

/// Whether `trigger_name` was generated for `topic`, under any configuration.
pub(super) fn is_topic_trigger(topic: &TopicSettings, trigger_name: &str) -> bool {
    trigger_name
        .strip_prefix(&format!("recheck_{}_", topic.name))
        .is_some_and(|suffix| suffix.len() == NAME_SUFFIX_LENGTH && !suffix.contains('_'))
}

pub(super) fn build_link_trigger(topic: &TopicSettings) -> ExpectedTrigger {
    let definition = render_template(LINK_TRIGGER_TEMPLATE, &[("topic", topic.name.as_str())]);
    ExpectedTrigger::new(topic, TriggerKind::Link, "", &definition)
}

/// Builds one trigger for each event that can produce a message. `outbox_schema_prefix` qualifies
/// the names of Recheck's tables.
pub(super) fn build_table_triggers(
    topic: &TopicSettings,
    table: &CapturedTable,
    outbox_schema_prefix: &str,
) -> Vec<ExpectedTrigger> {
    let has_version = table.source.version.is_some();
    let has_filter = table.source.filter.is_some();
    let table_schema =
        table.source.name.split_once('.').map(|(schema, _)| quote_identifier(schema));
    let table_schema_prefix = table_schema.map(|schema| schema + ".").unwrap_or_default();
    let build_trigger = |kind: TriggerKind, event: &str, was_captured: &str| {
        let values = [
            ("event", event),
            ("table", &table.format_name()),
            ("home", outbox_schema_prefix),
            ("id", &table.build_id_expression("NEW")),
            ("key", &table.build_key_expression("NEW")),
            ("body", &table.build_body_expression("NEW")),
            ("image", &table.build_outbox_values("uuid()")),
            ("topic", topic.name.as_str()),
            ("filtered", &has_filter.to_string()),
            ("known", was_captured),
            ("wanted", &qualify_filter_columns(table, "NEW")),
        ];
        let definition = render_template(TABLE_TRIGGER_TEMPLATE, &values);
        ExpectedTrigger::new(topic, kind, &table_schema_prefix, &definition)
    };
    let mut triggers = vec![build_trigger(TriggerKind::Insert, "INSERT", "false")];
    if has_version || has_filter {
        let mut was_captured = qualify_filter_columns(table, "OLD");
        if has_version {
            let [old_id, new_id] = ["OLD", "NEW"].map(|row| table.build_id_expression(row));
            was_captured += &format!(" AND {old_id} <=> {new_id}");
        }
        triggers.push(build_trigger(TriggerKind::Update, "UPDATE", &was_captured));
    }
    triggers
}

/// Rewrites the table's filter so that its columns refer to `row_alias`, which is `OLD` or `NEW`.
/// Selecting from a derived table of those values would avoid the rewrite, but crashes MariaDB.
fn qualify_filter_columns(table: &CapturedTable, row_alias: &str) -> String {
    let filter = table.build_filter_predicate();
    let tokens: Vec<_> = tokenize_sql(&filter).collect();
    let qualify_token = |(index, token): (usize, &&str)| {
        let is_not_blank = |token: &&&str| !token.trim().is_empty();
        let is_function_name = tokens[index + 1..].iter().find(is_not_blank) == Some(&"(");
        // A word that follows a value is a keyword, like `DAY` in `INTERVAL 1 DAY`.
        let follows_value = tokens[..index].iter().rfind(is_not_blank).is_some_and(|previous| {
            previous.ends_with([')', '\'']) || previous.bytes().all(|byte| byte.is_ascii_digit())
        });
        let name = token.trim_matches('`').to_lowercase();
        let has_name = |column: &&Column| column.name.to_lowercase() == name;
        match table.columns.iter().find(has_name) {
            Some(column) if !is_function_name && !follows_value => {
                column.format_reference(row_alias)
            }
            _ => (*token).to_owned(),
        }
    };
    format!("({} IS TRUE)", tokens.iter().enumerate().map(qualify_token).collect::<String>())
}

#[cfg(test)]
mod golden_tests;
