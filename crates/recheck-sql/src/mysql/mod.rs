//! Pools, queries, migrations and error classification for MySQL and MariaDB.
//!
//! These servers have no array parameters, and preparing a statement for each list length would
//! cost an extra round trip. Values are therefore written into the SQL text, as hexadecimal
//! literals that need no escaping.

mod diagnostics;
mod error;
mod literal;
mod pool;
mod query;
mod schema;
mod tokenizer;

pub(crate) use self::{
    diagnostics::fetch_server_status, error::classify_server_error, pool::create_lazy_pool,
    schema::apply_migrations,
};
pub use self::{
    literal::{format_hex_literal, format_in_list, format_time_literal},
    pool::{create_internal_pool, create_isolated_pool},
    query::{LossyText, execute_sql, fetch_rows, fetch_scalar, fetch_strings},
    schema::SETUP_LOCK_NAME,
    tokenizer::tokenize_sql,
};
