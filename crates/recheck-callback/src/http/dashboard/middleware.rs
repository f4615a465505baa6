//! Authentication, CSRF protection and security headers for dashboard requests.

use std::sync::Arc;

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{
    layout::{render_error_page, render_sign_in_page},
    session::{Session, SessionAuthenticator},
};
use crate::http::{access::Caller, error::HttpError};

const MAX_FORM_BYTES: usize = 16 * 1024;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Deserialize)]
struct CsrfForm {
    csrf: String,
}

/// Responds with the sign-in page unless the request has a valid session. Otherwise it runs the
/// handler, and converts any response that is neither HTML nor a redirect to an error page.
pub(super) async fn require_session(
    State(authenticator): State<Arc<SessionAuthenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let Some(session) = authenticator.verify_session(request.headers()) else {
        let requested_path =
            request.uri().path_and_query().filter(|_| request.method() == Method::GET);
        return render_sign_in_page(requested_path.map_or("/", |path| path.as_str()), None);
    };
    let (mut parts, body) = request.into_parts();
    if !parts.method.is_safe() && !has_valid_csrf_token(&parts.headers, body, &session).await {
        let message =
            "the form failed the CSRF check of this session; reload its page and try again";
        return render_error_page(&session, &HttpError::new(StatusCode::FORBIDDEN, message));
    }
    let caller_name = format!("{} (dashboard)", session.user_name);
    parts.extensions.insert(Caller::new(session.role, caller_name.trim()));
    parts.extensions.insert(session.clone());
    parts.extensions.insert(authenticator);
    // Handlers take their parameters from the URL. A form's body holds only the CSRF token.
    let response = next.run(Request::from_parts(parts, Body::empty())).await;
    if is_html(&response) || response.status().is_redirection() {
        return response;
    }
    render_error_page(&session, &HttpError::from_response(response).await)
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Returns whether `Sec-Fetch-Site` names another origin, which includes another port of this host.
pub(super) fn is_cross_origin(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

/// Returns whether the request is same-origin and its form has the CSRF token of `session`.
async fn has_valid_csrf_token(headers: &HeaderMap, body: Body, session: &Session) -> bool {
    let Ok(body) = to_bytes(body, MAX_FORM_BYTES).await else { return false };
    let Ok(CsrfForm { csrf }) = serde_urlencoded::from_bytes(&body) else { return false };
    !is_cross_origin(headers) && csrf.as_bytes().ct_eq(session.csrf_token.as_bytes()).into()
}

fn is_html(response: &Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/html"))
}
