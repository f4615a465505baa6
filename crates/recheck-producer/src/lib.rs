//! The producer reads committed messages from their source and publishes them: first when the
//! application or the relay supplies their ids, and again when the callback service requests a
//! redelivery.
//!
//! Each module imports only from those listed before it:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `source` | The public [`Source`] and [`HalfSource`] traits, and cursors |
//! | `capture` | Installing triggers, and detecting drift |
//! | `outbox` | Inserting, loading, listing, releasing and pruning messages |
//! | `checkpoint` | The pairs' checkpoints, and the relay's lease and cursor |
//! | `store` | Selecting the implementations for a database, and combining them into a [`Source`] |
//! | `publish` | The dispatcher, tickets, the relay, half messages and delayed messages |
//! | `grpc` | The service that the callback service calls |
//! | `producer` | Assembly, setup and startup |
//!
//! Enable at least one of the features `postgres` and `mysql`.

mod capture;
mod checkpoint;
mod grpc;
mod mode;
mod outbox;
mod producer;
mod publish;
mod source;
mod store;
#[cfg(test)]
mod test_support;

pub use mode::ProducerMode;
pub use producer::{Producer, SetupSql};
pub use publish::{Prepared, ProducerHandle};
pub use source::{Cursor, Found, HalfSource, Listed, Loaded, Page, Source, TransactionOutcome};
