//! The TLS settings of one side of a connection.

use super::{ConfigSection, ConfigValue};
use crate::{ConfigError, config::TlsConfig};

/// The trust root and identity of a client or of a server. The two sides are separate, so that a
/// client never reads the server's private key.
#[derive(Debug, Clone)]
pub struct TlsSettings {
    /// The certificate authority that verifies the peer's certificate.
    pub ca: ConfigValue,
    /// The certificate chain of this side.
    pub cert: ConfigValue,
    /// The private key of `cert`.
    pub key: ConfigValue,
}

impl TlsSettings {
    pub(super) fn from_server_config(config: &TlsConfig, parent: &ConfigSection) -> Self {
        let section = parent.get_subsection("tls");
        Self {
            ca: section.create_value("client_ca", &config.client_ca),
            cert: section.create_value("cert", &config.cert),
            key: section.create_value("key", &config.key),
        }
    }

    pub(super) fn from_client_config(config: &TlsConfig, parent: &ConfigSection) -> Self {
        let section = parent.get_subsection("tls");
        Self {
            ca: section.create_value("ca", &config.ca),
            cert: section.create_value("client_cert", &config.client_cert),
            key: section.create_value("client_key", &config.client_key),
        }
    }

    /// Returns whether any of `ca`, `cert` and `key` is set.
    pub fn is_set(&self) -> bool {
        self.ca.is_set() || self.cert.is_set() || self.key.is_set()
    }

    /// Rejects a plaintext `url` if TLS is configured, because the TLS settings would be ignored
    /// silently. `scheme` is the encrypted URL scheme that the error suggests.
    pub fn require_tls_scheme(
        &self,
        url: &ConfigValue,
        is_encrypted: bool,
        scheme: &str,
    ) -> Result<(), ConfigError> {
        if self.is_set() && !is_encrypted {
            let problem = format!("TLS is configured for it, so it must begin with {scheme}://");
            return Err(url.to_error(problem));
        }
        Ok(())
    }
}
