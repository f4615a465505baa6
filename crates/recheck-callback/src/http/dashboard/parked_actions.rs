//! Replays or discards parked messages, after a confirmation page.

use axum::{
    extract::{Path, Query, State},
    http::StatusCode,
    response::Redirect,
};
use maud::{Html, html};
use serde::Deserialize;

use super::{
    CurrentSession, PageResult,
    components::{build_url, render_count, truncate_error},
    layout::{render_csrf_field, render_page},
    session::Session,
};
use crate::{
    http::{AppState, error::HttpError},
    model::{MessageFilter, format_message_count},
    operations::Operator,
};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BulkAction {
    Replay,
    Discard,
}

impl BulkAction {
    fn get_path(self) -> &'static str {
        match self {
            Self::Replay => "/parked/replay",
            Self::Discard => "/parked/discard",
        }
    }

    fn get_label(self) -> &'static str {
        match self {
            Self::Replay => "Replay",
            Self::Discard => "Discard",
        }
    }

    fn describe_effect(self) -> &'static str {
        match self {
            Self::Replay => {
                "Each message is redelivered to its consumer, with its attempt count reset."
            }
            Self::Discard => {
                "The messages are closed without being processed. This cannot be undone."
            }
        }
    }
}

/// Renders links to the confirmation pages for `filter`, or nothing in a read-only session.
pub(super) fn render_bulk_buttons(
    session: &Session,
    filter: &MessageFilter,
    label_suffix: &str,
) -> Html {
    html! {
        @if session.is_operator() {
            .buttons {
                @for action in [BulkAction::Replay, BulkAction::Discard] {
                    @let url = build_url(action.get_path(), filter);
                    a.button.primary[action == BulkAction::Replay] href=(url) {
                        (action.get_label()) (label_suffix)
                    }
                }
            }
        }
    }
}

/// Shows how many messages `action` would affect. The form sets `until` to the time of that count,
/// which excludes messages that are parked afterwards.
pub(super) async fn show_confirmation(
    _: Operator,
    session: CurrentSession,
    State(operations): AppState,
    Path(action): Path<BulkAction>,
    Query(filter): Query<MessageFilter>,
) -> PageResult {
    let causes_only = MessageFilter { limit: Some(0), ..filter.clone() };
    let listing = operations.list_parked_messages(&causes_only).await?;
    if listing.total == 0 {
        let message = format!("no parked message matches the filter ({filter})");
        return Err(HttpError::new(StatusCode::NOT_FOUND, message));
    }
    let bounded_filter =
        MessageFilter { until: filter.until.or(Some(listing.as_of)), ..filter.clone() };
    let summary = format!("{} {}", action.get_label(), format_message_count(listing.total));
    let button_class = if action == BulkAction::Replay { "primary" } else { "danger" };
    let content = html! {
        form.card.confirmation method="post"
            action=(build_url(action.get_path(), &bounded_filter)) {
            h1 { (summary) "?" }
            p { (action.describe_effect()) }
            ul {
                @for group in &listing.causes {
                    li {
                        strong { (render_count(group.count)) } " of " (group.pair) ": "
                        span.text { (truncate_error(&group.example)) }
                    }
                }
            }
            (render_csrf_field(&session))
            .buttons {
                button.(button_class) { (summary) }
                a.button href=(build_url("/parked", &filter)) { "Cancel" }
            }
        }
    };
    Ok(render_page(&session, action.get_label(), content))
}

/// Applies `action` page by page until no message matches, and redirects to the action log.
pub(super) async fn submit_bulk_action(
    operator: Operator,
    State(operations): AppState,
    Path(action): Path<BulkAction>,
    Query(filter): Query<MessageFilter>,
) -> Result<Redirect, HttpError> {
    if filter.until.is_none() {
        return Err(HttpError::new(
            StatusCode::BAD_REQUEST,
            "`until` is required; without it, a message that is parked again would match again",
        ));
    }
    loop {
        let changed_count = match action {
            BulkAction::Replay => operations.replay_parked_messages(&operator, &filter).await?,
            BulkAction::Discard => operations.discard_parked_messages(&operator, &filter).await?,
        };
        if changed_count == 0 {
            return Ok(Redirect::to("/actions"));
        }
    }
}
