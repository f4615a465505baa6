//! The HTTP interface: the admin API and the dashboard.
//!
//! Handlers in both only parse a request, call [`Operations`], and render the result.

mod access;
mod api;
mod dashboard;
mod error;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::{Router, extract::State};
use recheck_core::settings::Settings;

pub(crate) use self::access::AccessControl;
pub use self::api::build_openapi_document;
use crate::operations::Operations;

type AppState = State<Arc<Operations>>;

/// Builds the routes of the admin API and the dashboard.
pub(crate) fn build_router(
    operations: Arc<Operations>,
    settings: &Settings,
    access: AccessControl,
) -> Router {
    let dashboard = dashboard::build_router(operations.clone(), settings, access.clone());
    api::build_router(operations, access).merge(dashboard)
}
