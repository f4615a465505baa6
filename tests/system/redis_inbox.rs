//! The Redis inbox.

use std::{
    future,
    sync::{Arc, Mutex},
};

use recheck::{Binding, Bytes, Effect, Failure, Message, Recheck};
use recheck_testkit::{Proxy, RedisServer, allocate_port, get_shared_redis};
use recheck_tests::*;
use reqwest::Url;

use crate::{BILLING, fixtures::*};

/// Also asserts that `recheck setup` rejects a `sql` sink on Redis.
async fn create_redis_system(redis_url: &str) -> TestSystem {
    let mut system = TestSystem::new().await;
    system.env.insert("BILLING_DB", redis_url.to_owned());
    system.assert_command_fails("setup", 2, "it has no transactions").await;
    system.remove_config_key("topics.orders.to.billing.sql");
    system
}

fn execute_redis_command(server: &RedisServer, command: &str) {
    let mut connection = redis::Client::open(server.get_url()).unwrap().get_connection().unwrap();
    redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).exec(&mut connection).unwrap();
}

/// Records the id of each call, and fails the first attempt at order 2.
#[derive(Clone, Default)]
struct RecordingEffect {
    called_ids: Arc<Mutex<Vec<String>>>,
    /// If set, no call returns.
    should_hang: bool,
}

impl RecordingEffect {
    async fn start_consumer(&self, system: &TestSystem) -> Recheck {
        let builder = Recheck::without_database(system.build_config(allocate_port()));
        builder
            .bind("orders", "billing", Binding::bytes_effect(self.clone()))
            .start()
            .await
            .unwrap()
    }

    fn get_sorted_ids(&self) -> Vec<String> {
        let mut ids = self.called_ids.lock().unwrap().clone();
        ids.sort();
        ids
    }
}

impl Effect<Bytes> for RecordingEffect {
    async fn handle(&self, message: &Message<Bytes>) -> Result<(), Failure> {
        self.called_ids.lock().unwrap().push(message.id().to_string());
        if self.should_hang {
            future::pending::<()>().await;
        }
        if has_id(message, "2") && message.attempt() == 1 {
            return Err(Failure::retry("transient failure"));
        }
        Ok(())
    }
}

#[tokio::test]
async fn inbox_deduplicates_releases_failed_claims_and_consumes_no_attempts_in_an_outage() {
    let proxy = Proxy::start(get_shared_redis().await.get_url()).await.unwrap();
    let mut system = create_redis_system(proxy.get_url()).await;
    system.merge_config("topics.orders.to.billing.max_attempts = 2");
    let effect = RecordingEffect::default();
    let _services = system.start_without_consumer().await;
    let _consumer = effect.start_consumer(&system).await;
    system.insert_orders(3).await;
    system.wait_for_count(BILLING, Counter::Confirmed, 3).await;
    system.run_successful_command("rewind orders --consumer billing --since 1h").await;
    system.wait_for_count(BILLING, Counter::Duplicates, 3).await;
    assert_eq!(effect.get_sorted_ids(), ["1", "2", "2", "3"]);
    assert_contains(&system.run_successful_command("doctor").await, "Redis 7");

    proxy.drop_connections();
    system.insert_orders(1).await;
    system.wait_for_finding(BILLING, "Redis").await;
    proxy.restore_connections();
    system.wait_for_count(BILLING, Counter::Confirmed, 4).await;
    assert_eq!(effect.get_sorted_ids(), ["1", "2", "2", "3", "4"]);
}

#[tokio::test]
async fn claimed_message_is_not_confirmed_and_is_processed_after_its_consumer_crashes() {
    let system = create_redis_system(get_shared_redis().await.get_url()).await;
    let hanging_effect = RecordingEffect { should_hang: true, ..RecordingEffect::default() };
    let working_effect = RecordingEffect::default();
    let _services = system.start_without_consumer().await;
    let hanging_consumer = hanging_effect.start_consumer(&system).await;
    system.insert_orders(1).await;
    wait_until("order 1 to be claimed", async || hanging_effect.get_sorted_ids() == ["1"]).await;
    let _working_consumer = working_effect.start_consumer(&system).await;
    for _ in 0..2 {
        publish_work_message(&system, "1", "").await;
    }
    // The claim's lease would expire within this time if it were not renewed.
    sleep_seconds(7.0).await;
    assert_eq!(hanging_effect.get_sorted_ids(), ["1"]);
    assert_eq!(working_effect.get_sorted_ids(), [""; 0]);
    assert_eq!(system.get_count(BILLING, Counter::Confirmed).await, 0);

    drop(hanging_consumer);
    system.wait_for_count(BILLING, Counter::Confirmed, 1).await;
    assert_eq!(working_effect.get_sorted_ids(), ["1"]);
}

#[tokio::test]
async fn poison_message_is_parked() {
    let system = create_redis_system(get_shared_redis().await.get_url()).await;
    let _services = system.start_without_consumer().await;
    let application = park_poison_message(&system).await;
    assert_contains(&application.read_output(), "handled 1");
    assert_contains(&application.read_output(), "handled 3");
}

#[tokio::test]
async fn keys_in_the_original_format_are_recognized() {
    let redis = get_shared_redis().await;
    let system = create_redis_system(redis.get_url()).await;
    let key_prefix = format!("{}:billing:orders:inbox", system.namespace);
    execute_redis_command(redis, &format!("SET {key_prefix}:1 processed"));
    execute_redis_command(redis, &format!("SET {key_prefix}:2 shed"));
    let effect = RecordingEffect::default();
    let _services = system.start_without_consumer().await;
    let _consumer = effect.start_consumer(&system).await;
    system.insert_orders(3).await;

    let is_complete =
        |status: &PairStatus| status.confirmed == 2 && status.duplicates == 1 && status.shed == 1;
    system.wait_for_status(BILLING, "an outcome for each order", is_complete).await;
    assert_eq!(effect.get_sorted_ids(), ["3"]);
}

#[tokio::test]
async fn consumer_reconnects_when_a_demoted_server_keeps_its_connections_open() {
    let (old_primary, new_primary) =
        tokio::try_join!(RedisServer::start(), RedisServer::start()).unwrap();
    let proxy = Proxy::start(old_primary.get_url()).await.unwrap();
    let system = create_redis_system(proxy.get_url()).await;
    let _services = system.start_without_consumer().await;
    let _consumer = RecordingEffect::default().start_consumer(&system).await;
    system.insert_orders(1).await;
    system.wait_for_count(BILLING, Counter::Confirmed, 1).await;

    let password = Url::parse(old_primary.get_url()).unwrap().password().unwrap().to_owned();
    execute_redis_command(&new_primary, &format!("CONFIG SET requirepass {password}"));
    execute_redis_command(&old_primary, &format!("REPLICAOF 127.0.0.1 {}", allocate_port()));
    proxy.redirect_new_connections(new_primary.get_url()).unwrap();
    system.insert_orders(2).await;
    system.wait_for_count(BILLING, Counter::Confirmed, 3).await;
}
