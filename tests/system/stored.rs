//! Compatibility with stored data. Data from earlier releases is read without loss, and data from
//! later releases is rejected. `tests/src/stored/scenario.rs` describes the recorded messages.

use std::{fs, path::Path};

use recheck_testkit::get_shared_postgres;
use recheck_tests::{stored::restore_stores, *};
use sqlx::SqlitePool;

use crate::{BILLING, fixtures::*};

const PAYMENTS: &str = "payments/billing";

async fn assert_recorded_versions_are_compatible(engine: Engine) {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("stored")).unwrap();
    let version_directories: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!version_directories.is_empty());
    for version_directory in version_directories {
        let input_directory = version_directory.join(format!("{engine:?}").to_lowercase());
        let system = restore_stores(engine, &input_directory).await;
        let _callback = system.start_service(CALLBACK).await;
        assert_ledger_and_queued_reports_are_loaded(&system).await;
        let _consumer = system.start_service(CONSUMER).await;
        system.assert_processed_once(BILLING, 5).await;
        let _producer = system.start_service(PRODUCER).await;
        assert_remaining_messages_are_delivered(&system).await;
        assert_replay_preserves_deduplication_and_order(&system).await;
    }
}

async fn assert_ledger_and_queued_reports_are_loaded(system: &TestSystem) {
    system.wait_for_count(BILLING, Counter::Confirmed, 4).await;
    system.wait_for_queue_stats("due", QueueStats { message_count: 0, consumer_count: 1 }).await;
    assert_eq!(system.get_counts(PAYMENTS, [Counter::Parked, Counter::Held]).await, [1, 1]);
    let parked = system.list_parked("--topic orders").await.messages.remove(0);
    assert_eq!(parked.id, "4");
    // The recorded error contains the name of the violated constraint.
    assert_contains(&parked.error, "fussy");
    assert_contains(&system.run_successful_command("actions").await, "resume");
}

async fn assert_remaining_messages_are_delivered(system: &TestSystem) {
    system.assert_processed_once(BILLING, 7).await;
    system.assert_processed_once("reminders/billing", 1).await;
    let deleted_row_bodies =
        system.billing_db.fetch_rows("SELECT body FROM effects WHERE id = '5'").await;
    assert_eq!(deleted_row_bodies, [r#"{"id":5,"sku":"é5"}"#]);
    let counts = system.get_counts(BILLING, [Counter::Duplicates, Counter::Parked]).await;
    assert_eq!(counts, [0, 1], "confirmed messages must not be resent");
    let dead_letter_count = system.get_system_status().await.dead_letters;
    assert_eq!(dead_letter_count, 1, "every queued message must be parsed");
}

async fn assert_replay_preserves_deduplication_and_order(system: &TestSystem) {
    publish_work_message(system, "1", "").await;
    system.wait_for_count(BILLING, Counter::Duplicates, 1).await;
    system.run_successful_command("parked replay --all").await;
    system.assert_processed_once(BILLING, 8).await;
    system.assert_processed_once(PAYMENTS, 2).await;
    let payments_sql = "SELECT id FROM effects WHERE topic = 'payments' ORDER BY n";
    assert_eq!(system.billing_db.fetch_rows(payments_sql).await, ["a", "b"]);
    let delayed_sql = "SELECT id FROM recheck_outbox WHERE deliver_at IS NOT NULL";
    assert_eq!(system.shop_db.fetch_rows(delayed_sql).await, ["late"]);
}

#[tokio::test]
async fn recorded_versions_load_on_postgres() {
    assert_recorded_versions_are_compatible(Engine::Postgres).await;
}

#[tokio::test]
async fn recorded_versions_load_on_mysql_and_sqlite() {
    assert_recorded_versions_are_compatible(Engine::MySql).await;
}

#[tokio::test]
async fn recorded_versions_load_on_mariadb_and_sqlite() {
    assert_recorded_versions_are_compatible(Engine::MariaDb).await;
}

async fn source_and_inbox_with_a_newer_schema_version_are_rejected(system: TestSystem) {
    system.run_setup().await;
    for (database, store_name, service) in
        [(&system.shop_db, "producer", PRODUCER), (&system.billing_db, "inbox", CONSUMER)]
    {
        database.execute(&format!("INSERT INTO recheck_schema VALUES ('{store_name}', 99)")).await;
        let expected_error = format!("the {store_name} tables are at version 99");
        system.assert_command_fails(service, 2, &expected_error).await;
    }
}

on_engines!(
    [on_postgres: Postgres, on_mysql: MySql]
    source_and_inbox_with_a_newer_schema_version_are_rejected
);

#[tokio::test]
async fn ledger_with_a_newer_schema_version_is_rejected() {
    const EXPECTED_ERROR: &str =
        "the ledger tables are at version 99, and this release knows 1; upgrade Recheck";
    let mut system = TestSystem::new().await;
    system.merge_config("callback.ledger = 'sqlite:newer.db'");
    let sqlite_url = format!("sqlite:{}?mode=rwc", system.get_path("newer.db").display());
    let sqlite_pool = SqlitePool::connect(&sqlite_url).await.unwrap();
    sqlx::raw_sql("PRAGMA user_version = 99").execute(&sqlite_pool).await.unwrap();
    sqlite_pool.close().await;
    system.assert_command_fails(CALLBACK, 2, EXPECTED_ERROR).await;

    let ledger_pool = system.use_postgres_ledger(get_shared_postgres().await).await;
    system.run_setup().await;
    execute_sql(&ledger_pool, "INSERT INTO recheck_schema VALUES ('ledger', 99)").await;
    system.assert_command_fails(CALLBACK, 2, EXPECTED_ERROR).await;
}
