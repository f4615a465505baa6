//! Classifies PostgreSQL's errors, which their SQLSTATE fully identifies.

use sqlx::postgres::PgDatabaseError;

use crate::{DbErrorKind, error::sqlstate::classify_sqlstate};

pub(crate) fn classify_server_error(error: &PgDatabaseError) -> DbErrorKind {
    classify_sqlstate(error.code())
}

/// Returns whether both errors come from PostgreSQL and report the same condition. This
/// distinguishes errors of one [`DbErrorKind`], such as an unknown column and an unknown function.
pub fn has_same_sqlstate(first: &sqlx::Error, second: &sqlx::Error) -> bool {
    get_sqlstate(first).is_some_and(|sqlstate| get_sqlstate(second) == Some(sqlstate))
}

fn get_sqlstate(error: &sqlx::Error) -> Option<&str> {
    error.as_database_error()?.try_downcast_ref().map(PgDatabaseError::code)
}
