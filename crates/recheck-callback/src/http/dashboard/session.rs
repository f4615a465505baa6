//! Dashboard sessions, which are stored entirely in signed cookies.
//!
//! The signing key is derived from the token that the user signed in with. Every replica therefore
//! accepts the cookie, and removing the token from the configuration invalidates it.

use axum::http::{HeaderMap, header::COOKIE};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{DateTime, TimeDelta, Utc};
use cookie::{Cookie, CookieJar, Key, SameSite};
use recheck_core::settings::Settings;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};
use uuid::Uuid;

use crate::http::access::{AccessControl, Role};

const SESSION_LIFETIME: TimeDelta = TimeDelta::hours(12);
pub(super) const MAX_USER_NAME_CHARS: usize = 60;

/// A signed-in user. The serialized names are the cookie's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(rename = "name")]
    pub(super) user_name: String,
    /// The value that every form of this session must submit.
    #[serde(rename = "csrf")]
    pub(super) csrf_token: String,
    #[serde(rename = "until")]
    expires_at: DateTime<Utc>,
    /// Determined by the key that verifies the cookie, never by the cookie's content.
    #[serde(skip)]
    pub(super) role: Role,
}

impl Session {
    pub(super) fn is_operator(&self) -> bool {
        self.role == Role::Operator
    }
}

/// Issues and verifies session cookies.
pub(super) struct SessionAuthenticator {
    access: AccessControl,
    /// Includes the namespace, because browsers share cookies between the ports of one host.
    cookie_name: String,
    is_https: bool,
}

impl SessionAuthenticator {
    pub(super) fn new(settings: &Settings, access: AccessControl) -> Self {
        let url = settings.callback.url.resolve_one();
        let is_https = settings.callback.server_tls.cert.is_set()
            || url.is_ok_and(|url| url.expose_secret().starts_with("https:"));
        Self { access, cookie_name: format!("{}-session", settings.broker.namespace), is_https }
    }

    /// Returns the session in the request's cookie, if its signature is valid and it has not
    /// expired.
    pub(super) fn verify_session(&self, headers: &HeaderMap) -> Option<Session> {
        let cookie = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == self.cookie_name)?;
        let (role, verified_cookie) = self.access.iter_roles().find_map(|(role, tokens)| {
            Some((role, tokens.iter().find_map(|token| verify_signature(&cookie, token))?))
        })?;
        let json = BASE64_URL_SAFE_NO_PAD.decode(verified_cookie.value()).ok()?;
        let session: Session = serde_json::from_slice(&json).ok()?;
        (Utc::now() < session.expires_at).then_some(Session { role, ..session })
    }

    /// Returns the `Set-Cookie` value of a new session, or `None` if `token` grants no role.
    pub(super) fn issue_cookie(&self, token: &[u8], user_name: &str) -> Option<String> {
        if !self.access.is_valid_token(token) {
            return None;
        }
        let session = Session {
            user_name: user_name.chars().take(MAX_USER_NAME_CHARS).collect(),
            csrf_token: Uuid::new_v4().to_string(),
            expires_at: Utc::now() + SESSION_LIFETIME,
            role: Role::default(),
        };
        let value = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(session).to_string());
        let mut jar = CookieJar::new();
        jar.signed_mut(&derive_signing_key(token)).add(self.build_cookie(value));
        Some(jar.delta().map(Cookie::to_string).collect())
    }

    /// Returns the `Set-Cookie` value that deletes the session cookie.
    pub(super) fn build_removal_cookie(&self) -> String {
        let mut cookie = self.build_cookie(String::new());
        cookie.make_removal();
        cookie.to_string()
    }

    fn build_cookie(&self, value: String) -> Cookie<'static> {
        Cookie::build((self.cookie_name.clone(), value))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.is_https)
            .build()
    }
}

/// Returns `cookie` without its signature, if it was signed with the key of `token`.
fn verify_signature(cookie: &Cookie<'_>, token: &[u8]) -> Option<Cookie<'static>> {
    CookieJar::new().signed(&derive_signing_key(token)).verify(cookie.clone().into_owned())
}

fn derive_signing_key(token: &[u8]) -> Key {
    Key::from(&Sha512::new_with_prefix("recheck session ").chain_update(token).finalize())
}
