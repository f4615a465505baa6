//! Random names and passwords.

/// Returns `prefix` with a random suffix, for use as a database, schema or namespace name.
pub fn generate_unique_name(prefix: &str) -> String {
    format!("{prefix}_{:08x}", rand::random::<u32>())
}

pub(crate) fn generate_password() -> String {
    format!("{:032x}", rand::random::<u128>())
}
