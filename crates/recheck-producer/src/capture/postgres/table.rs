//! The SQL that turns a business table's rows into messages.
//!
//! The triggers and the queries take a message's id and body from the same expressions.

use std::time::Duration;

use recheck_core::{
    Topic, limits,
    settings::{TableSource, TopicSettings},
};
use recheck_sql::render_template;

/// The session settings that affect how a value is formatted as text.
pub(crate) const BODY_SETTINGS: [&str; 5] = [
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO, MDY'",
    "IntervalStyle = 'iso_8601'",
    "extra_float_digits = 1",
    "bytea_output = 'hex'",
];

/// The configuration of the installed triggers, stored as JSON in a trigger function's comment.
#[derive(Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Fingerprint {
    #[serde(rename = "table")]
    table: String,
    #[serde(rename = "key")]
    pub(super) key: Vec<String>,
    #[serde(rename = "filter")]
    filter: Option<String>,
    #[serde(rename = "version")]
    pub(super) version: Option<String>,
    #[serde(rename = "columns")]
    columns: Vec<String>,
    #[serde(rename = "ordered")]
    ordered: bool,
    #[serde(rename = "window_ms")]
    window_ms: u64,
}

pub(crate) struct StampedTable {
    pub(crate) config: TableSource,
    topic: Topic,
    dedup_window: Duration,
    ordered: bool,
}

fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn format_string_literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Builds the SQL that parses the key `text` into one value for each column type in `types`.
fn build_key_values(text: &str, types: &[String]) -> String {
    let build_value = |(index, type_name)| match types.len() {
        1 => format!("{text}::{type_name}"),
        _ => format!(
            "replace(replace(split_part({text}, ':', {}), '%3A', ':'), '%25', '%')::{type_name}",
            index + 1
        ),
    };
    types.iter().enumerate().map(build_value).collect::<Vec<_>>().join(", ")
}

impl StampedTable {
    pub(crate) fn from_topic(topic: &TopicSettings) -> Option<Self> {
        Some(Self {
            config: topic.source.as_table()?.clone(),
            topic: topic.name.clone(),
            dedup_window: topic.dedup_window,
            ordered: topic.ordered,
        })
    }

    /// Returns the quoted table name.
    pub(crate) fn format_name(&self) -> String {
        self.config.name.splitn(2, '.').map(quote_identifier).collect::<Vec<_>>().join(".")
    }

    /// Returns the quoted name of the topic's column, function or index with `suffix`.
    pub(crate) fn format_object_name(&self, suffix: &str) -> String {
        quote_identifier(&format!("recheck_{}_{suffix}", self.topic))
    }

    /// The triggers must be recreated whenever the fingerprint changes.
    pub(super) fn build_fingerprint(&self) -> Fingerprint {
        let TableSource { name: table, key, columns, version, filter } = self.config.clone();
        Fingerprint {
            table,
            key,
            filter,
            version,
            columns,
            ordered: self.ordered,
            window_ms: self.dedup_window.as_millis() as u64,
        }
    }

    pub(crate) fn build_setup_sql(&self) -> String {
        format!(
            "\n{}\n-- On a large table, build this CONCURRENTLY, in a migration of its own.\n\
             CREATE INDEX IF NOT EXISTS {} ON {} {};\n",
            self.build_triggers_sql(),
            self.format_object_name("index"),
            self.format_name(),
            self.build_index_definition(),
        )
    }

    /// Builds the predicate that selects messages. The newline terminates a trailing SQL comment.
    pub(crate) fn build_filter_predicate(&self) -> String {
        self.config.filter.as_ref().map_or("true".to_owned(), |filter| format!("({filter}\n)"))
    }

    /// Builds the DDL of the columns, functions and triggers.
    pub(crate) fn build_triggers_sql(&self) -> String {
        let settings = BODY_SETTINGS.map(|setting| format!("    SET {setting}")).join("\n");
        let mut values = vec![
            ("table".to_owned(), self.format_name()),
            ("topic".to_owned(), self.topic.to_string()),
            ("settings".to_owned(), settings),
            ("window".to_owned(), format_interval(self.dedup_window)),
            ("versioned".to_owned(), self.config.version.is_some().to_string()),
            (
                "fingerprint".to_owned(),
                format_string_literal(&serde_json::json!(self.build_fingerprint()).to_string()),
            ),
            ("table_text".to_owned(), format_string_literal(&self.format_name())),
            (
                "moving".to_owned(),
                format!(
                    "recheck.t{}",
                    self.topic.as_str().bytes().map(|byte| format!("{byte:x}")).collect::<String>()
                ),
            ),
            ("image".to_owned(), self.build_outbox_values()),
        ];
        values.extend(
            ["xid", "at", "stamp", "keep", "keep_all", "move", "link", "filter"]
                .map(|suffix| (suffix.to_owned(), self.format_object_name(suffix))),
        );
        let rows =
            [("old", "OLD"), ("new", "NEW"), ("first", "($1)"), ("second", "($2)"), ("row", "r")];
        for (prefix, row) in rows {
            values.push((format!("{prefix}_id"), self.build_id_expression(row)));
            values.push((format!("{prefix}_key"), self.build_key_expression(row)));
            values.push((format!("{prefix}_body"), self.build_body_expression(row)));
        }
        let order = match self.ordered {
            true => include_str!("../../../migrations/postgres/order.sql"),
            false => "DROP FUNCTION IF EXISTS {link} CASCADE;\n",
        };
        let filter = match self.config.filter {
            Some(_) => include_str!("../../../migrations/postgres/filter.sql"),
            None => "DROP FUNCTION IF EXISTS {filter} CASCADE;\n",
        };
        values.push(("condition".to_owned(), self.build_filter_predicate()));
        let template =
            include_str!("../../../migrations/postgres/table.sql").to_owned() + order + filter;
        render_template(&template, &values)
    }

    /// Builds the part of `CREATE INDEX` that follows `ON table`.
    pub(crate) fn build_index_definition(&self) -> String {
        format!(
            "({xid}, {}) WHERE {xid} > 0",
            self.format_object_name("at"),
            xid = self.format_object_name("xid")
        )
    }

    /// Builds a relation with columns `xid`, `at`, `id` and `fault`. Ids are truncated to one
    /// character more than the limit.
    pub(crate) fn build_positions_query(&self) -> String {
        format!(
            "(SELECT r.{xid} AS xid, r.{at} AS at, \
                     coalesce(left({id}, 256), '') COLLATE \"C\" AS id, NULL::text AS fault \
              FROM {name} r WHERE r.{xid} > 0)",
            xid = self.format_object_name("xid"),
            at = self.format_object_name("at"),
            id = self.build_id_expression("r"),
            name = self.format_name(),
        )
    }

    /// Selects the messages with the ids `$2`, whose keys are `$3`.
    pub(crate) fn build_load_query(&self, key_types: &[String]) -> String {
        let id = self.build_id_expression("r");
        let at = self.format_object_name("at");
        let name = self.format_name();
        let rows = match key_types {
            [key_type] => {
                format!(
                    "{name} r WHERE {} = ANY($3::text[]::{key_type}[]) AND",
                    self.format_key_columns()
                )
            }
            _ => format!(
                "(SELECT DISTINCT unnest($3::text[])) wanted (recheck_key), \
                 LATERAL (SELECT * FROM {name} r WHERE ({}) = ({}) OFFSET 0) r WHERE",
                self.format_key_columns(),
                build_key_values("recheck_key", key_types),
            ),
        };
        let version_predicate = self.config.version.as_ref().map(|_| format!("AND {id} = ANY($2)"));
        format!(
            "SELECT {id} COLLATE \"C\", r.{at}, {} COLLATE \"C\", NULL, NULL, NULL, false, {} FROM {rows} r.{at} IS NOT NULL {}",
            self.build_key_expression("r"),
            self.build_body_expression("r"),
            version_predicate.unwrap_or_default(),
        )
    }

    /// Selects the ids and times of the newest rows with the key `$1`.
    pub(crate) fn build_find_query(&self, key_types: &[String]) -> String {
        format!(
            "SELECT coalesce({}, ''), r.{}, NULL::timestamptz FROM {} r WHERE ({}) = ({}) \
             ORDER BY 2 DESC NULLS LAST LIMIT {}",
            self.build_id_expression("r"),
            self.format_object_name("at"),
            self.format_name(),
            self.format_key_columns(),
            build_key_values("$1::text", key_types),
            limits::VERSIONS,
        )
    }

    /// Selects the ids and keys of about `$3` rows after the key `$2`, and copies unstamped and old
    /// rows to the outbox. A row with an invalid id gets a placeholder id and is parked.
    pub(crate) fn build_backfill_query(&self, key_types: &[String], from_start: bool) -> String {
        let key = self.format_key_columns();
        let at = self.format_object_name("at");
        let after = if from_start {
            "IS NOT NULL AND $2::text = ''".to_owned()
        } else {
            format!("> ({})", build_key_values("$2::text", key_types))
        };
        let needs_outbox_copy =
            format!("(r.{at} > now() - {}) IS NOT TRUE", format_interval(self.dedup_window / 2));
        format!(
            "WITH page AS (
                SELECT ROW({key}) AS rank, {key_text} AS place, {id} AS id, {row_key} AS key, NULL::text AS fault,
                       CASE WHEN {needs_outbox_copy} THEN {body} END AS body,
                       pg_current_xact_id()::text::bigint AS xid, clock_timestamp() AS at
                FROM {name} r WHERE ({key}) {after} AND {filter} ORDER BY {key} FETCH FIRST $3 ROWS WITH TIES),
             images (topic, id, payload, key, fault, xid, at, unsendable, place, rank) AS (
                SELECT {image}, image.body IS NOT NULL, place, rank FROM page image),
             saved AS (
                INSERT INTO recheck_outbox (topic, id, payload, key, fault, recheck_xid, recheck_at, backfill)
                SELECT $1, id, payload, key, fault, xid, at, true FROM images WHERE unsendable
                ON CONFLICT DO NOTHING)
             SELECT id, place FROM images ORDER BY rank",
            key_text = self.build_key_text("r"),
            filter = self.build_filter_predicate(),
            id = self.build_id_expression("r"),
            row_key = self.build_key_expression("r"),
            body = self.build_body_expression("r"),
            name = self.format_name(),
            image = self.build_outbox_values(),
        )
    }

    /// Strips the version suffix from each of `ids`.
    pub(crate) fn extract_keys<'a>(&self, ids: &[&'a str]) -> Vec<&'a str> {
        match self.config.version {
            None => ids.to_vec(),
            Some(_) => ids.iter().filter_map(|id| Some(id.rsplit_once(':')?.0)).collect(),
        }
    }

    fn format_key_columns(&self) -> String {
        self.config
            .key
            .iter()
            .map(|column| format!("r.{}", quote_identifier(column)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The parts of a composite key are joined by colons, and colons within a part are escaped.
    fn build_key_text(&self, row: &str) -> String {
        let build_part = |column: &String| match self.config.key.len() {
            1 => format!("{row}.{}::text", quote_identifier(column)),
            _ => {
                format!(
                    "replace(replace({row}.{}::text, '%', '%25'), ':', '%3A')",
                    quote_identifier(column)
                )
            }
        };
        format!(
            "({})",
            self.config.key.iter().map(build_part).collect::<Vec<_>>().join(" || ':' || ")
        )
    }

    fn build_id_expression(&self, row: &str) -> String {
        let key = self.build_key_text(row);
        match &self.config.version {
            None => key,
            // The last colon must be the one before the version, which may be a time.
            Some(version) => {
                format!(
                    "({key} || ':' || replace({row}.{}::text, ':', '.'))",
                    quote_identifier(version)
                )
            }
        }
    }

    fn build_key_expression(&self, row: &str) -> String {
        match self.config.version {
            None => "NULL::text".to_owned(),
            Some(_) => self.build_key_text(row),
        }
    }

    fn build_body_expression(&self, row: &str) -> String {
        let members = self.config.columns.iter().enumerate().map(|(index, column)| {
            let name = serde_json::Value::from(column.as_str());
            let prefix =
                format_string_literal(&format!("{}{name}:", if index == 0 { '{' } else { ',' }));
            format!(
                "{prefix} || coalesce(to_json({row}.{})::text, 'null')",
                quote_identifier(column)
            )
        });
        format!("convert_to({} || '}}', 'UTF8')", members.collect::<Vec<_>>().join(" || "))
    }

    /// Builds an outbox row from `image` that satisfies the outbox's constraints for any input.
    fn build_outbox_values(&self) -> String {
        let is_id_valid = format!("octet_length(image.id) BETWEEN 1 AND {}", limits::ID_BYTES);
        let limit = limits::BODY_BYTES;
        format!(
            "'{topic}',
            CASE WHEN {is_id_valid} THEN image.id ELSE 'unreadable:' || image.xid || ':'
                || (extract(epoch FROM image.at) * 1000000)::bigint END,
            CASE WHEN octet_length(image.body) <= {limit} THEN image.body ELSE '' END,
            CASE WHEN {is_id_valid} THEN image.key END,
            CASE WHEN image.fault IS NOT NULL THEN image.fault
                WHEN ({is_id_valid}) IS NOT TRUE THEN 'the row''s id is NULL, empty or over 255 bytes'
                WHEN octet_length(image.body) > {limit} THEN
                    'the body has ' || octet_length(image.body) || ' bytes, and the limit is {limit}' END,
            image.xid, image.at",
            topic = self.topic,
        )
    }
}

/// Uses seconds, because PostgreSQL 14 parses a field as 32 bits, which 25 days in ms overflow.
fn format_interval(duration: Duration) -> String {
    format!("interval '{:.3} s'", duration.as_secs_f64())
}

#[cfg(test)]
mod golden_tests;
