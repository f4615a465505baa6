//! The `tls` table of the broker, the callback service or a producer.

use serde::Deserialize;

use super::Setting;

/// `[….tls]`. Each value is PEM, usually as `{ file = "PATH" }`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsConfig {
    /// The certificate chain that the service presents.
    pub cert: Option<Setting>,
    /// The private key of `cert`.
    pub key: Option<Setting>,
    /// The certificate authority that verifies client certificates. If set, clients must present
    /// one.
    pub client_ca: Option<Setting>,
    /// The certificate authority that clients verify the service with. Defaults to the system trust
    /// store.
    pub ca: Option<Setting>,
    /// The certificate chain that clients present.
    pub client_cert: Option<Setting>,
    /// The private key of `client_cert`.
    pub client_key: Option<Setting>,
}
