//! The pages of one message: its timeline at each consumer, and its body.

use axum::{
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Html, html};
use recheck_core::{MessageId, Pair, Topic, settings::Settings};
use serde::Deserialize;

use super::{
    CurrentSession, PageResult, components::*, layout::render_page,
    parked_actions::render_bulk_buttons, session::Session,
};
use crate::{
    http::{AppState, error::HttpError},
    model::{
        ConsumerStatus, DeliveryState, MessageFilter, MessageQuery, MessageSearchResult,
        MessageStatus, format_count,
    },
    operations::Operator,
};

/// Browsers render larger bodies slowly. The admin API returns the complete body.
const MAX_DISPLAYED_BODY_BYTES: usize = 256 * 1024;
const MAX_CONCURRENT_TOPIC_SEARCHES: usize = 32;

#[derive(Deserialize)]
pub(super) struct SearchQuery {
    id: String,
    /// If absent, every topic is searched.
    topic: Option<Topic>,
}

pub(super) async fn search_messages(
    session: CurrentSession,
    State(operations): AppState,
    Query(query): Query<SearchQuery>,
) -> Result<Response, HttpError> {
    // Typed or pasted input may have surrounding whitespace. A link has a topic and an exact id.
    let id = if query.topic.is_some() { &query.id } else { query.id.trim() };
    let id = id
        .parse::<MessageId>()
        .map_err(|error| HttpError::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    let settings = operations.get_settings();
    let topics = match query.topic {
        Some(topic) => vec![topic],
        None => settings.topics.keys().cloned().collect(),
    };
    let results: Vec<_> = stream::iter(topics)
        .map(|topic| operations.find_message(MessageQuery { topic, id: id.clone() }))
        .buffered(MAX_CONCURRENT_TOPIC_SEARCHES)
        .try_collect()
        .await?;
    if !results.iter().any(MessageSearchResult::exists)
        && let Some(query) = parse_topic_and_id(id.as_str(), settings)
    {
        return Ok(Redirect::to(&build_url("/search", &query)).into_response());
    }
    let content = render_search_results(&session, &id, &results);
    Ok(render_page(&session, id.as_str(), content).into_response())
}

pub(super) async fn show_message_body(
    operator: Operator,
    session: CurrentSession,
    State(operations): AppState,
    Query(query): Query<MessageQuery>,
) -> PageResult {
    let body = operations.fetch_message_body(&operator, &query).await?;
    let text = body.text.as_deref().or(body.base64.as_deref()).unwrap_or_default();
    let displayed_text = &text[..text.floor_char_boundary(MAX_DISPLAYED_BODY_BYTES)];
    let content = html! {
        header.title {
            h1 {
                span.muted { "Body of " (query.topic) " " }
                (render_message_link(&query.topic, &query.id))
            }
        }
        section.card.cause {
            header {
                h2 { (format_count(body.bytes)) " bytes" }
                span.muted {
                    "fetched from the source for this request"
                    @if body.base64.is_some() { "; not UTF-8, so encoded as Base64" }
                    @if displayed_text.len() < text.len() { "; truncated" }
                }
            }
            @if !body.headers.is_empty() {
                dl { @for (name, value) in &body.headers { dt.text { (name) } dd.text { (value) } } }
            }
            // HTML parsers drop the first newline in a `pre`, which must not be the body's own.
            pre.text.full-height tabindex="0" { "\n" (displayed_text) }
        }
    };
    Ok(render_page(&session, query.id.as_str(), content))
}

/// Parses `input` as a configured topic and an id, as in `recheck show orders 4711`.
fn parse_topic_and_id(input: &str, settings: &Settings) -> Option<MessageQuery> {
    let (topic_name, id) = input.split_once(' ')?;
    let (topic, _) = settings.topics.get_key_value(topic_name)?;
    Some(MessageQuery { topic: topic.clone(), id: id.trim().parse().ok()? })
}

fn render_search_results(
    session: &Session,
    id: &MessageId,
    results: &[MessageSearchResult],
) -> Html {
    html! {
        div data-live {
            header.title { h1 { span.muted { "Message " } span.id { (id) } } }
            @for result in results {
                @if let Some(error) = &result.source_error {
                    p.notice.warning {
                        span.text {
                            "The status for topic " (result.topic)
                            " is from the ledger only: " (error)
                        }
                    }
                }
            }
            @for result in results.iter().filter(|result| result.exists()) {
                @for message in result.list_messages() {
                    (render_message_card(session, &result.topic, message))
                }
            }
            @if !results.iter().any(MessageSearchResult::exists) { (render_not_found(results)) }
        }
    }
}

fn render_not_found(results: &[MessageSearchResult]) -> Html {
    let is_conclusive = results.iter().all(|result| result.source_error.is_none());
    let detail = html! {
        @for result in results {
            @if let Some(status) = result.message.consumers.values().next() {
                strong { (result.topic) ": " } (status.summary) br;
            }
        }
    };
    render_empty_state(if is_conclusive { "Never committed" } else { "Not found" }, detail)
}

fn render_message_card(session: &Session, topic: &Topic, message: &MessageStatus) -> Html {
    let query = MessageQuery { topic: topic.clone(), id: message.id.clone() };
    html! {
        section.card {
            header {
                h2 { span.muted { (topic) " " } (render_message_link(topic, &message.id)) }
                @if let Some(committed_at) = message.committed_at {
                    span.muted { "committed " (render_relative_time(committed_at)) }
                    @if session.is_operator() {
                        a.button.align-end href=(build_url("/body", &query)) { "Show the body" }
                    }
                }
            }
            .consumer-statuses {
                @for (consumer, status) in &message.consumers {
                    @let pair = Pair { topic: topic.clone(), consumer: consumer.clone() };
                    (render_consumer_status(session, &pair, &message.id, status))
                }
            }
        }
    }
}

fn render_consumer_status(
    session: &Session,
    pair: &Pair,
    id: &MessageId,
    status: &ConsumerStatus,
) -> Html {
    html! {
        article.consumer-status {
            header {
                h3 { a href={ "/pairs/" (pair) } { (pair.consumer) } }
                (render_badge(&status.state.to_label(), status.state.get_severity()))
            }
            p.muted { (status.summary) }
            ol.timeline {
                @for event in &status.timeline {
                    li.(get_css_class(event.step.get_severity())) {
                        strong { (event.step) }
                        time.muted datetime=(event.at.to_rfc3339()) {
                            (event.at.format("%F %T%.3f UTC"))
                        }
                        @if !event.detail.is_empty() { span.text { (event.detail) } }
                    }
                }
            }
            @if status.state == DeliveryState::Parked {
                @if let Some(error) = &status.error { pre.text tabindex="0" { (error) } }
                @let filter = MessageFilter { id: Some(id.clone()), ..MessageFilter::for_pair(pair) };
                (render_bulk_buttons(session, &filter, ""))
            }
        }
    }
}
