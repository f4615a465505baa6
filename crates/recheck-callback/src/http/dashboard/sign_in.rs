//! The sign-in and sign-out handlers.

use std::sync::Arc;

use axum::{
    Extension, Form,
    extract::State,
    http::{HeaderMap, header::SET_COOKIE},
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;

use super::{
    layout::render_sign_in_page, middleware::is_cross_origin, session::SessionAuthenticator,
};

#[derive(Deserialize)]
pub(super) struct SignInForm {
    token: String,
    /// The user's name, for the action log.
    #[serde(default)]
    name: String,
    /// The path to redirect to after signing in.
    #[serde(default)]
    next: String,
}

pub(super) async fn create_session(
    State(authenticator): State<Arc<SessionAuthenticator>>,
    headers: HeaderMap,
    Form(form): Form<SignInForm>,
) -> Response {
    let next_path = if is_local_path(&form.next) { &form.next } else { "/" };
    if is_cross_origin(&headers) {
        return render_sign_in_page(
            next_path,
            Some("Cross-origin sign-in was rejected. Use this form."),
        );
    }
    match authenticator.issue_cookie(form.token.trim().as_bytes(), form.name.trim()) {
        Some(cookie) => ([(SET_COOKIE, cookie)], Redirect::to(next_path)).into_response(),
        None => render_sign_in_page(next_path, Some("That is not one of this service's tokens.")),
    }
}

pub(super) async fn end_session(
    Extension(authenticator): Extension<Arc<SessionAuthenticator>>,
) -> Response {
    ([(SET_COOKIE, authenticator.build_removal_cookie())], Redirect::to("/")).into_response()
}

pub(super) async fn redirect_to_overview() -> Redirect {
    Redirect::to("/")
}

/// Returns whether a redirect to `path` stays on this origin. Browsers read `//host` and `/\host`
/// as another host, and ignore tabs and newlines in a URL.
fn is_local_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.chars().all(|character| character != '\\' && character.is_ascii_graphic())
}
