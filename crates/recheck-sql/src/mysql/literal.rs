//! Formats values as SQL literals.

use std::fmt::Write;

use chrono::{DateTime, Utc};

use crate::join_with_commas;

/// Formats any bytes as a hexadecimal literal, such as `x'4f4b'`.
pub fn format_hex_literal(value: impl AsRef<[u8]>) -> String {
    let bytes = value.as_ref();
    let mut literal = String::with_capacity(2 * bytes.len() + 3) + "x'";
    for byte in bytes {
        _ = write!(literal, "{byte:02x}");
    }
    literal + "'"
}

/// Formats the contents of `IN (…)`. If `values` is empty, the list matches no row.
pub fn format_in_list<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> String {
    let list = join_with_commas(values.into_iter().map(format_hex_literal));
    if list.is_empty() { "NULL".to_owned() } else { list }
}

/// Formats `time` as a UTC literal with microsecond precision.
pub fn format_time_literal(time: DateTime<Utc>) -> String {
    time.format("'%F %T%.6f'").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_need_no_escaping() {
        assert_eq!(format_in_list(["", "\0'\\"]), "x'', x'00275c'");
        assert_eq!(format_in_list([""; 0]), "NULL");
        let time = DateTime::from_timestamp_micros(1_000_002).unwrap();
        assert_eq!(format_time_literal(time), "'1970-01-01 00:00:01.000002'");
    }
}
