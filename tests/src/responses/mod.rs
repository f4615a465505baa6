//! The JSON that the admin API, the CLI's `--json` flag and the alert webhook produce.
//!
//! These types deliberately duplicate the product's, and have no `#[serde(default)]`: if the product
//! renames a field or an enum value, deserialization fails.

mod alerts;
mod audit;
mod message;
mod operations;
mod parked;
mod status;

pub use self::{alerts::*, audit::*, message::*, operations::*, parked::*, status::*};

/// Deserializes an `Option` field whose key must be present. By default serde reads a missing key
/// as `None`, which would hide a renamed field.
fn deserialize_nullable<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    serde::Deserialize::deserialize(deserializer)
}
