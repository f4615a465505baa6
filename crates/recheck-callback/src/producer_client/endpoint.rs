//! Builds a producer's gRPC endpoint from its settings.

use std::time::Duration;

use recheck_core::{
    ConfigError, format_error_chain,
    settings::{ProducerSettings, TlsSettings},
};
use recheck_runtime::tls::PemMaterial;
use secrecy::ExposeSecret;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

/// The timeout of the TCP connect, of the TLS handshake and of an HTTP/2 ping, and the interval
/// between pings. It is half of the call timeout, so that the call's error names the actual cause.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn build_endpoint(producer: &ProducerSettings) -> Result<Endpoint, ConfigError> {
    let url = &producer.url;
    let to_url_error = |error: tonic::transport::Error| url.to_error(format_error_chain(&error));
    let endpoint =
        Endpoint::from_shared(url.resolve_http_url("http://127.0.0.1:7401")?.to_string())
            .map_err(to_url_error)?
            .connect_timeout(CONNECTION_TIMEOUT)
            .http2_keep_alive_interval(CONNECTION_TIMEOUT)
            .keep_alive_timeout(CONNECTION_TIMEOUT);
    let is_encrypted = endpoint.uri().scheme_str() == Some("https");
    producer.client_tls.require_tls_scheme(url, is_encrypted, "https")?;
    if is_encrypted {
        endpoint.tls_config(build_tls_config(&producer.client_tls)?).map_err(to_url_error)
    } else {
        Ok(endpoint)
    }
}

fn build_tls_config(settings: &TlsSettings) -> Result<ClientTlsConfig, ConfigError> {
    let pem = PemMaterial::load(settings)?;
    let config = ClientTlsConfig::new().timeout(CONNECTION_TIMEOUT);
    let config = match pem.ca {
        Some(ca) => config.ca_certificate(Certificate::from_pem(ca.expose_secret())),
        None => config.with_native_roots(),
    };
    Ok(match pem.identity {
        Some(identity) => config.identity(Identity::from_pem(
            identity.certificate_chain.expose_secret(),
            identity.private_key.expose_secret(),
        )),
        None => config,
    })
}
