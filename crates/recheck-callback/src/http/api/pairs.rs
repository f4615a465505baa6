//! Handlers that change a whole pair.

use axum::{
    Json,
    extract::{Path, State},
};
use recheck_core::Pair;

use super::ApiResult;
use crate::{
    http::AppState,
    model::{
        BackfillRequest, BackfillResponse, ChangeResponse, CountRequest, CountResponse,
        RewindRequest, RewindResponse,
    },
    operations::Operator,
};

/// Have a pair's consumers stop taking messages
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/pause",
    operation_id = "pause",
    tag = "operate",
    params(Pair),
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn pause_pair(
    operator: Operator,
    State(operations): AppState,
    Path(pair): Path<Pair>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.set_pair_paused(&operator, &pair, true).await?;
    Ok(Json(ChangeResponse { changed }))
}

/// Let a paused pair go on
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/resume",
    operation_id = "resume",
    tag = "operate",
    params(Pair),
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn resume_pair(
    operator: Operator,
    State(operations): AppState,
    Path(pair): Path<Pair>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.set_pair_paused(&operator, &pair, false).await?;
    Ok(Json(ChangeResponse { changed }))
}

/// Count what a rewind, a backfill or a retirement would touch
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/count",
    operation_id = "count",
    tag = "read",
    params(Pair),
    responses((status = OK, body = CountResponse))
)]
pub(super) async fn count_affected_messages(
    State(operations): AppState,
    Path(pair): Path<Pair>,
    Json(request): Json<CountRequest>,
) -> ApiResult<CountResponse> {
    let matched = operations.count_affected_messages(&pair, request).await?;
    Ok(Json(CountResponse { matched }))
}

/// Reopen up to 1000 confirmations; repeat it, with the `until` that it returns, until `changed` is 0
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/rewind",
    operation_id = "rewind",
    tag = "operate",
    params(Pair),
    responses((status = OK, body = RewindResponse))
)]
pub(super) async fn rewind_pair(
    operator: Operator,
    State(operations): AppState,
    Path(pair): Path<Pair>,
    Json(request): Json<RewindRequest>,
) -> ApiResult<RewindResponse> {
    Ok(Json(operations.rewind_pair(&operator, &pair, &request).await?))
}

/// Send a pair the next page of its source's earlier rows; repeat it while `more` is true
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/backfill",
    operation_id = "backfill",
    tag = "operate",
    params(Pair),
    responses((status = OK, body = BackfillResponse))
)]
pub(super) async fn backfill_pair(
    operator: Operator,
    State(operations): AppState,
    Path(pair): Path<Pair>,
    Json(request): Json<BackfillRequest>,
) -> ApiResult<BackfillResponse> {
    Ok(Json(operations.backfill_pair(&operator, &pair, request).await?))
}

/// Forget a pair, delete its queue, and close some of its messages; repeat it until `changed` is 0
#[utoipa::path(
    post,
    path = "/api/pairs/{topic}/{consumer}/retire",
    operation_id = "retire",
    tag = "operate",
    params(Pair),
    responses((status = OK, body = ChangeResponse))
)]
pub(super) async fn retire_pair(
    operator: Operator,
    State(operations): AppState,
    Path(pair): Path<Pair>,
) -> ApiResult<ChangeResponse> {
    let changed = operations.retire_pair(&operator, &pair).await?;
    Ok(Json(ChangeResponse { changed }))
}
