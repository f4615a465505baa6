//! The producer's database: its schema, and the store implementations for its dialect.

#[cfg(test)]
mod conformance;
mod pruner;
mod sql_source;

use std::{collections::BTreeMap, sync::Arc};

use recheck_core::{
    Topic,
    settings::{ProducerSettings, TopicSettings},
};
use recheck_sql::{Dialect, Pool, Schema};

pub(crate) use self::{pruner::OutboxPruner, sql_source::SqlSource};
use crate::{
    ProducerMode,
    capture::CaptureInstaller,
    checkpoint::CheckpointStore,
    outbox::{OutboxCatalog, OutboxStore},
};

pub(crate) struct ProducerStore {
    pub(crate) pool: Pool,
    pub(crate) checkpoints: Arc<dyn CheckpointStore>,
    pub(crate) catalog: Arc<dyn OutboxCatalog>,
    /// One entry for each table topic and each outbox topic.
    pub(crate) sources: BTreeMap<Topic, Arc<SqlSource>>,
}

impl ProducerStore {
    /// Does not connect. Topics whose source is not in the database are ignored.
    pub(crate) fn new(
        pool: Pool,
        producer: &ProducerSettings,
        topics: &[Arc<TopicSettings>],
        mode: ProducerMode,
    ) -> Self {
        let sql_topics = topics.iter().filter(|topic| topic.source.is_sql()).cloned();
        match pool {
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) => Self::from_postgres(pool, producer, sql_topics, mode),
            #[cfg(feature = "mysql")]
            Pool::MySql(pool) => Self::from_mysql(&pool, producer, sql_topics, mode),
        }
    }

    #[cfg(feature = "postgres")]
    fn from_postgres(
        pool: sqlx::PgPool,
        producer: &ProducerSettings,
        topics: impl Iterator<Item = Arc<TopicSettings>>,
        mode: ProducerMode,
    ) -> Self {
        use crate::{
            capture::postgres::PostgresCaptureInstaller,
            checkpoint::postgres::PostgresCheckpointStore,
            outbox::postgres::{PostgresOutboxCatalog, PostgresOutboxStore, ReadTransactionCache},
        };

        let mut store = Self {
            pool: Pool::Postgres(pool.clone()),
            checkpoints: Arc::new(PostgresCheckpointStore { pool: pool.clone() }),
            catalog: Arc::new(PostgresOutboxCatalog { pool: pool.clone() }),
            sources: BTreeMap::new(),
        };
        let read_transactions = ReadTransactionCache::new(&pool);
        for topic in topics {
            let installer = PostgresCaptureInstaller::new(pool.clone(), topic.clone());
            let outbox = PostgresOutboxStore::new(
                pool.clone(),
                read_transactions.clone(),
                topic.clone(),
                producer.clock_margin,
            );
            store.add_source(topic, mode, installer, outbox);
        }
        store
    }

    /// MySQL's cursor does not compare clocks, so it needs none of the producer's settings.
    #[cfg(feature = "mysql")]
    fn from_mysql(
        application_pool: &sqlx::MySqlPool,
        _producer: &ProducerSettings,
        topics: impl Iterator<Item = Arc<TopicSettings>>,
        mode: ProducerMode,
    ) -> Self {
        use crate::{
            capture::mysql::MySqlCaptureInstaller,
            checkpoint::mysql::MySqlCheckpointStore,
            outbox::mysql::{MySqlOutboxCatalog, MySqlOutboxStore},
        };

        let pool = recheck_sql::mysql::create_internal_pool(application_pool);
        let mut store = Self {
            pool: Pool::MySql(pool.clone()),
            checkpoints: Arc::new(MySqlCheckpointStore { pool: pool.clone() }),
            catalog: Arc::new(MySqlOutboxCatalog { pool: pool.clone() }),
            sources: BTreeMap::new(),
        };
        for topic in topics {
            let installer = MySqlCaptureInstaller::new(pool.clone(), topic.clone());
            let outbox = MySqlOutboxStore::new(pool.clone(), topic.clone());
            store.add_source(topic, mode, installer, outbox);
        }
        store
    }

    fn add_source(
        &mut self,
        topic: Arc<TopicSettings>,
        mode: ProducerMode,
        installer: impl CaptureInstaller + 'static,
        outbox: impl OutboxStore + 'static,
    ) {
        let source = SqlSource {
            topic,
            mode,
            installer: Box::new(installer),
            outbox: Arc::new(outbox),
            catalog: self.catalog.clone(),
            checkpoints: self.checkpoints.clone(),
        };
        self.sources.insert(source.topic.name.clone(), Arc::new(source));
    }

    pub(crate) fn get_schema(&self) -> Schema {
        let migrations: &[&str] = match self.pool.dialect() {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => &[include_str!("../../migrations/postgres/1.sql")],
            #[cfg(feature = "mysql")]
            Dialect::MySql => &[include_str!("../../migrations/mysql/1.sql")],
        };
        Schema { store: "producer", migrations }
    }
}
