//! Pools, migrations and error classification for PostgreSQL.

mod diagnostics;
mod error;
mod pool;
mod schema;
mod transaction_cache;

pub(crate) use self::{
    diagnostics::fetch_server_status, error::classify_server_error, pool::create_lazy_pool,
    schema::apply_migrations,
};
pub use self::{
    error::has_same_sqlstate,
    pool::create_pool,
    schema::execute_ddl,
    transaction_cache::{CachedTransaction, ReuseDeadline, TransactionCache},
};
