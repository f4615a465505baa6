//! Classifies the errors of MySQL and MariaDB.
//!
//! These servers report many unrelated errors under the SQLSTATEs `HY000`, `23000` and `42000`, so
//! the error number takes precedence.

use sqlx::mysql::MySqlDatabaseError;

use crate::{DbErrorKind, error::sqlstate::classify_sqlstate};

pub(crate) fn classify_server_error(error: &MySqlDatabaseError) -> DbErrorKind {
    classify_error_fields(error.number(), error.code().unwrap_or_default(), error.message())
}

fn classify_error_fields(number: u16, sqlstate: &str, message: &str) -> DbErrorKind {
    match number {
        // The row changed after the transaction's snapshot was taken.
        1020 => DbErrorKind::SerializationFailure,
        1205 => DbErrorKind::LockTimeout,
        // A savepoint disappears when its transaction ends. 1305 also reports missing routines.
        1305 if message.starts_with("SAVEPOINT") => DbErrorKind::TransactionAborted,
        1044 | 1142 | 1143 | 1227 | 1370 | 1419 => DbErrorKind::PermissionDenied,
        1049 => DbErrorKind::UnknownDatabase,
        1216 | 1452 => DbErrorKind::ForeignKeyViolation,
        1022 | 1062 | 1169 | 1586 | 1859 => DbErrorKind::UniqueViolation,
        // An omitted column without a default value, and a failed CHECK constraint.
        1364 | 3819 => DbErrorKind::ConstraintViolation,
        // A truncated or unconvertible value, and invalid JSON.
        1265 | 1366 | 1411 | 4037 | 4038 => DbErrorKind::DataException,
        // The server is read-only.
        1290 | 1836 => DbErrorKind::Unavailable,
        // Disk space, threads or a per-account limit are exhausted.
        1021 | 1114 | 1135 | 1203 | 1226 | 3675 => DbErrorKind::Unavailable,
        // The server terminated the session.
        1927 | 4031 => DbErrorKind::Unavailable,
        _ => classify_sqlstate(sqlstate),
    }
}

#[cfg(test)]
mod tests {
    use super::{DbErrorKind::*, *};

    #[test]
    fn error_number_takes_precedence_over_sqlstate() {
        let cases: &[(DbErrorKind, &[u16])] = &[
            (SerializationFailure, &[1020]),
            (LockTimeout, &[1205]),
            (PermissionDenied, &[1044, 1142, 1143, 1227, 1370, 1419]),
            (UnknownDatabase, &[1049]),
            (ForeignKeyViolation, &[1216, 1452]),
            (UniqueViolation, &[1022, 1062, 1169, 1586, 1859]),
            (ConstraintViolation, &[1364, 3819]),
            (DataException, &[1265, 1366, 1411, 4037, 4038]),
            (Unavailable, &[1290, 1836, 1021, 1114, 1135, 1203, 1226, 3675, 1927, 4031]),
        ];
        for (expected, numbers) in cases {
            for number in *numbers {
                assert_eq!(classify_error_fields(*number, "42000", ""), *expected, "{number}");
            }
        }
    }

    #[test]
    fn other_errors_are_classified_by_sqlstate() {
        for (number, sqlstate, expected) in [
            (1040, "08004", Unavailable),
            (1045, "28000", AuthenticationFailed),
            (1054, "42S22", InvalidStatement),
            (1064, "42000", InvalidStatement),
            (1146, "42S02", UndefinedTable),
            (1213, "40001", SerializationFailure),
            (1365, "22012", DivisionByZero),
            (1406, "22001", DataException),
            (1451, "23000", ConstraintViolation),
            (1644, "45000", Other),
            (1105, "", Other),
        ] {
            assert_eq!(classify_error_fields(number, sqlstate, ""), expected, "{number}");
        }
    }

    #[test]
    fn missing_savepoint_is_distinguished_from_missing_routine() {
        let classify_message = |message| classify_error_fields(1305, "42000", message);
        assert_eq!(classify_message("SAVEPOINT recheck does not exist"), TransactionAborted);
        assert_eq!(classify_message("PROCEDURE shop.bill does not exist"), InvalidStatement);
    }
}
