//! Builds SQL text from templates and fragments.

use std::fmt::{Display, Write};

/// Replaces each `{name}` in `template` by its value in `values`. Other braces are copied.
///
/// Values are inserted without escaping and are not scanned for placeholders, because a user's
/// column name or condition may contain braces.
///
/// ```
/// let values = [("table", "orders"), ("condition", "tags = '{table}'")];
/// let sql = recheck_sql::render_template("SELECT FROM {table} WHERE {condition}", &values);
/// assert_eq!(sql, "SELECT FROM orders WHERE tags = '{table}'");
/// ```
pub fn render_template(template: &str, values: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let mut segments = template.split('{');
    let mut sql = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        if let Some((placeholder, suffix)) = segment.split_once('}')
            && let Some((_, value)) = values.iter().find(|(name, _)| name.as_ref() == placeholder)
        {
            sql.extend([value.as_ref(), suffix]);
        } else {
            sql.extend(["{", segment]);
        }
    }
    sql
}

/// Joins SQL fragments with `", "`.
pub fn join_with_commas(fragments: impl IntoIterator<Item = impl Display>) -> String {
    let mut sql = String::new();
    let mut separator = "";
    for fragment in fragments {
        _ = write!(sql, "{separator}{fragment}");
        separator = ", ";
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_placeholders_are_replaced() {
        let values = [("keep", "a"), ("keep_all", "b"), ("nested", "{keep}")];
        for (template, expected) in [
            ("", ""),
            ("keep", "keep"),
            ("{keep}{keep_all} é {keep}", "ab é a"),
            ("'{}' {unknown}", "'{}' {unknown}"),
            ("{{keep}} } {keep", "{a} } {keep"),
            ("{nested}", "{keep}"),
        ] {
            assert_eq!(render_template(template, &values), expected, "{template}");
        }
    }

    #[test]
    fn fragments_are_separated_by_commas() {
        assert_eq!(join_with_commas([0; 0]), "");
        assert_eq!(join_with_commas(["", "a", "b"]), ", a, b");
    }
}
