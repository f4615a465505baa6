//! A PostgreSQL table as a source: a message survives changes to its row, and the triggers never
//! fail the application's statements.

use recheck_testkit::generate_unique_name;
use recheck_tests::*;

use crate::{BILLING, fixtures::*};

/// Executes `sql` while no service is running, then starts the services and returns the effects.
async fn execute_and_deliver(system: &TestSystem, sql: &str, message_count: i64) -> Vec<EffectRow> {
    system.run_setup().await;
    system.shop_db.execute(sql).await;
    let _services = system.start_all_services().await;
    system.assert_processed_once(BILLING, message_count).await;
    system.fetch_effects().await
}

/// Each of `orders` is a message id, optionally with a version, and a SKU.
fn build_expected_effects<const N: usize>(orders: [(&str, &str); N]) -> [EffectRow; N] {
    orders.map(|(message_id, sku)| {
        let key = message_id.split(':').next().unwrap();
        EffectRow::new(message_id, format!(r#"{{"id":{key},"sku":"{sku}"}}"#))
    })
}

async fn create_versioned_system() -> TestSystem {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.version = "revision""#);
    system
}

#[tokio::test]
async fn updated_deleted_and_truncated_rows_deliver_their_original_body() {
    let sql = "INSERT INTO orders (sku) VALUES ('a'), ('b'), ('c'), ('d');
        UPDATE orders SET sku = 'changed' WHERE id = 1;
        UPDATE orders SET sku = 'again' WHERE id = 1;
        DELETE FROM orders WHERE id = 2;
        UPDATE orders SET id = 30 WHERE id = 3;
        TRUNCATE orders";
    let effects = execute_and_deliver(&TestSystem::new().await, sql, 4).await;
    assert_eq!(effects, build_expected_effects([("1", "a"), ("2", "b"), ("3", "c"), ("4", "d")]));
}

#[tokio::test]
async fn each_version_delivers_its_own_body() {
    let system = create_versioned_system().await;
    system.insert_orders(1).await;
    let sql = "INSERT INTO orders (sku) VALUES ('a');
        UPDATE orders SET sku = 'b', revision = 2;
        UPDATE orders SET sku = 'unversioned' WHERE id = 2;
        UPDATE orders SET sku = 'c', revision = 7 WHERE id = 2;
        DELETE FROM orders WHERE id = 2";
    let expected = build_expected_effects([("1:2", "b"), ("2:1", "a"), ("2:2", "b"), ("2:7", "c")]);
    assert_eq!(execute_and_deliver(&system, sql, 4).await, expected);
}

#[tokio::test]
async fn rows_from_before_setup_are_not_sent_and_unpublished_columns_write_no_outbox_row() {
    let system = TestSystem::new().await;
    system.insert_orders(3).await;
    // An ORM writes every column, including Recheck's.
    let sql = "INSERT INTO orders (sku, recheck_orders_xid, recheck_orders_at)
            VALUES ('new', NULL, NULL);
        UPDATE orders SET note = 'x', recheck_orders_xid = NULL, recheck_orders_at = NULL;
        DELETE FROM orders WHERE id = 1";
    assert_eq!(execute_and_deliver(&system, sql, 1).await, build_expected_effects([("4", "new")]));
    assert_eq!(system.shop_db.fetch_scalar("SELECT count(*) FROM recheck_outbox").await, 0);
}

#[tokio::test]
async fn triggers_work_for_any_role_search_path_and_replication_role() {
    let system = TestSystem::new().await;
    let role = generate_unique_name("app");
    let sql = format!(
        "CREATE ROLE {role}; GRANT ALL ON orders TO {role};
        CREATE FUNCTION uppercase_sku() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.sku := upper(NEW.sku); RETURN NEW; END';
        CREATE TRIGGER zzz BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION uppercase_sku();
        SET LOCAL session_replication_role = replica; INSERT INTO orders (id, sku) VALUES (1, 'a');
        SET LOCAL session_replication_role = origin;
        SET LOCAL ROLE {role}; SET LOCAL search_path = '';
        CREATE TEMP TABLE recheck_outbox (unrelated integer) ON COMMIT DROP;
        INSERT INTO public.orders (id, sku) VALUES (2, 'b'), (3, 'c');
        UPDATE public.orders SET note = 'x' WHERE id < 3; TRUNCATE public.orders"
    );
    let expected = build_expected_effects([("1", "a"), ("2", "b"), ("3", "c")]);
    assert_eq!(execute_and_deliver(&system, &sql, 3).await, expected);
}

#[tokio::test]
async fn saved_row_image_matches_the_live_row_regardless_of_session_settings() {
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"[topics.orders]
        table = 'Sales.Odd "Orders"'
        key = "Key"
        columns = ["at", "span", "ratio", "blob", "sum", "it's {}", "doc"]"#,
    );
    let table = r#""Sales"."Odd ""Orders""""#;
    let columns = r#""Key" uuid PRIMARY KEY, at timestamptz, span interval, ratio float8, blob bytea,
        sum numeric, "it's {}" text, doc json"#;
    let create_sql = format!(r#"CREATE SCHEMA "Sales"; CREATE TABLE {table} ({columns})"#);
    system.shop_db.execute(&create_sql).await;
    let sql = format!(
        r#"INSERT INTO {table} SELECT gen_random_uuid(), '2030-01-02 03:04:05.678901Z', '1 day 2 min',
            0.1::float8 + 0.2, '\x00ff', 12345678901234567890.10, E'"é\n', '{{"b": 1,  "a": "\u0000"}}'
        FROM generate_series(1, 2);
        SET LOCAL TimeZone = 'Asia/Tokyo'; SET LOCAL IntervalStyle = 'sql_standard';
        SET LOCAL extra_float_digits = -3; SET LOCAL bytea_output = 'escape';
        DELETE FROM {table} WHERE "Key" = (SELECT "Key" FROM {table} LIMIT 1)"#
    );
    let expected_body = r#"{"at":"2030-01-02T03:04:05.678901+00:00","span":"P1DT2M","ratio":0.30000000000000004,"blob":"\\x00ff","sum":12345678901234567890.10,"it's {}":"\"é\n","doc":{"b": 1,  "a": "\u0000"}}"#;
    for effect in execute_and_deliver(&system, &sql, 2).await {
        assert_eq!(effect.body, expected_body);
    }
}

#[tokio::test]
async fn moving_a_row_between_partitions_creates_no_message() {
    let system = TestSystem::new().await;
    let schema_sql = "DROP TABLE orders;
        CREATE TABLE orders (id bigint, sku text, day integer, PRIMARY KEY (id, day))
            PARTITION BY LIST (day);
        CREATE TABLE monday PARTITION OF orders FOR VALUES IN (1)";
    system.shop_db.execute(schema_sql).await;
    system.shop_db.execute("INSERT INTO orders VALUES (9, 'before setup', 1)").await;
    let sql = "CREATE TABLE tuesday PARTITION OF orders FOR VALUES IN (2);
        INSERT INTO orders VALUES (1, 'a', 1), (2, 'b', 2);
        UPDATE orders SET day = 2, sku = 'moved' WHERE id = 1;
        INSERT INTO orders VALUES (3, 'c', 1);
        UPDATE orders SET day = 2;
        INSERT INTO orders VALUES (4, 'd', 1)";
    let expected = build_expected_effects([("1", "a"), ("2", "b"), ("3", "c"), ("4", "d")]);
    assert_eq!(execute_and_deliver(&system, sql, 4).await, expected);
}

#[tokio::test]
async fn application_can_alter_rename_and_drop_its_columns() {
    let system = TestSystem::new().await;
    system.run_setup().await;
    system.insert_orders(3).await;
    let alter_sql = "ALTER TABLE orders ALTER sku TYPE varchar(80), DROP note;
        ALTER TABLE orders RENAME TO sales;
        UPDATE sales SET sku = 'x' WHERE id = 1;
        ALTER TABLE sales RENAME sku TO article;
        INSERT INTO sales (article) VALUES ('d');
        UPDATE sales SET article = 'x' WHERE id = 2;
        ALTER TABLE sales RENAME article TO sku;
        ALTER TABLE sales RENAME TO orders";
    system.shop_db.execute(alter_sql).await;
    let _services = system.start_all_services().await;

    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "2");
    assert_contains(&parked.error, "sku");
    system.assert_processed_once(BILLING, 3).await;
    let expected = build_expected_effects([("1", "sku-1"), ("3", "sku-3"), ("4", "d")]);
    assert_eq!(system.fetch_effects().await, expected);

    let drop_column_sql =
        "ALTER TABLE orders DROP sku; DELETE FROM orders WHERE id = 3; TRUNCATE orders";
    system.shop_db.execute(drop_column_sql).await;
    system.wait_for_stdout("status", r#"no column "sku""#).await;
    let drop_stamp_sql =
        "ALTER TABLE orders DROP recheck_orders_at CASCADE; INSERT INTO orders VALUES (9)";
    system.shop_db.execute(drop_stamp_sql).await;
}

#[tokio::test]
async fn key_type_can_change_while_the_producer_is_running() {
    let system = TestSystem::new().await;
    system.shop_db.execute("ALTER TABLE orders ALTER id TYPE integer").await;
    let _services = system.start_all_services().await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    let sql = "ALTER TABLE orders ALTER id TYPE bigint; INSERT INTO orders VALUES (5000000000)";
    system.shop_db.execute(sql).await;
    system.assert_processed_once(BILLING, 2).await;
}

#[tokio::test]
async fn disabled_trigger_and_unknown_topic_produce_findings() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    let sql = "ALTER TABLE orders DISABLE TRIGGER ALL;
        INSERT INTO recheck_outbox (topic, id, payload) VALUES ('odrers', '1', '')";
    system.shop_db.execute(sql).await;
    wait_until("both findings", async || {
        let status = system.run_successful_command("status").await;
        status.contains("triggers are missing, disabled") && status.contains("'odrers'")
    })
    .await;

    system.shop_db.execute("DELETE FROM recheck_outbox").await;
    system.run_setup().await;
    wait_for_no_findings(&system).await;
}

#[tokio::test]
async fn oversized_row_is_parked_and_the_other_five_hundred_are_confirmed() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    let insert_sql = "INSERT INTO orders (sku)
        SELECT repeat('x', CASE WHEN n = 250 THEN 16000000 WHEN n % 100 = 0 THEN 3000000 ELSE 1 END)
        FROM generate_series(1, 501) n";
    system.shop_db.execute(insert_sql).await;

    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "250");
    assert_eq!(parked.reason, Reason::Unpublishable);
    assert_eq!(parked.error, "the body has 16000019 bytes, and the limit is 15728640");
    system.assert_processed_once(BILLING, 500).await;
    system.shop_db.execute("DELETE FROM orders WHERE id = 250").await;
}

#[tokio::test]
async fn rows_with_an_invalid_id_are_parked_and_can_be_deleted() {
    let mut system = TestSystem::new().await;
    system.merge_config(r#"topics.orders.key = "sku""#);
    system.shop_db.execute("CREATE UNIQUE INDEX ON orders (sku)").await;
    let _services = system.start_all_services().await;
    let insert_sql = "INSERT INTO orders (sku)
        VALUES (NULL), (''), (repeat('é', 200)), ('Valid'), ('valid'), ('valid ')";
    system.shop_db.execute(insert_sql).await;
    system.assert_processed_once(BILLING, 3).await;
    system.wait_for_count(BILLING, Counter::Parked, 3).await;

    system.shop_db.execute("DELETE FROM orders").await;
    let parked = system.list_parked("--reason unpublishable").await.messages;
    let saved_ids =
        system.shop_db.fetch_rows("SELECT id FROM recheck_outbox WHERE fault IS NOT NULL").await;
    assert_eq!(saved_ids.len(), 3);
    for id in saved_ids {
        assert!(parked.iter().any(|message| message.id == id), "{id} is not in {parked:?}");
    }
}

#[tokio::test]
async fn setup_neither_rewrites_the_table_nor_blocks_writers() {
    let system = TestSystem::new().await;
    let file_node_sql = "SELECT pg_relation_filenode('orders')::bigint";
    let original_file_node = system.shop_db.fetch_scalar(file_node_sql).await;
    let mut read_transaction = system.shop_pool.begin().await.unwrap();
    execute_sql(&mut *read_transaction, "SELECT FROM orders").await;
    let write_during_setup = async {
        let waiters_sql =
            "SELECT count(*) FROM pg_locks WHERE relation = 'orders'::regclass AND NOT granted";
        wait_until("setup to wait for the table lock", async || {
            system.shop_db.fetch_scalar(waiters_sql).await > 0
        })
        .await;
        system.insert_orders(1).await;
        read_transaction.commit().await.unwrap();
    };
    tokio::join!(system.run_setup(), write_during_setup);
    assert_eq!(system.shop_db.fetch_scalar(file_node_sql).await, original_file_node);
}

#[tokio::test]
async fn every_version_is_captured_across_a_column_type_change_in_one_session() {
    let system = create_versioned_system().await;
    let sql = "INSERT INTO orders (sku) VALUES ('a');
        UPDATE orders SET sku = 'b', revision = 2;
        ALTER TABLE orders ALTER revision TYPE bigint, ALTER sku TYPE varchar(9);
        UPDATE orders SET note = 'unpublished';
        UPDATE orders SET sku = 'c', revision = 3;
        DELETE FROM orders";
    let expected = build_expected_effects([("1:1", "a"), ("1:2", "b"), ("1:3", "c")]);
    assert_eq!(execute_and_deliver(&system, sql, 3).await, expected);
}

#[tokio::test]
async fn changes_that_a_trigger_cannot_capture_are_parked() {
    let system = create_versioned_system().await;
    let _services = system.start_all_services().await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    sleep_seconds(2.0).await;
    let update_sql = "ALTER TABLE orders RENAME revision TO other;
        UPDATE orders SET other = 2;
        ALTER TABLE orders RENAME other TO revision";
    system.shop_db.execute(update_sql).await;
    assert_contains(&system.wait_for_parked_message(BILLING).await.error, "revision");

    system.shop_db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE orders; COMMIT").await;
    system.wait_for_count(BILLING, Counter::Parked, 2).await;
}

#[tokio::test]
async fn existing_topic_can_rename_its_key_but_cannot_add_a_version() {
    let mut system = TestSystem::new().await;
    system.run_setup().await;
    system.insert_orders(1).await;
    system.shop_db.execute("ALTER TABLE orders RENAME id TO number").await;
    system.merge_config(r#"topics.orders = { key = "number", columns = ["sku"] }"#);
    system.run_setup().await;
    system.merge_config(r#"topics.orders.version = "revision""#);
    system.assert_command_fails("setup", 2, "give the topic a new name").await;
}

#[tokio::test]
async fn schema_drift_in_one_table_does_not_prevent_other_topics_from_starting() {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.run_setup().await;
    let sql =
        "ALTER TABLE orders DROP sku; INSERT INTO recheck_outbox VALUES ('payments', '1', '')";
    system.shop_db.execute(sql).await;
    let _producer = system.prepare_service(PRODUCER).spawn();
    let _services = start_consumer_and_callback(&system).await;
    system.assert_processed_once("payments/billing", 1).await;
    system.wait_for_stdout("status", "no column").await;
}
