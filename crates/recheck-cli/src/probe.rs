//! `recheck probe`: a health check for a container image that has no other HTTP client.

use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Url, redirect::Policy};

use crate::output::escape_for_terminal;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_CHARS: usize = 400;

pub(crate) async fn probe_endpoint(url: Url) -> Result<()> {
    let client = Client::builder()
        // The request carries no secret, and a certificate rarely covers the loopback address.
        .tls_danger_accept_invalid_certs(true)
        .redirect(Policy::none())
        .no_proxy()
        .timeout(REQUEST_TIMEOUT)
        .build()?;
    let response = client.get(url).send().await?;
    let status = response.status();
    if !status.is_success() {
        bail!("{status}: {}", escape_for_terminal(response.text().await?.trim(), MAX_ERROR_CHARS));
    }
    Ok(())
}
