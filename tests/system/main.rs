//! Black-box tests of Recheck, with real processes, RabbitMQ and databases.
#![allow(clippy::unwrap_used, reason = "an error in a test helper must fail the test")]

/// Generates a test `$test::$name` for each combination of test function and SQL engine. The
/// function receives a `TestSystem` on that engine.
macro_rules! on_engines {
    ([$($name:ident: $engine:ident),*] @ $test:ident) => {
        mod $test {$(
            #[tokio::test]
            async fn $name() {
                let engine = recheck_tests::Engine::$engine;
                super::$test(recheck_tests::TestSystem::with_engine(engine).await).await;
            }
        )*}
    };
    ($engines:tt $($test:ident),*) => {$(on_engines!($engines @ $test);)*};
}

mod access;
mod accounts;
mod adopting;
mod alerts;
mod audit;
mod backlog_waiting;
mod broker;
mod commands;
mod contract;
mod cursor;
mod dashboard;
mod doctor;
mod fixtures;
mod half;
mod handlers;
mod harness;
mod languages;
mod library;
mod mysql;
mod order;
mod outages;
mod pairs;
mod redis_inbox;
mod repair;
mod replicas;
mod retention;
mod rows;
mod services;
mod show;
mod steering;
mod stored;
mod telemetry;
mod terminal;
mod time;
mod tls;
mod url_sink;
mod waiting;

/// The pair in the base configuration.
const BILLING: &str = "orders/billing";
/// The work queue of [`BILLING`], without the namespace.
const WORK_QUEUE: &str = "work.orders.billing";
