//! The HTTP client of the callback service's admin API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use recheck::standalone::model::{ErrorBody, ProducerCheck, SystemStatus, USER_HEADER};
use recheck_core::{
    ConfigError,
    settings::{CallbackSettings, Settings, TlsSettings},
};
use recheck_runtime::{Tokens, tls::PemMaterial};
use reqwest::{
    Certificate, Client, Identity, Method, RequestBuilder, StatusCode, Url, header::AUTHORIZATION,
    redirect::Policy,
};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};

use crate::output::escape_for_terminal;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ERROR_CHARS: usize = 4096;

/// The callback service responded with 400 or 404, for example because a topic or a pair does not
/// exist. The command exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct InvalidRequestError {
    message: String,
}

pub(crate) struct AdminClient {
    http_client: Client,
    base_url: Url,
    tokens: Tokens,
}

impl AdminClient {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let CallbackSettings { url, client_tls, .. } = &*settings.callback;
        let base_url = url.resolve_http_url("http://127.0.0.1:7400")?;
        client_tls.require_tls_scheme(url, base_url.scheme() == "https", "https")?;
        let http_client = build_http_client(client_tls)?;
        Ok(Self { http_client, base_url, tokens: load_tokens(&settings.callback)? })
    }

    pub(crate) async fn get_status(&self) -> Result<SystemStatus> {
        self.get_json("status", &()).await
    }

    /// Makes the callback service call every producer, and returns the results.
    pub(crate) async fn check_producers(&self) -> Result<Vec<ProducerCheck>> {
        self.get_json("producers", &()).await
    }

    /// Sends `GET /api/{path}` with `query`, and decodes the response.
    pub(crate) async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T> {
        self.send_request(self.build_request(Method::GET, path).query(query)).await
    }

    /// Sends `POST /api/{path}` with `body` as JSON, and decodes the response.
    pub(crate) async fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.send_request(self.build_request(Method::POST, path).json(body)).await
    }

    fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/{path}", self.base_url.as_str().trim_end_matches('/'));
        let user_name = std::env::var("USER").unwrap_or_default().replace(char::is_control, "");
        self.http_client
            .request(method, url)
            .header(AUTHORIZATION, self.tokens.get_authorization_header())
            .header(USER_HEADER, format!("{user_name} (command)").trim().as_bytes())
    }

    async fn send_request<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        // Errors name only the origin, because the rest of the URL may contain credentials.
        let origin = self.base_url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            anyhow!(
                "callback.url: cannot reach {origin} ({}); start `recheck callback`, \
                 or correct the URL or callback.tls",
                anyhow::Error::from(error.without_url()).root_cause()
            )
        })?;
        let status = response.status();
        let describe_decode_failure = || {
            format!(
                "callback.url: the response from {origin} ({status}) is not an admin API response"
            )
        };
        if status.is_success() {
            return response.json().await.with_context(describe_decode_failure);
        }
        let ErrorBody { error } = response.json().await.with_context(describe_decode_failure)?;
        let message = escape_for_terminal(&error, MAX_ERROR_CHARS);
        match status {
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => {
                Err(InvalidRequestError { message }.into())
            }
            _ => Err(anyhow!(message)),
        }
    }
}

fn build_http_client(tls: &TlsSettings) -> Result<Client> {
    let PemMaterial { ca, identity } = PemMaterial::load(tls)?;
    let mut builder =
        Client::builder().timeout(REQUEST_TIMEOUT).redirect(Policy::none()).no_proxy();
    if let Some(ca) = ca {
        builder =
            builder.tls_certs_only(Certificate::from_pem_bundle(ca.expose_secret().as_bytes())?);
    }
    if let Some(identity) = identity {
        let pem = format!(
            "{}\n{}",
            identity.certificate_chain.expose_secret(),
            identity.private_key.expose_secret()
        );
        builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
    }
    Ok(builder.build()?)
}

/// Loads `callback.token`, or `callback.read_token` if the former is unset, as it is for a user
/// with read-only access. If both fail, the error is that of `callback.token`.
fn load_tokens(settings: &CallbackSettings) -> Result<Tokens, ConfigError> {
    match Tokens::load(&settings.token) {
        Err(error) if error.is_unset() || !settings.token.is_set() => {
            Tokens::load(&settings.read_token).or(Err(error))
        }
        result => result,
    }
}
