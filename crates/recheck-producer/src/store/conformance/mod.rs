//! The conformance suite of the store traits, which runs on PostgreSQL, MySQL and MariaDB.

/// Runs each of the enclosing module's functions `$test` once for each database engine.
macro_rules! test_on_each_engine {
    ($($test:ident),+ $(,)?) => {
        test_on_each_engine!(@module postgres, Postgres, $($test),+);
        test_on_each_engine!(@module mysql, MySql, $($test),+);
        test_on_each_engine!(@module mariadb, MariaDb, $($test),+);
    };
    (@module $module:ident, $engine:ident, $($test:ident),+) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test(recheck_testkit::Engine::$engine).await;
                }
            )+
        }
    };
}

mod capture;
mod checkpoint;
mod outbox;

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, SubsecRound, Utc};
use recheck_core::{Envelope, settings::TopicSettings};
use recheck_sql::{AnyConnection, Pool};
use recheck_testkit::{Engine, create_shared_database};
use sqlx::{AssertSqlSafe, MySql, Postgres, Transaction};

use super::{ProducerStore, SqlSource};
use crate::{
    ProducerMode,
    outbox::insert_message,
    source::{Cursor, Loaded, Source},
    test_support::{parse_id, resolve_settings},
};

/// Exceeds the fixture's `clock_margin`, so that timestamps on either side of it are distinct.
const CLOCK_SEPARATION: Duration = Duration::from_millis(20);

/// The stores of the topic `orders`, in a new database.
struct StoreFixture {
    application_pool: Pool,
    topic: Arc<TopicSettings>,
    store: ProducerStore,
    source: Arc<SqlSource>,
}

enum TestTransaction {
    Postgres(Transaction<'static, Postgres>),
    MySql(Transaction<'static, MySql>),
}

impl TestTransaction {
    async fn commit(self) {
        match self {
            Self::Postgres(transaction) => transaction.commit().await.unwrap(),
            Self::MySql(transaction) => transaction.commit().await.unwrap(),
        }
    }
}

/// The result of listing until no page remains.
struct Listing {
    /// Sorted, with duplicates retained.
    ids: Vec<String>,
    cursor: Cursor,
}

impl StoreFixture {
    /// Creates and migrates a database, without installing the capture.
    async fn create(engine: Engine, topic_config: serde_json::Value) -> Self {
        let url = create_shared_database(engine).await;
        let pool = match engine {
            Engine::Postgres => Pool::Postgres(sqlx::Pool::connect_lazy(&url).unwrap()),
            Engine::MySql | Engine::MariaDb => Pool::MySql(sqlx::Pool::connect_lazy(&url).unwrap()),
        };
        let fixture = Self::from_pool(pool, topic_config, ProducerMode::Embedded);
        fixture.store.get_schema().migrate(&fixture.store.pool, "database").await.unwrap();
        fixture
    }

    /// Like [`Self::create`], then installs the capture and registers the consumers.
    async fn create_installed(engine: Engine, topic_config: serde_json::Value) -> Self {
        let fixture = Self::create(engine, topic_config).await;
        fixture.install_capture().await;
        fixture
    }

    fn from_pool(
        application_pool: Pool,
        topic_config: serde_json::Value,
        mode: ProducerMode,
    ) -> Self {
        let settings = resolve_settings("orders", topic_config);
        let topic = settings.topics["orders"].clone();
        let topics = std::slice::from_ref(&topic);
        let store =
            ProducerStore::new(application_pool.clone(), &settings.producers["shop"], topics, mode);
        Self { application_pool, topic, source: store.sources["orders"].clone(), store }
    }

    async fn install_capture(&self) {
        self.source.installer.install_triggers().await.unwrap();
        let end_cursor = self.source.end().await.unwrap();
        let checkpoints = &self.store.checkpoints;
        checkpoints
            .register_consumers(&self.topic, &self.topic.consumers, &end_cursor)
            .await
            .unwrap();
    }

    async fn execute_sql(&self, sql: &str) {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        match &self.application_pool {
            Pool::Postgres(pool) => query.execute(pool).await.map(drop).unwrap(),
            Pool::MySql(pool) => query.execute(pool).await.map(drop).unwrap(),
        }
    }

    /// Inserts `message` in a new transaction, which stays open.
    async fn begin_insert(
        &self,
        message: &Envelope,
        deliver_at: Option<DateTime<Utc>>,
    ) -> sqlx::Result<TestTransaction> {
        let mut transaction = match &self.application_pool {
            Pool::Postgres(pool) => TestTransaction::Postgres(pool.begin().await?),
            Pool::MySql(pool) => TestTransaction::MySql(pool.begin().await?),
        };
        let connection = match &mut transaction {
            TestTransaction::Postgres(transaction) => AnyConnection::Postgres(transaction),
            TestTransaction::MySql(transaction) => AnyConnection::MySql(transaction),
        };
        insert_message(connection, &self.topic.name, message, deliver_at).await?;
        Ok(transaction)
    }

    async fn commit_message(&self, message: &Envelope) {
        self.begin_insert(message, None).await.unwrap().commit().await;
    }

    async fn commit_ids(&self, ids: &[&str]) {
        for id in ids {
            self.commit_message(&build_message(id)).await;
        }
    }

    /// Returns the loaded messages sorted by id. Panics if one is deferred or unpublishable.
    async fn load_messages(&self, ids: &[&str]) -> Vec<Envelope> {
        let ids: Vec<_> = ids.iter().copied().map(parse_id).collect();
        let to_message = |loaded| match loaded {
            Loaded::Message(message) => message,
            other => panic!("expected a message, loaded {other:?}"),
        };
        let mut messages: Vec<_> =
            self.source.load(&ids).await.unwrap().into_iter().map(to_message).collect();
        messages.sort_by(|left, right| left.id.cmp(&right.id));
        messages
    }

    async fn load_ids(&self, ids: &[&str]) -> Vec<String> {
        self.load_messages(ids).await.iter().map(|message| message.id.to_string()).collect()
    }

    /// Lists in pages of two, as the sweep does.
    async fn list_to_end(&self, after: &Cursor) -> Listing {
        let mut listing = Listing { ids: Vec::new(), cursor: after.clone() };
        loop {
            let page = self.source.list(&listing.cursor, 2).await.unwrap();
            assert!(page.messages.len() <= 2);
            listing.ids.extend(page.messages.iter().map(|listed| listed.id.to_string()));
            listing.cursor = page.cursor;
            if !page.more {
                listing.ids.sort();
                return listing;
            }
        }
    }

    /// Backfills in pages of two, and returns the sorted ids.
    async fn list_backfill_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        let mut next_cursor = Some(String::new());
        while let Some(cursor) = next_cursor {
            let page = self.source.outbox.list_backfill_page(&cursor, 2).await.unwrap();
            ids.extend(page.ids.iter().map(ToString::to_string));
            next_cursor = page.next_cursor;
        }
        ids.sort();
        ids
    }
}

/// Truncated to microseconds, the precision of both databases.
fn get_current_time() -> DateTime<Utc> {
    Utc::now().trunc_subsecs(6)
}

fn build_message(id: &str) -> Envelope {
    Envelope::new(parse_id(id), "{}", get_current_time())
}

fn build_keyed_message(id: &str, key: &str) -> Envelope {
    let mut message = build_message(id);
    message.key = Some(key.to_owned());
    message
}
