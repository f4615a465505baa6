//! Error responses, and the HTTP status of each [`OperationError`].

use axum::{
    Json,
    body::to_bytes,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use recheck_core::{format_error_chain, limits};

use crate::{model::ErrorBody, operations::OperationError};

/// The maximum size of an error response that is read back. JSON escaping can expand an error of
/// `ERROR_BYTES` sixfold.
const MAX_ERROR_BODY_BYTES: usize = 8 * limits::ERROR_BYTES;

/// A failed request. It responds with an [`ErrorBody`], which the dashboard converts to a page.
#[derive(Debug)]
pub(crate) struct HttpError {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl HttpError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Recovers the error from a response whose body is an [`ErrorBody`], plain text or empty.
    pub(super) async fn from_response(response: Response) -> Self {
        let status = response.status();
        let body = to_bytes(response.into_body(), MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        let message = match serde_json::from_slice(&body) {
            Ok(ErrorBody { error }) => error,
            Err(_) if body.is_empty() => status.to_string(),
            Err(_) => String::from_utf8_lossy(&body).into(),
        };
        Self { status, message }
    }
}

impl From<OperationError> for HttpError {
    fn from(error: OperationError) -> Self {
        let status = match error {
            OperationError::TopicNotConfigured { .. }
            | OperationError::PairNotConfigured { .. }
            | OperationError::PairNotInLedger { .. }
            | OperationError::NoMatchingPair { .. }
            | OperationError::DeadLetterNotFound { .. } => StatusCode::NOT_FOUND,
            OperationError::RewindTimeInFuture { .. } => StatusCode::BAD_REQUEST,
            OperationError::BackfillPastDedupWindow { .. }
            | OperationError::BackfillOfOrderedTopic { .. }
            | OperationError::RetireOfConfiguredPair { .. }
            | OperationError::AuditOfHalfMessages { .. }
            | OperationError::BodyUnavailable { .. } => StatusCode::CONFLICT,
            OperationError::Ledger(_)
            | OperationError::Transport(_)
            | OperationError::Producer(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, format_error_chain(&error))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: self.message })).into_response()
    }
}
