//! The audit page. The response is streamed, so that a long audit shows its progress.

use std::{convert::Infallible, iter, sync::Arc};

use axum::{
    body::Body,
    extract::{Query, State},
    http::StatusCode,
    response::{Html as HtmlResponse, IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use maud::{Html, html};
use recheck_core::{ConsumerName, Topic, format_error_chain, settings::Settings};
use serde::Deserialize;

use super::{CurrentSession, components::*, layout::render_page};
use crate::{
    http::{AppState, error::HttpError},
    model::{
        AuditException, AuditQuery, AuditReport, DeliveryState, Severity, format_message_count,
        parse_time,
    },
    operations::Operations,
};

const MAX_DISPLAYED_EXCEPTIONS: usize = 100;
const DEFAULT_SINCE: &str = "24h";

const EXCEPTION_COLUMNS: [Column<'_>; 4] = [
    Column::Text("Id"),
    Column::Text("Consumer"),
    Column::Text("State"),
    Column::Text("Committed"),
];

#[derive(Deserialize)]
pub(super) struct AuditForm {
    /// If absent, the page shows only the form.
    topic: Option<Topic>,
    consumer: Option<ConsumerName>,
    since: Option<String>,
}

/// An audit in progress.
struct AuditRun {
    operations: Arc<Operations>,
    next_query: AuditQuery,
    report: AuditReport,
}

pub(super) async fn show_audit(
    session: CurrentSession,
    State(operations): AppState,
    Query(form): Query<AuditForm>,
) -> Result<Response, HttpError> {
    let since_text = form.since.as_deref().unwrap_or(DEFAULT_SINCE).trim();
    let content = render_audit_form(operations.get_settings(), form.topic.as_ref(), since_text);
    let HtmlResponse(page) = render_page(&session, "Audit", content);
    let (Some(topic), Some((page_start, page_end))) = (form.topic, page.rsplit_once("</main>"))
    else {
        return Ok(HtmlResponse(page).into_response());
    };
    let since = (!since_text.is_empty())
        .then(|| parse_time(since_text))
        .transpose()
        .map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, format!("since: {error}")))?;
    let query = AuditQuery { topic, consumer: form.consumer, since, until: None, cursor: None };
    let chunks = stream::iter([page_start.to_owned()])
        .chain(stream_audit(operations, query).map(Html::into_string))
        .chain(stream::iter([format!("</main>{page_end}")]));
    Ok(HtmlResponse(Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response())
}

/// Yields a progress notice for each page except the last, then the report or an error. The style
/// sheet hides a progress notice once another element follows it.
fn stream_audit(operations: Arc<Operations>, query: AuditQuery) -> impl Stream<Item = Html> {
    let run = AuditRun { operations, next_query: query, report: AuditReport::default() };
    stream::unfold(Some(run), async |run| {
        let mut run = run?;
        match run.operations.audit_topic(&run.next_query).await {
            Ok(page) => run.report.merge_page(page, MAX_DISPLAYED_EXCEPTIONS),
            Err(error) => {
                let message = format_error_chain(&error);
                return Some((
                    html! { p.notice.error.text { "The audit failed: " (message) } },
                    None,
                ));
            }
        }
        run.next_query.since = run.report.since;
        run.next_query.cursor = run.report.next.take();
        if run.next_query.cursor.is_none() {
            return Some((render_report(&run.next_query.topic, &run.report), None));
        }
        let audited = format_message_count(run.report.messages);
        Some((html! { p.notice.info.progress { (audited) " audited…" } }, Some(run)))
    })
}

fn render_audit_form(settings: &Settings, selected_topic: Option<&Topic>, since: &str) -> Html {
    html! {
        header.title {
            h1 { "Audit" }
            span.muted { "Compare a source's committed messages with the ledger." }
        }
        form.card.fields action="/audit" {
            label {
                "Topic"
                select name="topic" required {
                    @for topic in settings.topics.keys() {
                        option selected[selected_topic == Some(topic)] { (topic) }
                    }
                }
            }
            label { "Since (24h, a time, or empty for all)" input name="since" value=(since); }
            button.primary { "Audit" }
        }
    }
}

fn render_report(topic: &Topic, report: &AuditReport) -> Html {
    let summary = report.summarize_result();
    html! {
        p #audit-result .notice.(get_css_class(summary.severity)) role="status" {
            strong { (summary.text) }
        }
        @for finding in &report.findings { p.notice.error.text { (finding) } }
        section.card { (render_totals_table(topic, report)) }
        @if !report.exceptions.is_empty() { (render_exceptions_card(topic, &report.exceptions)) }
    }
}

fn render_totals_table(topic: &Topic, report: &AuditReport) -> Html {
    let state_labels = AuditReport::STATES.map(DeliveryState::to_label);
    let state_columns = state_labels.iter().map(|label| Column::Numeric(label));
    let columns: Vec<_> = iter::once(Column::Text("Consumer")).chain(state_columns).collect();
    let rows = html! {
        @for (consumer, counts) in &report.consumers {
            tr {
                th scope="row" { a href={ "/pairs/" (topic) "/" (consumer) } { (consumer) } }
                @for state in AuditReport::STATES {
                    @let count = counts.get(&state).copied().unwrap_or(0);
                    @let is_error = count > 0 && state.get_severity() == Severity::Error;
                    td.numeric.error-count[is_error] { (render_count(count)) }
                }
            }
        }
    };
    render_table("Totals", &columns, rows)
}

fn render_exceptions_card(topic: &Topic, exceptions: &[AuditException]) -> Html {
    let rows = html! {
        @for exception in exceptions {
            tr {
                th scope="row" { (render_message_link(topic, &exception.id)) }
                td { (exception.consumer) }
                td { (render_badge(&exception.state.to_label(), exception.state.get_severity())) }
                td { @if let Some(time) = exception.committed_at { (render_relative_time(time)) } }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { "Not processed yet" }
                span.muted { "up to " (MAX_DISPLAYED_EXCEPTIONS) ", most severe first" }
            }
            (render_table("Not processed yet", &EXCEPTION_COLUMNS, rows))
        }
    }
}
