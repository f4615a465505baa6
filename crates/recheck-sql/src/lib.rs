//! Recheck's SQL layer: connection pools, timeouts, migrations, error classification, and the
//! transaction type that applications and handlers send messages through.
//!
//! The Cargo features `postgres` and `mysql` (MySQL and MariaDB) each enable the module of the
//! same name and one variant of [`Pool`] and [`Dialect`]. At least one must be enabled.

#[cfg(not(any(feature = "postgres", feature = "mysql")))]
compile_error!("recheck-sql requires at least one of the Cargo features `postgres` and `mysql`");

mod diagnostics;
mod error;
#[cfg(feature = "mysql")]
pub mod mysql;
mod operation;
mod pool;
#[cfg(feature = "postgres")]
pub mod postgres;
mod schema;
mod template;
mod tx;

#[cfg(feature = "postgres")]
pub use self::postgres::{CachedTransaction, ReuseDeadline, TransactionCache};
pub use self::{
    diagnostics::DatabaseDiagnostics,
    error::{DbError, DbErrorKind, classify_error, format_db_error},
    operation::{OPERATION_TIMEOUT, run_db_operation, run_with_timeout},
    pool::{Dialect, Pool, create_pool_options},
    schema::Schema,
    template::{join_with_commas, render_template},
    tx::{AnyConnection, AnyTx, DefaultEngine, Engine, MessageSender, Receipt, SendError, Tx},
};
