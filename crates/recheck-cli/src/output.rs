//! Prints reports as JSON or as terminal text.

use std::io::{self, Write};

use chrono::{DateTime, SecondsFormat, Utc};
use comfy_table::{Row, Table, presets};
use recheck::standalone::model::Severity;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct OutputFormat {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl OutputFormat {
    /// Prints `report` as JSON if `--json` was given, and otherwise as `render_text` renders it.
    pub(crate) fn print_report<T: Serialize>(
        self,
        report: &T,
        render_text: impl FnOnce(&T) -> String,
    ) -> io::Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(report)? } else { render_text(report) };
        print_line(&text)
    }
}

/// Prints `text` with exactly one trailing newline. Unlike `println!`, it returns an error instead
/// of panicking if stdout is a closed pipe.
pub(crate) fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text.trim_end())
}

/// Renders a borderless table with a bold header row.
pub(crate) fn render_table<R: Into<Row>>(
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let text = table.trim_fmt();
    let (header, rows) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{rows}\n", console::style(header).bold())
}

/// Truncates untrusted `text` to `max_chars`, and escapes control characters and bidirectional
/// overrides, so that the result is one line with no terminal escape sequences.
pub(crate) fn escape_for_terminal(text: &str, max_chars: usize) -> String {
    let mut characters = text.chars();
    let mut escaped = String::new();
    for character in characters.by_ref().take(max_chars) {
        let is_bidi_control =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_bidi_control {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    if characters.next().is_some() {
        escaped.push('…');
    }
    escaped
}

/// Returns `text` in the colour of `severity` if stdout is a terminal, and unchanged otherwise.
pub(crate) fn colorize_text(text: &str, severity: Severity) -> String {
    let text = console::style(text);
    let styled = match severity {
        Severity::Success => text.green(),
        Severity::Info => text,
        Severity::Warning => text.yellow(),
        Severity::Error => text.red().bold(),
    };
    styled.to_string()
}

/// Formats `time` as RFC 3339 in UTC, with whole seconds.
pub(crate) fn format_timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_bidi_overrides_are_escaped() {
        assert_eq!(escape_for_terminal("a\n\x1b[31m\u{202e}é", 80), r"a\n\u{1b}[31m\u{202e}é");
    }

    #[test]
    fn only_truncated_text_ends_with_an_ellipsis() {
        assert_eq!(escape_for_terminal("äöü", 3), "äöü");
        assert_eq!(escape_for_terminal("äöü", 2), "äö…");
    }
}
