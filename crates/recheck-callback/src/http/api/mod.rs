//! The admin API: JSON over HTTP, authenticated with bearer tokens.
//!
//! utoipa copies each handler's doc comment into the OpenAPI document as its summary, and
//! `operation_id` fixes the name that generated clients use. Editing either changes the published
//! API, which `tests/openapi.rs` compares with a golden file.

mod messages;
mod openapi;
mod pairs;
mod parked;
mod status;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    access::{AccessControl, Caller},
    error::HttpError,
};
use crate::{model::USER_HEADER, operations::Operations};

type ApiResult<T> = Result<Json<T>, HttpError>;

/// Returns the OpenAPI document of the admin API.
pub fn build_openapi_document() -> serde_json::Value {
    serde_json::json!(openapi::complete_document(build_documented_router().into_openapi()))
}

pub(super) fn build_router(operations: Arc<Operations>, access: AccessControl) -> Router {
    Router::from(build_documented_router())
        .route("/api/openapi.json", get(async || Json(build_openapi_document())))
        .route("/api/{*rest}", any(StatusCode::NOT_FOUND))
        .route_layer(middleware::from_fn_with_state(access, authenticate_request))
        .layer(middleware::map_response(convert_error_to_json))
        .with_state(operations)
}

fn build_documented_router() -> OpenApiRouter<Arc<Operations>> {
    OpenApiRouter::with_openapi(openapi::build_base_document())
        .routes(routes!(status::get_status))
        .routes(routes!(status::list_traffic_points))
        .routes(routes!(status::check_producers))
        .routes(routes!(status::list_actions))
        .routes(routes!(messages::find_message))
        .routes(routes!(messages::get_message_body))
        .routes(routes!(messages::audit_topic))
        .routes(routes!(parked::list_parked_messages))
        .routes(routes!(parked::replay_parked_messages))
        .routes(routes!(parked::discard_parked_messages))
        .routes(routes!(parked::get_dead_letter_body, parked::delete_dead_letter))
        .routes(routes!(pairs::pause_pair))
        .routes(routes!(pairs::resume_pair))
        .routes(routes!(pairs::count_affected_messages))
        .routes(routes!(pairs::rewind_pair))
        .routes(routes!(pairs::backfill_pair))
        .routes(routes!(pairs::retire_pair))
}

/// Verifies the bearer token, and inserts the [`Caller`] into the request.
async fn authenticate_request(
    State(access): State<AccessControl>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let role = access.find_bearer_role(request.headers()).ok_or_else(|| {
        HttpError::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; send callback.token or callback.read_token as a bearer token",
        )
    })?;
    let name =
        request.headers().get(USER_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
    let caller = Caller::new(role, name.as_deref().unwrap_or("API"));
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// Gives every error a JSON body. axum rejects a malformed query or body with plain text.
async fn convert_error_to_json(response: Response) -> Response {
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json");
    if response.status().is_success() || is_json {
        return response;
    }
    HttpError::from_response(response).await.into_response()
}
