//! The callback service. It records confirmations, discovers messages through tickets and sweeps,
//! and has the producer redeliver every message that was not confirmed.
//!
//! Each layer imports only the layers above it in this table, which a test enforces:
//!
//! | Layer | Responsibility |
//! |---|---|
//! | [`model`] | The plain data types of the admin API |
//! | `state` | Every decision, with no I/O and no clock |
//! | `ledger` | Storage |
//! | `producer_client`, `traffic` | Calls to producers; samples for the charts |
//! | `operations` | Operators' queries and changes |
//! | `workers`, `http` | Background tasks; the admin API and the dashboard |
//! | `service` | Assembly and startup |

mod http;
#[cfg(test)]
mod layering_tests;
mod ledger;
pub mod model;
mod operations;
mod producer_client;
mod service;
mod state;
mod traffic;
mod workers;

pub use crate::{
    http::build_openapi_document,
    ledger::{diagnose_ledger, generate_setup_sql, migrate_ledger},
    service::start,
    workers::validate_alert_webhook,
};
