//! Support library for the system tests and the chaos run: a complete Recheck on real servers.
//!
//! It uses only the product's public interfaces, and defines its own types for the JSON responses,
//! so that an incompatible change to the product fails a test.
#![allow(clippy::unwrap_used, reason = "an error in a test helper must fail the test")]

mod admin_api;
mod amqp;
mod browser;
pub mod chaos;
mod command;
mod database;
mod effects;
mod embedded;
mod http;
mod responses;
mod servers;
mod service;
pub mod stored;
mod system;
mod wait;

pub use recheck_testkit::Engine;

pub use crate::{
    admin_api::CALLBACK_TOKEN,
    amqp::QueueStats,
    browser::{Browser, ColorScheme, ConsoleEntry},
    command::{CommandOutput, JsonOutput},
    database::{TestDatabase, TestTransaction, execute_sql, fetch_scalar},
    effects::{EffectCounts, EffectRow},
    embedded::{HandlerCall, RecordingHandler, ScriptedHandler},
    http::{MockHttpServer, RecordedRequest, create_http_client_builder, get_http_client},
    responses::*,
    servers::{SharedServers, get_shared_servers},
    service::{CALLBACK, CONSUMER, PRODUCER, Service, ServiceBuilder},
    system::TestSystem,
    wait::{sleep_seconds, wait_for_value, wait_until},
};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct ReadmeDoctests;
