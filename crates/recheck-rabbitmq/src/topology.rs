//! The names and properties of the exchange and the queues.

use std::{collections::BTreeMap, time::Duration};

use recheck_core::{
    Pair,
    settings::{PairSettings, Settings, TopicSettings},
};
use recheck_transport::CallbackQueue;

/// The size limit of Recheck's internal queues, so that a stopped callback service cannot fill
/// the broker.
const INTERNAL_QUEUE_MAX_BYTES: u64 = 1 << 30;

/// The destination of a publish.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub(crate) exchange: String,
    pub(crate) routing_key: String,
}

impl Route {
    /// The route to one queue, through the default exchange.
    pub(crate) fn from_queue_name(queue_name: String) -> Self {
        Self { exchange: String::new(), routing_key: queue_name }
    }
}

/// A durable quorum queue of Recheck's, or a user-managed queue of any type.
#[derive(Debug, Clone)]
pub(crate) struct QueueSpec {
    pub(crate) name: String,
    pub(crate) max_bytes: u64,
    pub(crate) message_ttl: Option<Duration>,
    pub(crate) dead_letter_queue: Option<Box<QueueSpec>>,
    pub(crate) binding: Option<Route>,
    /// Recheck never declares, binds or deletes a user-managed queue.
    pub(crate) is_user_managed: bool,
}

/// The exchange and the queues of one namespace.
#[derive(Debug)]
pub(crate) struct Topology {
    settings: Settings,
    pairs_by_user_queue: BTreeMap<String, Pair>,
}

impl Topology {
    pub(crate) fn new(settings: &Settings) -> Self {
        let user_queues = settings.pairs.values().filter_map(|pair| {
            pair.user_queue.clone().map(|queue_name| (queue_name, pair.pair.clone()))
        });
        Self { settings: settings.clone(), pairs_by_user_queue: user_queues.collect() }
    }

    pub(crate) fn get_exchange_name(&self) -> &str {
        &self.settings.broker.namespace
    }

    /// Returns the route to every consumer of `topic`.
    pub(crate) fn build_topic_route(&self, topic: &TopicSettings) -> Route {
        match &topic.user_route {
            Some(route) => {
                Route { exchange: route.exchange.clone(), routing_key: route.routing_key.clone() }
            }
            None => Route {
                exchange: self.get_exchange_name().to_owned(),
                routing_key: topic.name.to_string(),
            },
        }
    }

    pub(crate) fn list_topic_routes(&self) -> Vec<Route> {
        self.settings.topics.values().map(|topic| self.build_topic_route(topic)).collect()
    }

    /// `pair` need not be in the configuration.
    pub(crate) fn build_work_queue_name(&self, pair: &Pair) -> String {
        let user_queue = self.settings.pairs.get(pair).and_then(|pair| pair.user_queue.clone());
        user_queue.unwrap_or_else(|| self.build_internal_work_queue_name(pair))
    }

    /// The name that the work queue of `pair` has unless it is user-managed.
    pub(crate) fn build_internal_work_queue_name(&self, pair: &Pair) -> String {
        format!("{}.work.{}.{}", self.get_exchange_name(), pair.topic, pair.consumer)
    }

    /// The inverse of [`Topology::build_work_queue_name`].
    pub(crate) fn find_pair_by_queue(&self, queue_name: &str) -> Option<Pair> {
        if let Some(pair) = self.pairs_by_user_queue.get(queue_name) {
            return Some(pair.clone());
        }
        let suffix = queue_name.strip_prefix(self.get_exchange_name())?.strip_prefix(".work.")?;
        let (topic, consumer) = suffix.split_once('.')?;
        Pair::parse(topic, consumer).ok()
    }

    pub(crate) fn build_work_queue(&self, pair: &PairSettings) -> QueueSpec {
        let is_user_managed = pair.user_queue.is_some();
        QueueSpec {
            name: self.build_work_queue_name(&pair.pair),
            max_bytes: pair.max_queue_bytes,
            message_ttl: None,
            dead_letter_queue: Some(self.build_callback_queue(CallbackQueue::DeadLetters).into()),
            binding: (!is_user_managed).then(|| self.build_topic_route(&pair.topic)),
            is_user_managed,
        }
    }

    /// Omits user-managed queues, since a missing one must not stop the topic's other pairs.
    pub(crate) fn list_internal_work_queues(&self, topic: &TopicSettings) -> Vec<QueueSpec> {
        self.settings
            .list_topic_pairs(&topic.name)
            .filter(|pair| pair.user_queue.is_none())
            .map(|pair| self.build_work_queue(pair))
            .collect()
    }

    /// The queue in which tickets wait for `delay`. RabbitMQ expires messages only at the head of
    /// a queue, so each delay needs its own.
    pub(crate) fn build_delay_queue(&self, delay: Duration) -> QueueSpec {
        QueueSpec {
            message_ttl: Some(delay),
            dead_letter_queue: Some(self.build_callback_queue(CallbackQueue::DueTickets).into()),
            ..self.build_internal_queue(&format!("delay.{}", delay.as_millis()))
        }
    }

    /// The queue that is non-empty while `pair` is paused.
    pub(crate) fn build_pause_queue(&self, pair: &Pair) -> QueueSpec {
        self.build_internal_queue(&format!("pause.{}.{}", pair.topic, pair.consumer))
    }

    pub(crate) fn build_callback_queue(&self, queue: CallbackQueue) -> QueueSpec {
        self.build_internal_queue(match queue {
            CallbackQueue::Reports => "status",
            CallbackQueue::DueTickets => "due",
            CallbackQueue::DeadLetters => "dead",
        })
    }

    /// Returns every queue that the configuration requires, once each, sorted by name.
    pub(crate) fn list_required_queues(&self) -> Vec<QueueSpec> {
        let mut queues =
            Vec::from(CallbackQueue::ALL.map(|queue| self.build_callback_queue(queue)));
        for pair in self.settings.pairs.values() {
            queues.extend([self.build_work_queue(pair), self.build_pause_queue(&pair.pair)]);
        }
        let topics = self.settings.topics.values();
        queues.extend(topics.map(|topic| self.build_delay_queue(topic.recheck_after)));
        queues.sort_by(|left, right| left.name.cmp(&right.name));
        queues.dedup_by(|left, right| left.name == right.name);
        queues
    }

    fn build_internal_queue(&self, suffix: &str) -> QueueSpec {
        QueueSpec {
            name: format!("{}.{suffix}", self.get_exchange_name()),
            max_bytes: INTERNAL_QUEUE_MAX_BYTES,
            message_ttl: None,
            dead_letter_queue: None,
            binding: None,
            is_user_managed: false,
        }
    }
}
