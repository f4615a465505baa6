//! SQL expressions that turn a business table's rows into messages.
//!
//! They are part of the trigger SQL, whose hash is in the trigger name. Any change to their text,
//! including whitespace, makes installed triggers count as drifted.

use recheck_core::{Topic, limits, settings::TableSource};
use recheck_sql::{join_with_commas, mysql::format_hex_literal};

use super::column::{Column, format_string_literal, quote_identifier};

/// A configured table with its current columns.
pub(crate) struct CapturedTable {
    pub(crate) source: TableSource,
    pub(super) topic: Topic,
    pub(super) columns: Vec<Column>,
}

impl CapturedTable {
    /// Returns the quoted table name, with its schema if one is configured.
    pub(crate) fn format_name(&self) -> String {
        self.source.name.splitn(2, '.').map(quote_identifier).collect::<Vec<_>>().join(".")
    }

    /// A missing column defaults to `text`: the statement that uses it then fails with an error
    /// that names the column.
    pub(crate) fn get_column(&self, name: &str) -> Column {
        let column = self.columns.iter().find(|column| column.name == name);
        column.cloned().unwrap_or_else(|| Column::new(name.to_owned(), "text"))
    }

    /// Builds the predicate that selects messages. The newline terminates a trailing SQL comment.
    pub(crate) fn build_filter_predicate(&self) -> String {
        self.source.filter.as_ref().map_or("true".to_owned(), |filter| format!("({filter}\n)"))
    }

    /// The parts of a composite key are joined by colons, and colons within a part are escaped.
    fn build_key_text(&self, row_alias: &str) -> String {
        let build_part = |name: &String| {
            let text = self.get_column(name).build_text_expression(row_alias);
            if self.source.key.len() == 1 {
                format!("CAST({text} AS BINARY)")
            } else {
                format!("replace(replace(CAST({text} AS BINARY), '%', '%25'), ':', '%3A')")
            }
        };
        let parts: Vec<_> = self.source.key.iter().map(build_part).collect();
        format!("concat({})", parts.join(", ':', "))
    }

    pub(crate) fn build_id_expression(&self, row_alias: &str) -> String {
        let key = self.build_key_text(row_alias);
        let Some(version_column) = &self.source.version else { return key };
        let version = self.get_column(version_column).build_text_expression(row_alias);
        // The id is split at its last colon, so the colons of a timestamp version are replaced.
        format!("concat({key}, ':', replace({version}, ':', '.'))")
    }

    /// Builds the message key, which only the messages of a versioned table have.
    pub(crate) fn build_key_expression(&self, row_alias: &str) -> String {
        match self.source.version {
            Some(_) => self.build_key_text(row_alias),
            None => "NULL".to_owned(),
        }
    }

    pub(crate) fn build_body_expression(&self, row_alias: &str) -> String {
        let members = self.source.columns.iter().enumerate().map(|(index, name)| {
            let separator = if index == 0 { '{' } else { ',' };
            let json_name = serde_json::Value::from(name.as_str());
            let prefix = format_string_literal(&format!("{separator}{json_name}:"));
            let value = self.get_column(name).build_json_expression(row_alias);
            format!("\n                {prefix}, {value}")
        });
        format!("concat({}, '}}')", members.collect::<Vec<_>>().join(","))
    }

    /// Builds the outbox values `topic, id, key, payload, fault` from `recheck_id`, `recheck_key`,
    /// `recheck_body` and `recheck_problem`. They satisfy the outbox's constraints for any input.
    /// A row with an invalid id gets `unreadable:` followed by the SQL `fallback_id_suffix`.
    pub(crate) fn build_outbox_values(&self, fallback_id_suffix: &str) -> String {
        let topic = &self.topic;
        let max_bytes = limits::BODY_BYTES;
        let is_id_valid = format!(
            "length(recheck_id) BETWEEN 1 AND {} AND instr(recheck_id, x'00') = 0",
            limits::ID_BYTES
        );
        format!(
            "'{topic}',
            if({is_id_valid}, recheck_id, concat('unreadable:', {fallback_id_suffix})),
            if({is_id_valid}, recheck_key, NULL),
            if(length(recheck_body) <= {max_bytes}, recheck_body, ''),
            coalesce(recheck_problem,
                if({is_id_valid}, NULL, 'the id of the row is NULL, empty or over 255 bytes'),
                if(length(recheck_body) <= {max_bytes}, NULL,
                    concat('the body has ', coalesce(length(recheck_body), 'too many'), ' bytes, and the limit is {max_bytes}')))"
        )
    }

    /// Selects the message ids of the rows whose id or key is `id_or_key`.
    pub(crate) fn build_find_query(&self, id_or_key: &str) -> String {
        let build_predicate = |key: Option<&str>| {
            key.and_then(|key| self.build_key_predicate(key)).unwrap_or("false".to_owned())
        };
        let key_without_version = id_or_key
            .rsplit_once(':')
            .filter(|_| self.source.version.is_some())
            .map(|(key, _)| key);
        let id = self.build_id_expression("r");
        format!(
            "SELECT {id} FROM {} r WHERE ({} OR {}) AND {} IN ({}) LIMIT {}",
            self.format_name(),
            build_predicate(Some(id_or_key)),
            build_predicate(key_without_version),
            format_hex_literal(id_or_key),
            join_with_commas([&id, &self.build_key_text("r")]),
            limits::VERSIONS
        )
    }

    /// Builds an indexable predicate on the key columns, or `None` if no row can have `key`.
    fn build_key_predicate(&self, key: &str) -> Option<String> {
        let parts: Vec<_> = match self.source.key.len() {
            1 => vec![key.to_owned()],
            _ => key.split(':').map(|part| part.replace("%3A", ":").replace("%25", "%")).collect(),
        };
        if parts.len() != self.source.key.len() {
            return None;
        }
        let comparisons = self.source.key.iter().zip(&parts).map(|(name, part)| {
            let value = self.get_column(name).format_value_literal(part)?;
            Some(format!("{} = {value}", quote_identifier(name)))
        });
        Some(comparisons.collect::<Option<Vec<_>>>()?.join(" AND "))
    }
}
