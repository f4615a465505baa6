//! The dashboard: server-rendered HTML pages.
//!
//! maud escapes every value, and the content security policy forbids inline scripts and styles.
//! The only script refreshes pages periodically; every feature works without it.

mod actions;
mod audit;
mod chart;
mod components;
mod layout;
mod message;
mod middleware;
mod overview;
mod pair;
mod parked;
mod parked_actions;
mod session;
mod sign_in;

use std::sync::Arc;

use axum::{
    Extension, Router,
    http::{StatusCode, header},
    middleware::{from_fn_with_state, map_response},
    response::Html as HtmlResponse,
    routing::{MethodRouter, get, post},
};
use recheck_core::settings::Settings;

use self::session::{Session, SessionAuthenticator};
use super::{access::AccessControl, error::HttpError};
use crate::operations::Operations;

/// Extracts the session that [`middleware::require_session`] inserted.
type CurrentSession = Extension<Session>;
type PageResult = Result<HtmlResponse<String>, HttpError>;

const STYLE_SHEET: &str = include_str!("../../../assets/style.css");
const LIVE_SCRIPT: &str = include_str!("../../../assets/live.js");
const ICON: &str = include_str!("../../../assets/icon.svg");

pub(super) fn build_router(
    operations: Arc<Operations>,
    settings: &Settings,
    access: AccessControl,
) -> Router {
    let authenticator = Arc::new(SessionAuthenticator::new(settings, access));
    let protected_routes = Router::new()
        .route("/", get(overview::show_overview))
        .route("/pairs/{topic}/{consumer}", get(pair::show_pair))
        .route("/pairs/{topic}/{consumer}/{verb}", post(pair::submit_pair_action))
        .route("/search", get(message::search_messages))
        .route("/body", get(message::show_message_body))
        .route("/parked", get(parked::show_parked_messages))
        .route(
            "/parked/{verb}",
            get(parked_actions::show_confirmation).post(parked_actions::submit_bulk_action),
        )
        .route("/audit", get(audit::show_audit))
        .route("/actions", get(actions::show_action_log))
        .route("/sign-out", post(sign_in::end_session))
        .fallback(async || {
            HttpError::new(StatusCode::NOT_FOUND, "the requested page does not exist")
        })
        .layer(from_fn_with_state(authenticator.clone(), middleware::require_session))
        .with_state(operations);
    Router::new()
        .route("/sign-in", get(sign_in::redirect_to_overview).post(sign_in::create_session))
        .with_state(authenticator)
        .route("/assets/style.css", serve_asset("text/css; charset=utf-8", STYLE_SHEET))
        .route("/assets/live.js", serve_asset("text/javascript; charset=utf-8", LIVE_SCRIPT))
        .route("/assets/icon.svg", serve_asset("image/svg+xml", ICON))
        .merge(protected_routes)
        .layer(map_response(middleware::add_security_headers))
}

fn serve_asset(content_type: &'static str, content: &'static str) -> MethodRouter {
    get(([(header::CONTENT_TYPE, content_type)], content))
}
