//! What Recheck's services need from a message broker, independent of any one broker.
//!
//! [`Transport`] is the sum of five narrower traits, so that a worker can be given only the
//! capability that it uses. Every implementation obeys these rules, which the conformance suite
//! checks:
//!
//! - No method retries. A call succeeds, or fails after a bounded time, and the next call
//!   reconnects. A publish that fails may still have reached the broker.
//! - Methods named `get_*`, `is_*`, `find_*` and `check_*` change nothing on the broker.
//! - Publishers and subscriptions create the queues that they need, so they recover from a broker
//!   that has lost its data.

#[cfg(feature = "testing")]
pub mod conformance;
pub mod drain;
mod error;
#[cfg(feature = "testing")]
pub mod memory;
mod publish;
mod queues;
mod subscribe;

use std::time::Duration;

pub use crate::{
    error::{TransportError, TransportErrorKind},
    publish::{OutgoingMessage, PublishOutcome, PublisherFactory, ReportPublisher, TopicPublisher},
    queues::{PauseFlags, QueueMonitor, QueueStats, TopologyManager, TopologyReport},
    subscribe::{
        CallbackContent, CallbackDelivery, CallbackQueue, DeadLetteredMessage, DeliveryId,
        MessageDelivery, ReceivedMessage, Subscriber, Subscription,
    },
};

/// How long one broker operation may take before the broker counts as unavailable.
pub const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);

/// A message broker. An `Arc<dyn Transport>` coerces to an `Arc` of any of its supertraits.
pub trait Transport:
    PublisherFactory + Subscriber + PauseFlags + QueueMonitor + TopologyManager
{
    /// Returns the broker's name for the `messaging.system` attribute of trace spans.
    fn get_system_name(&self) -> &'static str;
}
