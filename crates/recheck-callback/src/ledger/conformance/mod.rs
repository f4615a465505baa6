//! The behaviour that every [`Ledger`](super::Ledger) must have. Each test runs on SQLite, on a
//! PostgreSQL server and in memory.

mod entries;
mod fixture;
mod listings;
mod logs;

/// Defines a module for each test function, with one test for each implementation.
macro_rules! test_each_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::ledger::conformance::fixture::{Backend, LedgerFixture};

            #[tokio::test]
            async fn on_sqlite() {
                super::$test(LedgerFixture::new(Backend::Sqlite).await).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$test(LedgerFixture::new(Backend::Postgres).await).await;
            }

            #[tokio::test]
            async fn in_memory() {
                super::$test(LedgerFixture::new(Backend::Memory).await).await;
            }
        }
    )*};
}

use test_each_backend;
