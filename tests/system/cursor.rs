//! The PostgreSQL cursor skips no row after a late commit, or when transaction ids are reused.

use std::process::Command;

use chrono::Utc;
use recheck_testkit::{PostgresServer, Proxy, get_shared_postgres, get_shared_rabbitmq};
use recheck_tests::*;
use sqlx::PgPool;

use crate::{BILLING, fixtures::*};

/// Creates a system whose producer database is on `shop_server`.
async fn create_system(shop_server: &PostgresServer) -> TestSystem {
    let broker_url = get_shared_rabbitmq().await.get_url();
    TestSystem::with_servers(&broker_url, shop_server, get_shared_postgres().await).await
}

async fn allocate_xid(shop_pool: &PgPool) -> i64 {
    fetch_scalar(shop_pool, "SELECT pg_current_xact_id()::text::bigint").await
}

/// Allocates 300 transaction ids, and waits until the sweep has passed them. Returns the last id.
async fn advance_xids_and_wait_for_sweep(system: &TestSystem) -> i64 {
    for _ in 0..300 {
        allocate_xid(&system.shop_pool).await;
    }
    let swept_xid = allocate_xid(&system.shop_pool).await;
    let now = Utc::now();
    system.wait_for_status(BILLING, "a new sweep", |status| status.swept_to > Some(now)).await;
    swept_xid
}

/// Inserts 20 orders, and asserts that the server reused a transaction id below `swept_xid`, which
/// the cursors have already passed.
async fn insert_orders_with_reused_xids(shop_pool: &PgPool, swept_xid: i64) {
    for _ in 0..20 {
        execute_sql(shop_pool, "INSERT INTO orders (sku) VALUES ('after')").await;
    }
    let reused_sql = format!(
        "SELECT count(*) FROM orders WHERE sku = 'after' AND recheck_orders_xid < {swept_xid}"
    );
    let reused_count = fetch_scalar(shop_pool, &reused_sql).await;
    assert!(reused_count > 0, "test precondition failed: no xid below {swept_xid} was reused");
}

fn send_signal(signal_flag: &str, process_id: i64) {
    let status = Command::new("kill").args([signal_flag, &process_id.to_string()]).status();
    assert!(status.unwrap().success());
}

#[tokio::test]
async fn open_transaction_blocks_no_other_and_is_delivered_after_its_producer_exits() {
    let system = TestSystem::new().await;
    let producer = system.create_producer_builder().set_up_tables().start().await.unwrap();
    let _services = start_consumer_and_callback(&system).await;
    let mut late_transaction = system.shop_pool.begin().await.unwrap();
    let insert_sql = "INSERT INTO orders (sku) SELECT 'late' FROM generate_series(1, 2500)";
    execute_sql(&mut *late_transaction, insert_sql).await;
    system.insert_orders(20).await;
    system.assert_processed_once(BILLING, 20).await;

    producer.shutdown().await.unwrap();
    late_transaction.commit().await.unwrap();
    let _producer = system.create_producer_builder().start().await.unwrap();
    system.assert_processed_once(BILLING, 2520).await;
}

#[tokio::test]
async fn relay_publishes_each_row_once_regardless_of_commit_order() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    let insert_sql = "SAVEPOINT s; INSERT INTO orders (sku) SELECT '' FROM generate_series(1, 700)";
    let mut open_transactions = Vec::new();
    for _ in 0..8 {
        let mut transaction = system.shop_pool.begin().await.unwrap();
        execute_sql(&mut *transaction, insert_sql).await;
        open_transactions.push(transaction);
    }
    for (commit_count, transaction) in (1..).zip(open_transactions.into_iter().rev()) {
        transaction.commit().await.unwrap();
        system.assert_processed_once(BILLING, commit_count * 700).await;
    }
    let counts = system.get_counts(BILLING, [Counter::Redelivered, Counter::Duplicates]).await;
    assert_eq!(counts, [0, 0]);
}

#[tokio::test]
async fn cursor_survives_xid_reuse_after_a_crash() {
    let mut postgres = PostgresServer::start().await.unwrap();
    let system = create_system(&postgres).await;
    let shop_pool = &system.shop_pool;
    // Unlike the relay, the embedded producer makes no write that would flush the ids to disk.
    let producer = system.create_producer_builder().set_up_tables().start().await.unwrap();
    let _services = start_consumer_and_callback(&system).await;
    system.insert_orders(5).await;
    system.assert_processed_once(BILLING, 5).await;
    let mut blocking_transaction = shop_pool.begin().await.unwrap();
    execute_sql(&mut *blocking_transaction, "LOCK recheck_pairs").await;
    let waiters_sql =
        "SELECT count(*) FROM pg_locks WHERE relation = 'recheck_pairs'::regclass AND NOT granted";
    wait_until("the sweep to block", async || fetch_scalar(shop_pool, waiters_sql).await > 0).await;
    let wal_writer_sql =
        "SELECT pid::bigint FROM pg_stat_activity WHERE backend_type = 'walwriter'";
    let wal_writer_pid = fetch_scalar(shop_pool, wal_writer_sql).await;
    send_signal("-STOP", wal_writer_pid);
    for _ in 0..50 {
        allocate_xid(shop_pool).await;
    }
    let swept_xid = allocate_xid(shop_pool).await;
    // The blocked call times out, and the next sweep's snapshot treats those ids as completed.
    let previous = system.get_status(BILLING).await.swept_to;
    system.wait_for_status(BILLING, "a new sweep", |status| status.swept_to != previous).await;
    send_signal("-KILL", wal_writer_pid);
    postgres.crash();
    producer.shutdown().await.unwrap();
    postgres.restart().await.unwrap();

    insert_orders_with_reused_xids(shop_pool, swept_xid).await;
    // A relay would start from an earlier position and deliver them even if the sweep skipped them.
    let _producer = system.create_producer_builder().start().await.unwrap();
    system.assert_processed_once(BILLING, 25).await;
}

#[tokio::test]
async fn cursor_survives_xid_reuse_after_a_failover() {
    let mut primary = PostgresServer::start().await.unwrap();
    let mut system = create_system(&primary).await;
    let proxy = Proxy::start(&system.env["SHOP_DB"]).await.unwrap();
    system.env.insert("SHOP_DB", proxy.get_url().to_owned());
    let [producer, _consumer, _callback] = system.start_all_services().await;
    system.insert_orders(5).await;
    system.assert_processed_once(BILLING, 5).await;
    let standby = primary.start_standby().await.unwrap();
    let standby_url = standby.get_url("postgres");
    execute_sql(&PgPool::connect(&standby_url).await.unwrap(), "SELECT pg_promote()").await;
    let swept_xid = advance_xids_and_wait_for_sweep(&system).await;
    drop(producer);
    primary.crash();
    proxy.fail_over_to(&standby_url).unwrap();

    let promoted_pool = PgPool::connect(proxy.get_url()).await.unwrap();
    insert_orders_with_reused_xids(&promoted_pool, swept_xid).await;
    let _producer = system.start_service(PRODUCER).await;
    system.assert_processed_once(BILLING, 25).await;
}

#[tokio::test]
async fn cursor_survives_a_dump_and_restore_and_resends_no_history() {
    let (old_server, new_server) =
        tokio::try_join!(PostgresServer::start(), PostgresServer::start()).unwrap();
    let mut system = create_system(&old_server).await;
    system.merge_config(r#"producers.shop.clock_margin = "1s""#);
    let [producer, _consumer, _callback] = system.start_all_services().await;
    advance_xids_and_wait_for_sweep(&system).await;
    system.insert_orders(5).await;
    system.assert_processed_once(BILLING, 5).await;
    // These five orders must be older than `clock_margin`, or a rescan may include them.
    sleep_seconds(2.0).await;
    let swept_xid = advance_xids_and_wait_for_sweep(&system).await;
    producer.stop().await;
    system.insert_orders(7).await;

    let restored_url = new_server.create_database().await.unwrap();
    let script = r#"pg_dump "$0" | psql -qo /dev/null -v ON_ERROR_STOP=1 "$1""#;
    let arguments = ["-c", script, &system.env["SHOP_DB"], &restored_url];
    assert!(Command::new("sh").args(arguments).status().unwrap().success());
    system.shop_pool = PgPool::connect(&restored_url).await.unwrap();
    system.env.insert("SHOP_DB", restored_url);
    insert_orders_with_reused_xids(&system.shop_pool, swept_xid).await;
    let producer = system.start_service(PRODUCER).await;
    system.assert_processed_once(BILLING, 32).await;
    drop(producer);

    // Advance the new server's transaction ids past those of the restored rows.
    let _producer = system.start_service(PRODUCER).await;
    assert_eq!(system.get_count(BILLING, Counter::Duplicates).await, 0);
    while advance_xids_and_wait_for_sweep(&system).await < swept_xid + 100 {}
    let history_sql = "SELECT count(*) FROM effects WHERE id::integer <= 5";
    assert_eq!(fetch_scalar(&system.billing_pool, history_sql).await, 5);
    let duplicate_count = system.get_count(BILLING, Counter::Duplicates).await;
    assert!(duplicate_count <= 7, "expected at most 7 duplicates, found {duplicate_count}");
}
