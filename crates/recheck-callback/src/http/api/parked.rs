//! Handlers for parked messages and dead letters.

use axum::{
    Json,
    extract::{Path, Query, State},
};

use super::ApiResult;
use crate::{
    http::{AppState, error::HttpError},
    model::{ChangeResponse, MessageFilter, ParkedListing},
    operations::Operator,
};

/// Parked messages: their causes, and one page of them
#[utoipa::path(
    get,
    path = "/api/parked",
    operation_id = "list",
    tag = "read",
    params(MessageFilter),
    responses((status = OK, body = ParkedListing))
)]
pub(super) async fn list_parked_messages(
    State(operations): AppState,
    Query(filter): Query<MessageFilter>,
) -> ApiResult<ParkedListing> {
    Ok(Json(operations.list_parked_messages(&filter).await?))
}

/// Send up to 1000 parked messages again, with a fresh budget; repeat it until `changed` is 0
#[utoipa::path(
    post,
    path = "/api/parked/replay",
    operation_id = "replay",
    tag = "operate",
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn replay_parked_messages(
    operator: Operator,
    State(operations): AppState,
    Json(filter): Json<MessageFilter>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.replay_parked_messages(&operator, &filter).await?;
    Ok(Json(ChangeResponse { changed }))
}

/// Close up to 1000 parked messages; repeat it until `changed` is 0
#[utoipa::path(
    post,
    path = "/api/parked/discard",
    operation_id = "discard",
    tag = "operate",
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn discard_parked_messages(
    operator: Operator,
    State(operations): AppState,
    Json(filter): Json<MessageFilter>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.discard_parked_messages(&operator, &filter).await?;
    Ok(Json(ChangeResponse { changed }))
}

/// A dead letter's bytes
#[utoipa::path(
    get,
    path = "/api/dead-letters/{number}",
    operation_id = "bytes",
    tag = "operate",
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub(super) async fn get_dead_letter_body(
    operator: Operator,
    State(operations): AppState,
    Path(number): Path<i64>,
) -> Result<Vec<u8>, HttpError> {
    Ok(operations.load_dead_letter_body(&operator, number).await?)
}

/// Delete a dead letter
#[utoipa::path(
    delete,
    path = "/api/dead-letters/{number}",
    operation_id = "forget",
    tag = "operate",
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn delete_dead_letter(
    operator: Operator,
    State(operations): AppState,
    Path(number): Path<i64>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.delete_dead_letter(&operator, number).await?;
    Ok(Json(ChangeResponse { changed }))
}
