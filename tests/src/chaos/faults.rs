//! The faults that a chaos run injects, and their random distribution.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::{LOSSLESS_PAIRS, environment::SERVICES};

/// Longer than every timeout and heartbeat interval.
const LONG_FAULT_MILLIS: u64 = 25_000;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// Sends `SIGKILL` to a service's replica with this index, and restarts it after the duration.
    Kill(&'static str, usize, Duration),
    /// Kills and restarts the broker.
    RestartBroker,
    /// Kills the broker, and restarts it without its data.
    WipeBroker,
    /// Crashes and restarts the producer's (0), the consumers' (1) or the ledger's (2) server.
    CrashDatabase(usize),
    Purge(Queue),
    Delete(Queue),
    /// Closes the link's connections, and rejects new ones for the duration.
    Cut(Link, Duration),
    /// Stops forwarding the link's bytes for the duration.
    Freeze(Link, Duration),
    /// Runs `recheck pause` on a pair, and `recheck resume` after the duration.
    Pause(&'static str, Duration),
    /// Rewinds a pair by two seconds, although its consumer has lost no data.
    Rewind(&'static str),
}

impl Fault {
    pub(super) fn generate_random(rng: &mut StdRng) -> Self {
        let millis =
            if rng.random_ratio(1, 15) { LONG_FAULT_MILLIS } else { rng.random_range(200..4000) };
        let duration = Duration::from_millis(millis);
        let pair = LOSSLESS_PAIRS.choose(rng).unwrap();
        let work_queue = Queue::Work(pair);
        let queues = [work_queue, work_queue, work_queue, Queue::Status, Queue::Delay, Queue::Due];
        let queue = *queues.choose(rng).unwrap();
        let link = *Link::ALL.choose(rng).unwrap();
        match rng.random_range(0..22) {
            0..6 => Self::Kill(SERVICES.choose(rng).unwrap(), rng.random_range(0..2), duration),
            6 => Self::RestartBroker,
            7 => Self::WipeBroker,
            8..11 => Self::CrashDatabase(rng.random_range(0..3)),
            11..13 => Self::Purge(queue),
            13..15 => Self::Delete(queue),
            15..17 => Self::Cut(link, duration),
            17 => Self::Pause(pair, duration),
            18 => Self::Rewind(pair),
            _ => Self::Freeze(link, duration),
        }
    }
}

/// A queue that a fault can purge or delete.
#[derive(Debug, Clone, Copy)]
pub enum Queue {
    /// The work queue of a pair.
    Work(&'static str),
    Status,
    Delay,
    Due,
}

impl Queue {
    /// Returns the queue's name without the namespace.
    pub(super) fn to_name_suffix(self) -> String {
        match self {
            Self::Work(pair) => format!("work.{}", pair.replace('/', ".")),
            Self::Status => "status".to_owned(),
            Self::Delay => "delay.2000".to_owned(),
            Self::Due => "due".to_owned(),
        }
    }
}

/// The connections from one kind of service to one server. Each link has its own proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    ProducerBroker,
    ConsumerBroker,
    CallbackBroker,
    ProducerDatabase,
    ConsumerDatabase,
    CallbackLedger,
    CallbackProducer,
}

impl Link {
    pub(super) const ALL: [Self; 7] = [
        Self::ProducerBroker,
        Self::ConsumerBroker,
        Self::CallbackBroker,
        Self::ProducerDatabase,
        Self::ConsumerDatabase,
        Self::CallbackLedger,
        Self::CallbackProducer,
    ];

    /// Returns the name of the environment variable that holds the server's URL.
    pub(super) fn get_url_variable(self) -> &'static str {
        match self {
            Self::ProducerBroker | Self::ConsumerBroker | Self::CallbackBroker => "AMQP_URL",
            Self::ProducerDatabase => "SHOP_DB",
            Self::ConsumerDatabase => "BILLING_DB",
            Self::CallbackLedger => "LEDGER_URL",
            Self::CallbackProducer => "SHOP_URL",
        }
    }

    /// Returns whether the service with the command line `service` connects through this link.
    pub(super) fn is_used_by(self, service: &str) -> bool {
        match self {
            Self::ProducerBroker | Self::ProducerDatabase => service.starts_with("producer"),
            Self::ConsumerBroker | Self::ConsumerDatabase => {
                service.starts_with("consumer") || service.starts_with("application")
            }
            Self::CallbackBroker | Self::CallbackLedger | Self::CallbackProducer => {
                service.starts_with("callback")
            }
        }
    }
}
