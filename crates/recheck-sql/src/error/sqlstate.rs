//! The SQLSTATE table that all drivers share. The first two characters of a code are its class.

use super::DbErrorKind;

pub(crate) fn classify_sqlstate(sqlstate: &str) -> DbErrorKind {
    // SQLite's result codes are shorter decimal numbers, whose first digits are not a class.
    if sqlstate.len() != 5 {
        return DbErrorKind::Other;
    }
    match sqlstate.as_bytes() {
        // A read-only transaction (a standby), and the idle-in-transaction timeout.
        b"25006" | b"25P03" => DbErrorKind::Unavailable,
        // Connection exceptions, insufficient resources, shutdowns and system errors.
        [b'0', b'8', ..] | [b'5', b'3', ..] | [b'5', b'7', b'P', ..] | [b'5', b'8', ..] => {
            DbErrorKind::Unavailable
        }
        b"55P03" => DbErrorKind::LockTimeout,
        b"40001" => DbErrorKind::SerializationFailure,
        b"40P01" => DbErrorKind::Deadlock,
        b"25P02" => DbErrorKind::TransactionAborted,
        b"22012" => DbErrorKind::DivisionByZero,
        [b'2', b'2', ..] => DbErrorKind::DataException,
        b"23503" => DbErrorKind::ForeignKeyViolation,
        b"23505" => DbErrorKind::UniqueViolation,
        [b'2', b'3', ..] => DbErrorKind::ConstraintViolation,
        [b'5', b'4', ..] => DbErrorKind::LimitExceeded,
        b"42501" => DbErrorKind::PermissionDenied,
        b"42601" => DbErrorKind::SyntaxError,
        b"42P01" | b"42S02" => DbErrorKind::UndefinedTable,
        [b'4', b'2', ..] | [b'3', b'F', ..] => DbErrorKind::InvalidStatement,
        b"3D000" => DbErrorKind::UnknownDatabase,
        b"28000" | b"28P01" => DbErrorKind::AuthenticationFailed,
        _ => DbErrorKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::{DbErrorKind::*, *};

    const CASES: &[(DbErrorKind, &[&str])] = &[
        (Unavailable, &["08006", "08S01", "53100", "53300", "57P01", "58030", "25006", "25P03"]),
        (LockTimeout, &["55P03"]),
        (SerializationFailure, &["40001"]),
        (Deadlock, &["40P01"]),
        (TransactionAborted, &["25P02"]),
        (DivisionByZero, &["22012"]),
        (DataException, &["22000", "22001", "22P02"]),
        (ForeignKeyViolation, &["23503"]),
        (UniqueViolation, &["23505"]),
        (ConstraintViolation, &["23000", "23502", "23514"]),
        (LimitExceeded, &["54000", "54001"]),
        (PermissionDenied, &["42501"]),
        (SyntaxError, &["42601"]),
        (UndefinedTable, &["42P01", "42S02"]),
        (InvalidStatement, &["42000", "42703", "42883", "3F000"]),
        (UnknownDatabase, &["3D000"]),
        (AuthenticationFailed, &["28000", "28P01"]),
        (Other, &["57014", "25001", "40002", "55000", "P0001", "HY000", "", "531", "2314"]),
    ];

    #[test]
    fn sqlstates_map_to_their_kinds() {
        for (expected, sqlstates) in CASES {
            for sqlstate in *sqlstates {
                assert_eq!(classify_sqlstate(sqlstate), *expected, "{sqlstate}");
            }
        }
    }

    #[test]
    fn kind_predicates_match_sqlstate_classes() {
        let sqlstates = CASES.iter().flat_map(|(_, sqlstates)| *sqlstates);
        for sqlstate in sqlstates.filter(|sqlstate| sqlstate.len() == 5) {
            let kind = classify_sqlstate(sqlstate);
            let class = &sqlstate[..2];
            let is_contention = matches!(*sqlstate, "55P03" | "40001" | "40P01");
            assert_eq!(kind.is_invalid_data(), matches!(class, "22" | "23"), "{sqlstate}");
            assert_eq!(kind.is_invalid_statement(), matches!(class, "42" | "3F"), "{sqlstate}");
            assert_eq!(kind.is_contention(), is_contention, "{sqlstate}");
        }
    }
}
