//! Handlers that read messages from a topic's source.

use axum::{
    Json,
    extract::{Query, State},
};

use super::ApiResult;
use crate::{
    http::AppState,
    model::{AuditQuery, AuditReport, MessageBody, MessageQuery, MessageSearchResult},
    operations::Operator,
};

/// One message's story for each consumer, by its id or its key
#[utoipa::path(
    get,
    path = "/api/message",
    operation_id = "find",
    tag = "read",
    params(MessageQuery),
    responses((status = OK, body = MessageSearchResult))
)]
pub(super) async fn find_message(
    State(operations): AppState,
    Query(query): Query<MessageQuery>,
) -> ApiResult<MessageSearchResult> {
    Ok(Json(operations.find_message(query).await?))
}

/// A message's body and headers, read from its source now
#[utoipa::path(
    get,
    path = "/api/body",
    operation_id = "body",
    tag = "operate",
    params(MessageQuery),
    responses((status = OK, body = MessageBody))
)]
pub(super) async fn get_message_body(
    operator: Operator,
    State(operations): AppState,
    Query(query): Query<MessageQuery>,
) -> ApiResult<MessageBody> {
    Ok(Json(operations.fetch_message_body(&operator, &query).await?))
}

/// Account for the next stretch of a topic's source; repeat it with `next` until that is null
#[utoipa::path(
    get,
    path = "/api/audit",
    operation_id = "audit",
    tag = "read",
    params(AuditQuery),
    responses((status = OK, body = AuditReport))
)]
pub(super) async fn audit_topic(
    State(operations): AppState,
    Query(query): Query<AuditQuery>,
) -> ApiResult<AuditReport> {
    Ok(Json(operations.audit_topic(&query).await?))
}
