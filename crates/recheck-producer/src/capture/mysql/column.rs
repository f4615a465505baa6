//! SQL expressions that render a column of each type as text and as JSON.
//!
//! `JSON_OBJECT` is not used because it truncates times, floats and binary values, and does so
//! differently on MySQL and MariaDB.

use recheck_sql::mysql::format_hex_literal;

const ISO_DATE_FORMAT: &str = "%Y-%m-%dT%H:%i:%s.%f";
const GEOMETRY_TYPE_SUBSTRINGS: [&str; 4] = ["geom", "point", "linestring", "polygon"];

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(super) name: String,
    column_type: ColumnType,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ColumnType {
    ExactNumber,
    Float,
    Binary,
    Json,
    DateTime,
    Timestamp,
    Geometry,
    /// `ENUM` or `SET`.
    Enum,
    /// The numeric value of an `ENUM` or `SET`, by which it sorts.
    EnumOrdinal,
    Text,
}

impl ColumnType {
    fn from_data_type(data_type: &str) -> Self {
        match data_type {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "bit"
            | "year" => Self::ExactNumber,
            "float" | "double" => Self::Float,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => {
                Self::Binary
            }
            "json" => Self::Json,
            "datetime" => Self::DateTime,
            "timestamp" => Self::Timestamp,
            "enum" | "set" => Self::Enum,
            _ if GEOMETRY_TYPE_SUBSTRINGS.iter().any(|name| data_type.contains(name)) => {
                Self::Geometry
            }
            _ => Self::Text,
        }
    }
}

pub(super) fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Formats a string literal that has the same value under every `sql_mode`.
pub(super) fn format_string_literal(text: &str) -> String {
    let needs_no_escape = |byte| (b' '..=b'~').contains(&byte) && !b"'\\".contains(&byte);
    if text.bytes().all(needs_no_escape) {
        format!("'{text}'")
    } else {
        format!("_utf8mb4 {}", format_hex_literal(text))
    }
}

impl Column {
    /// `data_type` is the column of that name in `information_schema.columns`.
    pub(crate) fn new(name: String, data_type: &str) -> Self {
        Self { name, column_type: ColumnType::from_data_type(data_type) }
    }

    pub(crate) fn format_reference(&self, row_alias: &str) -> String {
        format!("{row_alias}.{}", quote_identifier(&self.name))
    }

    pub(crate) fn build_text_expression(&self, row_alias: &str) -> String {
        let value = self.format_reference(row_alias);
        let text = match self.column_type {
            // The column may have been altered to text since the trigger was created. Adding zero
            // would then round its value, hence the `charset` test.
            ColumnType::ExactNumber | ColumnType::Float => {
                let zero = if self.column_type == ColumnType::Float { "0e0" } else { "0" };
                return format!(
                    "if(charset({value}) = 'binary', convert({value} + {zero} USING utf8mb4), \
                     convert({value} USING utf8mb4))"
                );
            }
            ColumnType::EnumOrdinal => format!("{value} + 0"),
            ColumnType::Binary => format!("lower(hex({value}))"),
            ColumnType::DateTime => format!("date_format({value}, '{ISO_DATE_FORMAT}')"),
            ColumnType::Timestamp => format!(
                "date_format(timestampadd(MICROSECOND, unix_timestamp({value}) * 1000000, \
                 '1970-01-01 00:00:00'), '{ISO_DATE_FORMAT}Z')"
            ),
            ColumnType::Geometry => format!("st_astext({value})"),
            ColumnType::Json | ColumnType::Enum | ColumnType::Text => value,
        };
        format!("convert({text} USING utf8mb4)")
    }

    pub(super) fn build_json_expression(&self, row_alias: &str) -> String {
        let value = self.format_reference(row_alias);
        let text = self.build_text_expression(row_alias);
        let json = match self.column_type {
            ColumnType::ExactNumber | ColumnType::Float => format!(
                "if(charset({value}) = 'binary', CAST({text} AS BINARY), \
                 CAST(json_quote({text}) AS BINARY))"
            ),
            ColumnType::Json => text,
            // The `\x` prefix matches PostgreSQL's hex format of `bytea`.
            ColumnType::Binary => format!("json_quote(concat(_utf8mb4 x'5c78', {text}))"),
            _ => format!("json_quote({text})"),
        };
        format!("CAST(if({value} IS NULL, 'null', {json}) AS BINARY)")
    }

    /// Inverts [`Self::build_text_expression`]. Returns `None` if no value of this column's type
    /// renders as `text`.
    pub(crate) fn format_value_literal(&self, text: &str) -> Option<String> {
        let has_only_digits_and = |allowed: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || allowed.contains(c))
        };
        match self.column_type {
            ColumnType::ExactNumber | ColumnType::Float | ColumnType::EnumOrdinal => {
                let is_number =
                    has_only_digits_and("-.e") && text.parse::<f64>().is_ok_and(f64::is_finite);
                is_number.then(|| text.to_owned())
            }
            ColumnType::Binary => {
                let is_hex = has_only_digits_and("abcdef") && text.len().is_multiple_of(2);
                is_hex.then(|| format!("x'{text}'"))
            }
            ColumnType::DateTime | ColumnType::Timestamp => has_only_digits_and("-:.TZ")
                .then(|| format_string_literal(text.trim_end_matches('Z'))),
            _ => Some(format_string_literal(text)),
        }
    }

    /// Returns a column whose comparisons agree with `ORDER BY` on this one. An `ENUM` compares as
    /// text but sorts by its ordinal.
    pub(crate) fn into_sort_column(mut self) -> Self {
        if self.column_type == ColumnType::Enum {
            self.column_type = ColumnType::EnumOrdinal;
        }
        self
    }
}
