//! A benchmark case: one pipeline with one workload.

use recheck_testkit::Engine;

/// What publishes the orders. The `baselines` module describes the first four variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProducerKind {
    Unprotected,
    Textbook,
    Relay,
    Literal,
    /// Recheck's library.
    Embedded,
    /// `recheck producer`.
    Standalone,
    /// Nothing is published, so that the case measures only the overhead of the triggers.
    Disabled,
}

/// How the application stores an order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    /// One `INSERT` in an explicit transaction.
    Transaction,
    /// One `INSERT` without an explicit transaction.
    Autocommit,
    /// An `INSERT` followed by an `UPDATE` of the same row.
    InsertAndUpdate,
    /// One `INSERT` and an outbox message in the same transaction.
    Outbox,
    /// Like `Outbox`, and ordered within each of 1,000 keys.
    OrderedOutbox,
    /// No application database is used.
    InMemory,
}

/// What processes the orders.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConsumerKind {
    BatchHandler,
    PlainHandler,
    /// `recheck consumer` with an `sql` sink.
    SqlSink,
    /// `recheck consumer` with a `url` sink.
    UrlSink,
    /// A no-op effect without an inbox.
    NoopEffect,
}

impl ConsumerKind {
    /// Whether the consumer runs as a separate process.
    pub(crate) fn is_standalone(self) -> bool {
        matches!(self, Self::SqlSink | Self::UrlSink)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// The names of the cases that the report compares this one with.
    pub(crate) baseline_names: &'static [&'static str],
    pub(crate) producer: ProducerKind,
    pub(crate) write_mode: WriteMode,
    pub(crate) consumer: ConsumerKind,
    pub(crate) engine: Engine,
    pub(crate) has_postgres_ledger: bool,
    pub(crate) has_triggers: bool,
    pub(crate) order_count: u64,
    pub(crate) body_bytes: usize,
    /// The number of topics that share the load. Each has one consumer.
    pub(crate) pair_count: u64,
    pub(crate) sweep_interval_seconds: u32,
    /// The number of rows in the ledger and in the inbox before the run. If it is not 0, message
    /// ids are random.
    pub(crate) preloaded_row_count: u32,
    /// Orders per second, or `None` for the maximum throughput.
    pub(crate) target_rate: Option<u32>,
}

impl Case {
    pub(crate) fn new(
        name: &'static str,
        producer: ProducerKind,
        consumer: ConsumerKind,
        baseline_names: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            baseline_names,
            producer,
            write_mode: WriteMode::Transaction,
            consumer,
            engine: Engine::Postgres,
            has_postgres_ledger: false,
            has_triggers: matches!(producer, ProducerKind::Embedded | ProducerKind::Standalone),
            order_count: match consumer {
                ConsumerKind::PlainHandler | ConsumerKind::UrlSink => 15_000,
                _ => 50_000,
            },
            body_bytes: 256,
            pair_count: 1,
            sweep_interval_seconds: 2,
            preloaded_row_count: 0,
            target_rate: None,
        }
    }

    pub(crate) fn with_write_mode(self, write_mode: WriteMode) -> Self {
        Self { write_mode, ..self }
    }

    pub(crate) fn with_order_count(self, order_count: u64) -> Self {
        Self { order_count, ..self }
    }

    pub(crate) fn is_recheck(&self) -> bool {
        matches!(self.producer, ProducerKind::Embedded | ProducerKind::Standalone)
    }

    /// Returns the name of the topic at `index` modulo `pair_count`.
    pub(crate) fn format_topic_name(&self, index: u64) -> String {
        if self.pair_count == 1 {
            "orders".to_owned()
        } else {
            format!("orders{}", index % self.pair_count)
        }
    }
}
