//! End-to-end reliable messaging on RabbitMQ: every message that a service commits is processed
//! by each of its consumers, once.
//!
//! This crate embeds the producer and the consumer in an application. The callback service, which
//! repairs what is lost, runs beside it as `recheck callback`.
//!
//! ```no_run
//! use recheck::{Config, Event, Failure, Handler, Message, Recheck, Tx};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Paid {
//!     order: i64,
//! }
//!
//! impl Event for Paid {
//!     const TOPIC: &str = "payments";
//! }
//!
//! struct Billing;
//!
//! impl Handler<Paid> for Billing {
//!     async fn handle(&self, tx: &mut Tx, paid: &Message<Paid>) -> Result<(), Failure> {
//!         let invoice = sqlx::query("INSERT INTO invoices (order_id) VALUES ($1)");
//!         invoice.bind(paid.order).execute(&mut **tx).await?;
//!         Ok(())
//!     }
//! }
//!
//! # async fn run(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::load("recheck.toml")?;
//! let recheck =
//!     Recheck::builder(config, pool).producer("shop").handle("billing", Billing).start().await?;
//!
//! let mut tx = recheck.begin().await?;
//! tx.send(&Paid { order: 42 }).await?;
//! tx.commit().await?;
//!
//! recheck.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Cargo features
//!
//! All of these are enabled by default. A build needs at least one service, one SQL database and
//! one broker.
//!
//! | Kind | Features |
//! |---|---|
//! | Services | `producer`, `consumer` |
//! | SQL databases | `postgres`, `mysql` (MySQL and MariaDB) |
//! | Other inboxes | `redis` |
//! | Brokers | `rabbitmq` |
#![warn(missing_docs)]

mod builder;
mod client;
#[cfg(feature = "standalone")]
#[doc(hidden)]
pub mod standalone;
mod transport;

pub use bytes::Bytes;
#[cfg(feature = "consumer")]
pub use recheck_consumer::{BatchHandler, Binding, Effect, Failure, Handler, Message};
pub use recheck_core::{
    Config, ConfigError, Draft, DraftError, ErrorKind, Event, Headers, InvalidName, MessageId,
    MessageValidationError, Topic,
};
pub use recheck_runtime::{StartError, TaskFailed};
pub use recheck_sql::{DefaultEngine, Engine, Receipt, SendError, Tx};

pub use crate::{builder::Builder, client::Recheck};

/// The tables of `recheck.toml`, for building a [`Config`] in code.
pub mod config {
    pub use recheck_core::{
        ConsumerName, ProducerName,
        config::{
            AlertsConfig, BrokerConfig, CallbackConfig, ConsumerConfig, Mode, PairConfig,
            ProducerConfig, Setting, TlsConfig, TopicConfig,
        },
    };
}

/// The largest input that Recheck accepts.
pub mod limits {
    pub use recheck_core::limits::{BODY_BYTES, ERROR_BYTES, HEADER_BYTES, ID_BYTES, NAME_BYTES};
}

/// The traits and types of a custom source.
#[cfg(feature = "producer")]
pub mod source {
    pub use async_trait::async_trait;
    pub use recheck_core::{BoxError, Envelope};
    pub use recheck_producer::{
        Cursor, Found, HalfSource, Listed, Loaded, Page, Prepared, Source, TransactionOutcome,
    };
}

/// Runs a handler in a test, without a broker.
#[cfg(feature = "consumer")]
pub mod testing {
    pub use recheck_consumer::{Harness, Outcome};
}
