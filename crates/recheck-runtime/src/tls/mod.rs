//! Loading and validation of TLS certificates and keys, for servers and clients.

mod listener;

use std::sync::Arc;

use recheck_core::{
    ConfigError,
    settings::{ConfigValue, TlsSettings},
};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::{ExposeSecret, SecretString};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::listener::TlsListener;

#[expect(
    deprecated,
    reason = "the database driver uses ring, and rustls has no default if two providers are enabled"
)]
fn create_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Installs the process-wide rustls provider, which reqwest requires. Only binaries call this,
/// because a library must leave the choice to the application.
pub fn install_provider() {
    create_provider().install_default().ok();
}

/// The validated PEM text of one side's [`TlsSettings`].
#[derive(Debug)]
pub struct PemMaterial {
    /// The certificate authority that verifies the peer's certificate.
    pub ca: Option<SecretString>,
    /// The certificate and key that this side presents.
    pub identity: Option<PemIdentity>,
}

/// A certificate chain and the matching private key, as PEM text.
#[derive(Debug)]
pub struct PemIdentity {
    /// The certificate chain, starting with the leaf certificate.
    pub certificate_chain: SecretString,
    /// The unencrypted private key.
    pub private_key: SecretString,
}

impl PemMaterial {
    /// Resolves and validates `settings`. Validating here makes an error name its config key, which
    /// the client library that receives the PEM text cannot do.
    pub fn load(settings: &TlsSettings) -> Result<Self, ConfigError> {
        let mut material = Self { ca: None, identity: None };
        if settings.ca.is_set() {
            load_root_store(&settings.ca)?;
            material.ca = Some(settings.ca.resolve_one()?);
        }
        if settings.cert.is_set() || settings.key.is_set() {
            load_certified_key(settings)?;
            material.identity = Some(PemIdentity {
                certificate_chain: settings.cert.resolve_one()?,
                private_key: settings.key.resolve_one()?,
            });
        }
        Ok(material)
    }
}

fn load_certificates(value: &ConfigValue) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let pem = value.resolve_one()?;
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem.expose_secret().as_bytes()).collect();
    let problem =
        r#"the value contains no PEM certificate; use { file = "PATH" } to read one from a file"#;
    certificates.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| value.to_error(problem))
}

fn load_root_store(value: &ConfigValue) -> Result<RootCertStore, ConfigError> {
    let mut root_store = RootCertStore::empty();
    for certificate in load_certificates(value)? {
        root_store.add(certificate).map_err(|error| value.to_error(error.to_string()))?;
    }
    Ok(root_store)
}

fn load_certified_key(settings: &TlsSettings) -> Result<CertifiedKey, ConfigError> {
    let TlsSettings { cert, key, .. } = settings;
    let certificate_chain = load_certificates(cert)?;
    let problem = r#"the value contains no unencrypted PEM key; use { file = "PATH" } to read one from a file"#;
    let private_key = PrivateKeyDer::from_pem_slice(key.resolve_one()?.expose_secret().as_bytes())
        .map_err(|_| key.to_error(problem))?;
    CertifiedKey::from_der(certificate_chain, private_key, &create_provider()).map_err(|error| {
        key.to_error(format!("the private key does not match {} ({error})", cert.config_key))
    })
}

/// Creates the server-side acceptor. It admits clients without a certificate, because health probes
/// have none; the HTTP middleware rejects their requests to all other routes.
pub(crate) fn create_acceptor(settings: &TlsSettings) -> Result<TlsAcceptor, ConfigError> {
    let provider = Arc::new(create_provider());
    let client_verifier = if settings.ca.is_set() {
        let root_store = Arc::new(load_root_store(&settings.ca)?);
        WebPkiClientVerifier::builder_with_provider(root_store, provider.clone())
            .allow_unauthenticated()
            .build()
            .map_err(|error| settings.ca.to_error(error.to_string()))?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let mut server_config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| settings.cert.to_error(error.to_string()))?
        .with_client_cert_verifier(client_verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(load_certified_key(settings)?)));
    server_config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(server_config).into())
}
