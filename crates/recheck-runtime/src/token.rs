//! Bearer token authentication.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use recheck_core::{ConfigError, settings::ConfigValue};
use secrecy::ExposeSecret;
use subtle::{Choice, ConstantTimeEq};

const BEARER_PREFIX: &str = "Bearer ";

/// The tokens of one service. The service accepts all of them, and its clients send the first.
#[derive(Debug, Clone)]
pub struct Tokens {
    /// One `authorization` header value per token. Never empty.
    header_values: Arc<[HeaderValue]>,
}

impl Tokens {
    /// Resolves and validates the tokens in `value`.
    pub fn load(value: &ConfigValue) -> Result<Self, ConfigError> {
        let header_values = value
            .resolve_all()?
            .iter()
            .map(|token| create_header_value(token.expose_secret()))
            .collect::<Option<_>>()
            .ok_or_else(|| value.to_error("a token must be printable ASCII with no spaces"))?;
        Ok(Self { header_values })
    }

    /// Returns the `authorization` header value that clients send.
    pub fn get_authorization_header(&self) -> HeaderValue {
        self.header_values[0].clone()
    }

    /// Returns whether the `authorization` header in `headers` contains one of the tokens.
    pub fn is_authorized(&self, headers: &HeaderMap) -> bool {
        headers
            .get(AUTHORIZATION)
            .and_then(|header| header.as_bytes().strip_prefix(BEARER_PREFIX.as_bytes()))
            .is_some_and(|token| self.contains_token(token))
    }

    /// Returns whether `candidate` is one of the tokens, using constant-time comparison.
    pub fn contains_token(&self, candidate: &[u8]) -> bool {
        self.iter()
            .fold(Choice::from(0), |is_match, token| is_match | token.ct_eq(candidate))
            .into()
    }

    /// Iterates over the tokens, without the `Bearer` prefix.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.header_values.iter().map(|header| &header.as_bytes()[BEARER_PREFIX.len()..])
    }
}

fn create_header_value(token: &str) -> Option<HeaderValue> {
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    let mut header_value = HeaderValue::try_from(format!("{BEARER_PREFIX}{token}")).ok()?;
    header_value.set_sensitive(true);
    Some(header_value)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use recheck_core::config::Setting;

    use super::*;

    fn load_tokens(tokens: &[&str]) -> Result<Tokens, ConfigError> {
        let setting = Setting::List(tokens.iter().copied().map(Setting::from).collect());
        Tokens::load(&ConfigValue::new("callback.token", Some(setting), Path::new("")))
    }

    #[test]
    fn every_token_is_accepted_and_the_first_is_sent() {
        let tokens = load_tokens(&["new", "old"]).unwrap();
        assert_eq!(tokens.get_authorization_header(), "Bearer new");
        assert!(!tokens.is_authorized(&HeaderMap::new()));
        for (header, expected) in
            [("Bearer new", true), ("Bearer old", true), ("Bearer ne", false), ("new", false)]
        {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static(header))]);
            assert_eq!(tokens.is_authorized(&headers), expected, "{header}");
        }
    }

    #[test]
    fn token_with_space_is_rejected() {
        assert!(load_tokens(&["valid", "two words"]).is_err());
    }
}
