//! An HTTP client that signs requests according to the Standard Webhooks specification.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use chrono::Utc;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use recheck_core::{ConfigError, format_error_chain, settings::ConfigValue};
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use secrecy::ExposeSecret;
use sha2::Sha256;

type Signer = Hmac<Sha256>;

const MIN_KEY_BYTES: usize = 24;
const MAX_EXCERPT_BYTES: usize = 200;
/// Characters that are percent-encoded in an id: those invalid in a header value, and the dot,
/// which delimits the fields of the signed content.
const ID_ESCAPE_SET: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'.');

/// A client for one webhook endpoint. The URL may contain a secret, so no error includes it.
pub struct Webhook {
    client: Client,
    url: Url,
    /// One signer per configured secret.
    signers: Vec<Signer>,
}

/// A failed webhook request.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    /// The request failed or timed out without a response. The endpoint may have processed it.
    #[error("the webhook did not respond: {0}")]
    NoResponse(String),
    /// The connection failed, so the endpoint did not receive the request.
    #[error("the webhook cannot be reached: {0}")]
    Unreachable(String),
    /// The response status is not 2xx. Redirects are not followed.
    #[error("the webhook returned HTTP {status}{}{excerpt}", if excerpt.is_empty() { "" } else { ": " })]
    Rejected {
        /// The response status.
        status: StatusCode,
        /// The delay that the `Retry-After` header requests.
        retry_after: Option<Duration>,
        /// The start of the response body.
        excerpt: String,
    },
}

impl Webhook {
    /// Resolves `url` and `secret`, and creates a client with the given request `timeout`.
    pub fn new(
        url: &ConfigValue,
        secret: &ConfigValue,
        timeout: Duration,
    ) -> Result<Self, ConfigError> {
        let endpoint_url = url.resolve_http_url("https://HOST/PATH")?;
        let signers = load_signers(secret)?;
        let client = Client::builder()
            .timeout(timeout)
            .connect_timeout(timeout / 2)
            .redirect(Policy::none())
            .no_proxy()
            .build()
            .map_err(|error| url.to_error(format_error_chain(&error)))?;
        Ok(Self { client, url: endpoint_url, signers })
    }

    /// Posts `body`, whose content type is JSON unless `headers` overrides it. `id` is the
    /// idempotency key, and must be the same in every retry of the message.
    pub async fn post_message(
        &self,
        id: &str,
        headers: &[(&'static str, &str)],
        body: Bytes,
    ) -> Result<(), WebhookError> {
        let id = utf8_percent_encode(id, ID_ESCAPE_SET).to_string();
        let timestamp = Utc::now().timestamp();
        let extra_headers = headers
            .iter()
            .filter_map(|(name, value)| Some((HeaderName::from_static(name), value.parse().ok()?)));
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .headers(extra_headers.collect())
            .header("idempotency-key", &id)
            .header("webhook-id", &id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", sign_request(&self.signers, &id, timestamp, &body));
        let response = request.body(body).send().await.map_err(classify_request_error)?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(parse_retry_after);
        let excerpt = read_excerpt(response, &self.url).await;
        Err(WebhookError::Rejected { status, retry_after, excerpt })
    }
}

fn load_signers(secret: &ConfigValue) -> Result<Vec<Signer>, ConfigError> {
    let problem = "write whsec_ and at least 24 bytes in Base64, as from `openssl rand -base64 32`";
    let secrets = secret.resolve_all()?;
    let signers = secrets.iter().map(|text| parse_secret(text.expose_secret()));
    signers.collect::<Option<_>>().ok_or_else(|| secret.to_error(problem))
}

fn parse_secret(text: &str) -> Option<Signer> {
    let key = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok()?;
    if key.len() < MIN_KEY_BYTES { None } else { Signer::new_from_slice(&key).ok() }
}

/// Returns the `webhook-signature` header value, with one signature per signer.
fn sign_request(signers: &[Signer], id: &str, timestamp: i64, body: &[u8]) -> String {
    let prefix = format!("{id}.{timestamp}.");
    let compute_signature = |signer: &Signer| {
        let digest = signer.clone().chain_update(&prefix).chain_update(body).finalize();
        format!("v1,{}", BASE64_STANDARD.encode(digest.into_bytes()))
    };
    signers.iter().map(compute_signature).collect::<Vec<_>>().join(" ")
}

fn classify_request_error(error: reqwest::Error) -> WebhookError {
    let is_connect_error = error.is_connect();
    let error_text = format_error_chain(&error.without_url());
    if is_connect_error {
        WebhookError::Unreachable(error_text)
    } else {
        WebhookError::NoResponse(error_text)
    }
}

/// Reads the start of the response body, and redacts the path and query of `url`, which an error
/// page may echo.
async fn read_excerpt(mut response: Response, url: &Url) -> String {
    let chunk = response.chunk().await.ok().flatten().unwrap_or_default();
    let excerpt = String::from_utf8_lossy(&chunk[..chunk.len().min(MAX_EXCERPT_BYTES)]);
    // An empty pattern would match at every index, so NUL replaces an absent path or query.
    let path = Some(url.path()).filter(|path| path.len() > 1).unwrap_or("\0");
    let query = url.query().filter(|query| !query.is_empty()).unwrap_or("\0");
    excerpt.replace(path, "…").replace(query, "…").trim().to_owned()
}

/// Parses a `Retry-After` header, which contains either seconds or an HTTP date.
fn parse_retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_body_is_signed_with_every_secret() {
        // The second key is longer than a SHA-256 block, so HMAC hashes it first.
        let secrets =
            [format!("whsec_{}", BASE64_STANDARD.encode([1; 24])), BASE64_STANDARD.encode([2; 80])];
        let signers = secrets.map(|secret| parse_secret(&secret).unwrap());
        // Computed independently with Python's `hmac` module.
        let expected = "v1,FHdn3CTi2BRgyspLWJnfKIM1vYkZKd9TeBOo7xLkIXE= \
                        v1,jZ5uxhG++Jju6F3m+SbLJmt+KiFMZpq++JBB12GDJ3o=";
        assert_eq!(sign_request(&signers, "42", 1_700_000_000, b"\xff\x00\xfe"), expected);
    }

    #[test]
    fn short_or_malformed_secret_is_rejected() {
        assert!(parse_secret(&BASE64_STANDARD.encode([1; MIN_KEY_BYTES - 1])).is_none());
        assert!(parse_secret("whsec_not base64").is_none());
    }

    #[test]
    fn retry_after_accepts_seconds_and_future_dates() {
        let parse_text = |text: &str| parse_retry_after(&text.parse().unwrap());
        assert_eq!(parse_text("120"), Some(Duration::from_mins(2)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
        assert!(parse_text(&date).unwrap() > Duration::from_mins(50));
        assert_eq!(parse_text("Sun, 06 Nov 1994 08:49:37 GMT"), None);
    }
}
