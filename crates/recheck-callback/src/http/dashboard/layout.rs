//! The page layout, and the sign-in and error pages.

use axum::{
    http::StatusCode,
    response::{Html as HtmlResponse, IntoResponse, Response},
};
use maud::{DOCTYPE, Html, html};

use super::{
    components::render_empty_state,
    session::{MAX_USER_NAME_CHARS, Session},
};
use crate::http::error::HttpError;

/// The path and label of each navigation link.
const NAVIGATION_LINKS: [(&str, &str); 4] =
    [("/", "Overview"), ("/parked", "Parked"), ("/audit", "Audit"), ("/actions", "Actions")];

/// Renders `content` below the navigation bar. `live.js` periodically reloads the element of
/// `content` that has the attribute `data-live`.
pub(super) fn render_page(session: &Session, title: &str, content: Html) -> HtmlResponse<String> {
    let body = html! {
        a.skip-link href="#content" { "Skip to the content" }
        header.navbar {
            a.brand href="/" { (render_logo()) }
            nav aria-label="Sections" {
                @for (path, label) in NAVIGATION_LINKS {
                    a href=(path) aria-current=[(label == title).then_some("page")] { (label) }
                }
            }
            form.search action="/search" role="search" {
                input #search type="search" name="id" required aria-label="Message id or key"
                    placeholder="Find a message by id or key" aria-keyshortcuts="/";
                kbd aria-hidden="true" { "/" }
            }
            form.account method="post" action="/sign-out" {
                (render_csrf_field(session))
                @if !session.is_operator() { span.badge.info { "read-only" } }
                button.borderless { "Sign out" }
            }
        }
        p #stale .notice.warning role="status" hidden {
            "The refresh request failed, so this page is out of date. Retrying."
        }
        main #content { (content) }
    };
    render_document(title, &body)
}

/// Renders the hidden field that every POST form must include.
pub(super) fn render_csrf_field(session: &Session) -> Html {
    html! { input type="hidden" name="csrf" value=(session.csrf_token); }
}

pub(super) fn render_error_page(session: &Session, error: &HttpError) -> Response {
    let title = match error.status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Forbidden",
        StatusCode::SERVICE_UNAVAILABLE => "Service unavailable",
        _ => "Request failed",
    };
    let detail = html! { span.text { (error.message) } br; a href="/" { "Back to the overview" } };
    (error.status, render_page(session, title, render_empty_state(title, detail))).into_response()
}

/// Renders the sign-in form with status 401. A successful sign-in redirects to `next_path`.
pub(super) fn render_sign_in_page(next_path: &str, error_message: Option<&str>) -> Response {
    let body = html! {
        main.sign-in {
            form.card method="post" action="/sign-in" {
                h1.brand { (render_logo()) }
                p.muted {
                    "Sign in with " code { "callback.token" }
                    ", or with " code { "callback.read_token" } " for read-only access."
                }
                @if let Some(message) = error_message { p.notice.error role="alert" { (message) } }
                input type="hidden" name="next" value=(next_path);
                label {
                    "Token"
                    input type="password" name="token" required autofocus
                        autocomplete="current-password";
                }
                label {
                    "Your name, for the action log"
                    input name="name" maxlength=(MAX_USER_NAME_CHARS) autocomplete="username";
                }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, render_document("Sign in", &body)).into_response()
}

fn render_document(title: &str, body: &Html) -> HtmlResponse<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Recheck" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/live.js" {}
            }
            body { (body) }
        }
    };
    HtmlResponse(document.into_string())
}

fn render_logo() -> Html {
    html! { img src="/assets/icon.svg" alt="" width="26" height="26"; "Recheck" }
}
