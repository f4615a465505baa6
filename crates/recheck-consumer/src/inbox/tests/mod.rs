//! The conformance suite of `InboxStore`, `Claim` and `ReorderBuffer`.

mod claims;
mod reorder_buffer;
mod transactions;

use std::{path::Path, sync::Arc};

use recheck_core::settings::ConfigValue;
use recheck_sql::Pool;
use recheck_testkit::{Engine, create_shared_database, generate_unique_name, get_shared_redis};

use super::{Claim, InboxDatabase, InboxStore, RedisClient, StoreFactory, memory::MemoryStore};
use crate::test_support::{create_settings, get_pair_settings};

/// An empty inbox on one kind of server.
pub(crate) struct InboxFixture {
    /// The store of the pair `orders/billing`.
    pub(crate) store: Box<dyn InboxStore>,
    /// The stores of another consumer and of another topic, on the same server.
    other_stores: Vec<Box<dyn InboxStore>>,
}

impl InboxFixture {
    pub(crate) async fn with_engine(engine: Engine) -> Self {
        let url = create_config_value(&create_shared_database(engine).await);
        let database = InboxDatabase::Sql(Pool::from_config(&url, 8).unwrap());
        database.migrate_schema("database").await.unwrap();
        Self::from_database(&database)
    }

    async fn with_redis() -> Self {
        let url = create_config_value(get_shared_redis().await.get_url());
        let client = RedisClient::from_config(&url, &generate_unique_name("test")).unwrap();
        Self::from_database(&InboxDatabase::Redis(client))
    }

    async fn with_memory_store() -> Self {
        tokio::time::pause();
        Self { store: Box::<MemoryStore>::default(), other_stores: Vec::new() }
    }

    fn from_database(database: &InboxDatabase) -> Self {
        let factory = StoreFactory::new(database, None);
        let create_store = |topic, consumer| {
            let mut settings = Arc::unwrap_or_clone(get_pair_settings(&create_settings("", "")));
            settings.pair = recheck_core::Pair::parse(topic, consumer).unwrap();
            factory.create_store(&settings)
        };
        Self {
            store: create_store("orders", "billing"),
            other_stores: vec![
                create_store("orders", "shipping"),
                create_store("refunds", "billing"),
            ],
        }
    }

    async fn claim_ids(&self, ids: &[&str]) -> Box<dyn Claim> {
        self.store.claim_ids(ids).await.unwrap().expect("another claim holds one of the ids")
    }

    /// Claims and commits `ids`, and returns those that were new, sorted.
    async fn commit_ids(&self, ids: &[&str]) -> Vec<String> {
        let claim = self.claim_ids(ids).await;
        let mut new_ids = claim.get_new_ids().to_vec();
        if !new_ids.is_empty() {
            claim.commit().await.unwrap();
        }
        new_ids.sort();
        new_ids
    }
}

fn create_config_value(url: &str) -> ConfigValue {
    ConfigValue::new("database", Some(url.into()), Path::new(""))
}

/// Defines one test for each function of a `suite` module, on the fixture that `$fixture` creates.
macro_rules! define_tests {
    ($fixture:expr; $($suite:ident),+) => { $(define_tests!(@suite $suite, $fixture);)+ };
    (@suite claims, $fixture:expr) => {
        define_tests!(@tests claims, $fixture,
            committed_ids_are_duplicates,
            rolled_back_ids_are_new_again,
            empty_claim_succeeds,
            ids_are_compared_as_bytes,
            pairs_do_not_share_ids,
            skip_reasons_are_stored,
            open_claim_excludes_others_until_it_is_dropped,
            crash_counts_are_incremented_and_cleared
        );
    };
    (@suite reorder_buffer, $fixture:expr) => {
        define_tests!(@tests reorder_buffer, $fixture,
            only_committed_ids_count_as_processed,
            successors_are_loaded_in_order_of_depth,
            successor_count_is_limited,
            copy_with_the_higher_attempt_is_kept,
            held_messages_are_deleted_by_predecessor,
            processed_predecessors_are_listed,
            pruning_deletes_expired_and_superseded_rows
        );
    };
    (@suite transactions, $fixture:expr) => {
        define_tests!(@tests transactions, $fixture,
            handler_writes_commit_and_roll_back_with_the_claim,
            commit_fails_after_the_handler_ended_the_transaction
        );
    };
    (@tests $suite:ident, $fixture:expr, $($test:ident),+) => {$(
        #[tokio::test]
        async fn $test() {
            $suite::$test($fixture.await).await;
        }
    )+};
}

mod postgres {
    use super::*;
    define_tests!(InboxFixture::with_engine(Engine::Postgres); claims, reorder_buffer, transactions);
}

mod mysql {
    use super::*;
    define_tests!(InboxFixture::with_engine(Engine::MySql); claims, reorder_buffer, transactions);
}

mod mariadb {
    use super::*;
    define_tests!(InboxFixture::with_engine(Engine::MariaDb); claims, reorder_buffer, transactions);
}

mod redis {
    use super::*;
    define_tests!(InboxFixture::with_redis(); claims);
}

mod memory {
    use super::*;
    define_tests!(InboxFixture::with_memory_store(); claims, reorder_buffer);
}
