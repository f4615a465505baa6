//! The consumer. It records each message in the inbox and runs its handler in one transaction,
//! then reports the outcome to the callback service.
//!
//! For each pair, `worker` receives deliveries and passes them to `scheduler`, which decides what
//! runs next. `execution` runs each batch against the `inbox` and a handler or one of the `sinks`,
//! and `reports` sends the outcomes.

mod binding;
mod consumer;
mod execution;
mod failure;
mod handler;
mod harness;
mod inbox;
mod outcome;
mod reports;
mod scheduler;
mod sinks;
#[cfg(test)]
mod test_support;
mod worker;

#[cfg(feature = "redis")]
pub use crate::inbox::RedisClient;
pub use crate::{
    binding::Binding,
    consumer::Consumer,
    failure::Failure,
    handler::{BatchHandler, Effect, Handler, Message},
    harness::{Harness, Outcome},
    inbox::{InboxDatabase, generate_setup_sql},
};
