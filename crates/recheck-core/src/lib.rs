//! The identifiers, message types, limits and configuration that all Recheck crates share.
//!
//! This crate performs no network I/O. It reads only the configuration file, and the environment
//! variables and files that the configuration references.

pub mod config;
mod draft;
mod envelope;
mod error;
mod ids;
pub mod limits;
mod reason;
pub mod settings;

pub use config::{Config, ConfigError, format_configured_names};
pub use draft::{Draft, DraftError, Event};
pub use envelope::{Envelope, Headers, MessageValidationError};
pub use error::{BoxError, ErrorKind, format_error_chain, sanitize_error_text};
pub use ids::{ConsumerName, InvalidName, MessageId, Pair, ProducerName, Topic};
pub use reason::Reason;
pub use settings::Settings;
