//! Behaviour that is specific to MySQL and MariaDB.

use std::fs;

use recheck_testkit::{Proxy, allocate_port};
use recheck_tests::*;
use sqlx::{Connection, MySqlConnection};

use crate::{
    BILLING,
    accounts::{ACCOUNTS_DIRECTORY, replace_url_user},
    fixtures::*,
};

/// Creates the user `recheck_<service>` with the documented grants and `application_privilege`,
/// and makes the URL in `url_variable` connect as that user.
async fn switch_to_service_account(
    system: &mut TestSystem,
    service: &str,
    url_variable: &'static str,
    application_privilege: &str,
) {
    let user = format!("recheck_{service}");
    let grants = fs::read_to_string(format!("{ACCOUNTS_DIRECTORY}/{service}.mysql.sql")).unwrap();
    let sql = format!(
        "CREATE USER {user} IDENTIFIED BY 'secret'; GRANT {application_privilege} TO {user};\n{grants}"
    );
    TestDatabase::from_url(&system.env[url_variable]).execute(&sql).await;
    system.env.insert(url_variable, replace_url_user(&system.env[url_variable], &user));
}

async fn least_privilege_accounts_are_sufficient(mut system: TestSystem) {
    let schema_sql = "ALTER TABLE orders
        ADD updated_at timestamp(6) NULL ON UPDATE current_timestamp(6), ADD doc json";
    system.shop_db.execute(schema_sql).await;
    system.merge_config(
        "topics.orders = { version = 'revision', ordered = true, keep = '100ms', \
         dedup_window = '4s', columns = ['doc'] }",
    );
    system.run_setup().await;
    switch_to_service_account(&mut system, "producer", "SHOP_DB", "SELECT ON orders").await;
    switch_to_service_account(&mut system, "consumer", "BILLING_DB", "INSERT ON effects").await;
    let (producer, [consumer, _callback]) =
        tokio::join!(system.start_service(PRODUCER), start_consumer_and_callback(&system));
    system.wait_for_sweep(BILLING).await;
    system.insert_orders(3).await;
    system.assert_processed_once(BILLING, 3).await;
    for table_name in ["recheck_outbox", "recheck_links", "recheck_keys"] {
        wait_for_row_count(&system.shop_db, table_name, 0).await;
    }
    let updated_count = system.shop_db.fetch_scalar("SELECT count(updated_at) FROM orders").await;
    assert_eq!(updated_count, 0, "Recheck must not update the application's rows");
    assert_eq!(system.get_status(BILLING).await.findings, [""; 0]);
    assert!(!producer.read_output().contains("denied"));
    assert!(!consumer.read_output().contains("denied"));

    system.shop_db.execute("ALTER TABLE orders MODIFY doc varbinary(9)").await;
    system.wait_for_finding(BILLING, "other settings or types").await;
}

async fn row_whose_filter_raises_an_error_is_parked_and_sent_once_it_matches(
    mut system: TestSystem,
) {
    let database = system.shop_db.clone();
    database.execute("ALTER TABLE orders ADD day integer").await;
    system.merge_config("topics.orders.where = 'id IN (SELECT 1)'");
    system.assert_command_fails("setup", 2, "no subquery").await;

    system.merge_config("topics.orders.where = '6 / day > 1 AND now() > now() - INTERVAL 1 DAY'");
    let _services = system.start_all_services().await;
    database.execute("INSERT INTO orders (id, sku, day) VALUES (1, 'a', 0), (2, 'a', 9)").await;
    database.execute("UPDATE orders SET day = 1 WHERE id = 1").await;
    wait_for_row_count(&system.billing_db, "effects", 1).await;
    database.execute("ALTER TABLE orders RENAME COLUMN day TO renamed_day").await;
    database.execute("INSERT INTO orders (id, sku, renamed_day) VALUES (3, 'a', 1)").await;
    system.wait_for_count(BILLING, Counter::Parked, 2).await;
    let fault_sql = "SELECT count(*) FROM recheck_outbox WHERE fault LIKE '%for the row 3: %'";
    assert_eq!(database.fetch_scalar(fault_sql).await, 1);
}

async fn reinserted_id_does_not_block_other_inserts(mut system: TestSystem) {
    system.merge_config(
        r#"topics.unfiltered = { producer = 'shop', table = 'orders', key = 'id', columns = ['sku'] }
        topics.orders.where = "sku = 'a'""#,
    );
    system.run_setup().await;
    system.shop_db.execute("INSERT INTO orders (id, sku) VALUES (5, 'a')").await;
    let mut connection = MySqlConnection::connect(&system.env["SHOP_DB"]).await.unwrap();
    let reinsert_sql =
        "BEGIN; DELETE FROM orders WHERE id = 5; INSERT INTO orders (id, sku) VALUES (5, 'a')";
    sqlx::raw_sql(reinsert_sql).execute(&mut connection).await.unwrap();
    let concurrent_sql =
        "SET innodb_lock_wait_timeout = 1; INSERT INTO orders (id, sku) VALUES (40, 'a'), (6, 'a')";
    system.shop_db.execute(concurrent_sql).await;
    sqlx::raw_sql("COMMIT").execute(&mut connection).await.unwrap();
    assert_eq!(system.shop_db.fetch_scalar("SELECT count(*) FROM recheck_outbox").await, 6);
}

async fn altered_table_produces_a_finding_and_corrupts_no_message(system: TestSystem) {
    let database = &system.shop_db;
    system.run_setup().await;
    database.execute("ALTER TABLE orders MODIFY id varchar(30)").await;
    database.execute("INSERT INTO orders (id, sku) VALUES ('007', 'a'), ('7', 'a')").await;
    let intact_count_sql =
        r#"SELECT count(*) FROM recheck_outbox WHERE payload LIKE concat('{"id":"', id, '"%')"#;
    assert_eq!(database.fetch_scalar(intact_count_sql).await, 2);

    let _services = system.start_all_services().await;
    let swap_sql = "CREATE TABLE new_orders LIKE orders;
        RENAME TABLE orders TO old_orders, new_orders TO orders";
    database.execute(swap_sql).await;
    system.wait_for_finding(BILLING, "triggers are missing").await;
    system.run_setup().await;
    database.execute("INSERT INTO orders (id, sku) VALUES ('8', 'a')").await;
    assert_eq!(database.fetch_scalar(intact_count_sql).await, 3);
}

on_engines!(
    [on_mysql: MySql, on_mariadb: MariaDb]
    least_privilege_accounts_are_sufficient,
    row_whose_filter_raises_an_error_is_parked_and_sent_once_it_matches,
    reinserted_id_does_not_block_other_inserts,
    altered_table_produces_a_finding_and_corrupts_no_message
);

#[tokio::test]
async fn setup_rejects_a_non_transactional_table_and_cannot_print_triggers_offline() {
    let mut system = TestSystem::with_engine(Engine::MariaDb).await;
    let producer_sql =
        system.run_successful_command("setup --print --producer shop --delimiters").await;
    assert_contains(&producer_sql, "END$$\nDELIMITER ;");
    system.shop_db.execute("ALTER TABLE orders ENGINE = MyISAM").await;
    system.assert_command_fails("setup", 2, "is not an InnoDB table").await;

    system.env.retain(|variable, _| !variable.ends_with("_DB"));
    let consumer_sql =
        system.run_successful_command("setup --print --consumer billing --dialect mysql").await;
    assert_contains(&consumer_sql, "varbinary");
    let arguments = "setup --print --producer shop --dialect mysql";
    system.assert_command_fails(arguments, 2, "depend on the columns' types").await;
}

#[tokio::test]
async fn one_process_runs_two_producers_and_a_database_outage_blocks_only_one() {
    let (mut system, mysql_system) =
        tokio::join!(TestSystem::new(), TestSystem::with_engine(Engine::MySql));
    let proxy = Proxy::start(&mysql_system.env["SHOP_DB"]).await.unwrap();
    let port = allocate_port();
    system.merge_config(&format!(
        "[producers.stock]
        listen = '127.0.0.1:{port}'
        url = 'http://127.0.0.1:{port}'
        token = 'stock'
        database = '{}'",
        proxy.get_url()
    ));
    system.add_outbox_topic("moves");
    system.merge_config("topics.moves.producer = 'stock'");
    system.run_setup().await;
    proxy.drop_connections();
    let _producers =
        system.prepare_service("producer stock shop").with_port(system.producer_port).spawn();
    let _services = start_consumer_and_callback(&system).await;

    system.insert_orders(3).await;
    let insert_sql = "INSERT INTO recheck_outbox (topic, id, payload) VALUES ('moves', '1', '')";
    mysql_system.shop_db.execute(insert_sql).await;
    system.assert_processed_once(BILLING, 3).await;
    proxy.restore_connections();
    system.assert_processed_once("moves/billing", 1).await;
}
