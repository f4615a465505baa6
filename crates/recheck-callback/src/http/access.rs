//! Roles and their tokens, shared by the admin API and the dashboard.
//!
//! Each one's authentication middleware inserts a [`Caller`] into the request. The [`Operator`]
//! extractor then performs authorization.

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, request::Parts},
};
use recheck_core::{ConfigError, settings::CallbackSettings};
use recheck_runtime::Tokens;

use super::error::HttpError;
use crate::operations::Operator;

const MAX_CALLER_NAME_CHARS: usize = 80;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// Granted by `callback.token`. May change state and read message bodies.
    Operator,
    /// Granted by `callback.read_token`.
    #[default]
    Reader,
}

/// The tokens that grant each [`Role`].
#[derive(Clone)]
pub(crate) struct AccessControl {
    operator_tokens: Tokens,
    reader_tokens: Option<Tokens>,
}

impl AccessControl {
    pub(crate) fn from_settings(settings: &CallbackSettings) -> Result<Self, ConfigError> {
        let operator_tokens = Tokens::load(&settings.token)?;
        let read_token = &settings.read_token;
        let reader_tokens = read_token.is_set().then(|| Tokens::load(read_token)).transpose()?;
        if reader_tokens
            .iter()
            .flat_map(Tokens::iter)
            .any(|token| operator_tokens.contains_token(token))
        {
            return Err(
                read_token.to_error("must differ from callback.token, which grants write access")
            );
        }
        Ok(Self { operator_tokens, reader_tokens })
    }

    /// Returns the role that the bearer token in `headers` grants.
    pub(super) fn find_bearer_role(&self, headers: &HeaderMap) -> Option<Role> {
        self.iter_roles().find_map(|(role, tokens)| tokens.is_authorized(headers).then_some(role))
    }

    /// Returns whether `token` grants any role.
    pub(super) fn is_valid_token(&self, token: &[u8]) -> bool {
        self.iter_roles().any(|(_, tokens)| tokens.contains_token(token))
    }

    /// Iterates over the roles that have tokens, most privileged first.
    pub(super) fn iter_roles(&self) -> impl Iterator<Item = (Role, &Tokens)> {
        let reader = self.reader_tokens.as_ref().map(|tokens| (Role::Reader, tokens));
        std::iter::once((Role::Operator, &self.operator_tokens)).chain(reader)
    }
}

/// The authenticated sender of a request.
#[derive(Debug, Clone)]
pub(super) struct Caller {
    role: Role,
    /// Self-reported, and not verified.
    name: String,
}

impl Caller {
    /// Removes control characters from `name` and truncates it, because the action log stores it.
    pub(super) fn new(role: Role, name: &str) -> Self {
        let printable = name.chars().filter(|character| !character.is_control());
        Self { role, name: printable.take(MAX_CALLER_NAME_CHARS).collect() }
    }
}

/// A handler that takes an [`Operator`] responds with 403 to any other caller.
impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, HttpError> {
        match parts.extensions.get() {
            Some(Caller { role: Role::Operator, name }) => Ok(Self { name: name.clone() }),
            _ => Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "this token is read-only; the operation requires callback.token",
            )),
        }
    }
}
