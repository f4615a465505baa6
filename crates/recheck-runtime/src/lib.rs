//! Infrastructure that Recheck's services share: task supervision, retry, readiness, buffering,
//! metrics, tracing, HTTP, TLS and authentication. It depends on no database driver or broker
//! client.

mod bisection;
mod buffer;
mod clock;
mod error;
mod health;
pub mod http;
mod limiter;
pub mod prometheus;
mod prune;
mod retry;
mod shutdown;
mod tasks;
pub mod tls;
mod token;
pub mod trace;
#[cfg(feature = "webhook")]
pub mod webhook;

pub use bisection::Bisection;
pub use buffer::Buffer;
pub use clock::Clock;
pub use error::StartError;
pub use health::Health;
pub use limiter::ConcurrencyLimiter;
pub use prune::compute_prune_interval;
pub use retry::RetrySupervisor;
pub use shutdown::ShutdownSignal;
pub use tasks::{Phase, RunningService, TaskFailed, Tasks};
pub use token::Tokens;
