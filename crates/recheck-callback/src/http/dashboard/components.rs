//! HTML components that several pages use.

use chrono::{DateTime, Utc};
use maud::{Html, html};
use recheck_core::{MessageId, Pair, Topic};
use serde::Serialize;

use crate::model::{Alert, AlertKind, MessageQuery, Severity, format_count, format_duration};

/// The number of characters of an error that a table cell or list item shows.
const ERROR_PREVIEW_CHARS: usize = 200;

/// A table column's heading and alignment.
#[derive(Clone, Copy)]
pub(super) enum Column<'a> {
    Text(&'a str),
    /// A right-aligned column.
    Numeric(&'a str),
}

pub(super) fn get_css_class(severity: Severity) -> &'static str {
    match severity {
        Severity::Success => "success",
        Severity::Info => "info",
        Severity::Warning => "warning",
        Severity::Error => "error",
    }
}

pub(super) fn build_url(path: &str, query: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

pub(super) fn truncate_error(error: &str) -> String {
    error.chars().take(ERROR_PREVIEW_CHARS).collect()
}

pub(super) fn render_badge(label: &str, severity: Severity) -> Html {
    html! { span.badge.(get_css_class(severity)) { (label) } }
}

/// Renders `count` with thousands separators, in a muted colour if it is zero.
pub(super) fn render_count(count: u64) -> Html {
    html! { span.zero[count == 0] { (format_count(count)) } }
}

/// Renders a queue statistic, or `?` if the broker was unavailable.
pub(super) fn render_queue_count(count: Option<u32>) -> Html {
    count.map_or(html! { span.zero { "?" } }, |count| render_count(count.into()))
}

/// Renders the time elapsed since `time`, with the absolute time as a tooltip.
pub(super) fn render_relative_time(time: DateTime<Utc>) -> Html {
    let elapsed_seconds = (Utc::now() - time).as_seconds_f64();
    html! {
        time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) {
            @if elapsed_seconds < 1.0 {
                "just now"
            } @else {
                (format_duration(elapsed_seconds)) " ago"
            }
        }
    }
}

pub(super) fn render_empty_state(title: &str, detail: Html) -> Html {
    html! { section.card.empty { h2 { (title) } p { (detail) } } }
}

/// Renders a table in a region that scrolls horizontally on a narrow viewport.
pub(super) fn render_table(aria_label: &str, columns: &[Column<'_>], rows: Html) -> Html {
    html! {
        .scroll role="region" aria-label=(aria_label) tabindex="0" {
            table {
                thead { tr { @for column in columns { (render_column_heading(*column)) } } }
                tbody { (rows) }
            }
        }
    }
}

fn render_column_heading(column: Column<'_>) -> Html {
    let (Column::Text(heading) | Column::Numeric(heading)) = column;
    html! { th.numeric[matches!(column, Column::Numeric(_))] scope="col" { (heading) } }
}

pub(super) fn render_alert(alert: &Alert) -> Html {
    html! {
        .notice.error {
            div {
                strong.text { (alert.summary) } " "
                @if matches!(alert.kind, AlertKind::Parked | AlertKind::DeadLetters) {
                    a href="/parked" { "Show details" }
                } @else {
                    (render_inline_code(&alert.remedy))
                }
            }
            span.muted { (render_relative_time(alert.since)) }
        }
    }
}

/// Renders `text` with each backtick-delimited span as a `code` element.
fn render_inline_code(text: &str) -> Html {
    html! {
        @for (index, segment) in text.split('`').enumerate() {
            @if index % 2 == 0 { (segment) } @else { code { (segment) } }
        }
    }
}

pub(super) fn render_pair_link(pair: &Pair) -> Html {
    html! { a href={ "/pairs/" (pair) } { (pair.topic) " → " (pair.consumer) } }
}

pub(super) fn render_message_link(topic: &Topic, id: &MessageId) -> Html {
    let query = MessageQuery { topic: topic.clone(), id: id.clone() };
    html! { a.id href=(build_url("/search", &query)) { (id) } }
}
