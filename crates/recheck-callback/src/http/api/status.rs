//! Handlers that report on the whole system.

use axum::{
    Json,
    extract::{Query, State},
};

use super::ApiResult;
use crate::{
    http::AppState,
    model::{
        ActionLogEntry, ActionLogQuery, PairFilter, ProducerCheck, SystemStatus, TrafficPoint,
    },
};

/// Each pair's counts and condition, and the open alerts
#[utoipa::path(
    get,
    path = "/api/status",
    operation_id = "status",
    tag = "read",
    responses((status = OK, body = SystemStatus))
)]
pub(super) async fn get_status(State(operations): AppState) -> ApiResult<SystemStatus> {
    Ok(Json(operations.load_status().await?))
}

/// The recent traffic that this replica has seen, oldest first
#[utoipa::path(
    get,
    path = "/api/traffic",
    operation_id = "traffic",
    tag = "read",
    params(PairFilter),
    responses((status = OK, body = Vec<TrafficPoint>))
)]
pub(super) async fn list_traffic_points(
    State(operations): AppState,
    Query(filter): Query<PairFilter>,
) -> Json<Vec<TrafficPoint>> {
    Json(operations.list_traffic_points(&filter))
}

/// What operators have done, newest first
#[utoipa::path(
    get,
    path = "/api/actions",
    operation_id = "actions",
    tag = "read",
    params(ActionLogQuery),
    responses((status = OK, body = Vec<ActionLogEntry>))
)]
pub(super) async fn list_actions(
    State(operations): AppState,
    Query(query): Query<ActionLogQuery>,
) -> ApiResult<Vec<ActionLogEntry>> {
    Ok(Json(operations.list_actions(query).await?))
}

/// Call every producer now
#[utoipa::path(
    get,
    path = "/api/producers",
    operation_id = "producers",
    tag = "read",
    responses((status = OK, body = Vec<ProducerCheck>))
)]
pub(super) async fn check_producers(State(operations): AppState) -> Json<Vec<ProducerCheck>> {
    Json(operations.check_producers().await)
}
