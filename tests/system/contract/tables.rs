//! Existing application tables as sources: composite keys, filters, column types, schema changes.

use recheck_tests::*;

use crate::{BILLING, fixtures::*};

async fn fetch_effect_ids(system: &TestSystem) -> Vec<String> {
    system.fetch_effects().await.into_iter().map(|effect| effect.id).collect()
}

async fn composite_key_works_in_a_partitioned_table_of_another_schema(mut system: TestSystem) {
    let database = system.shop_db.clone();
    let schema = system.namespace.clone();
    let table = format!("{schema}.items");
    let postgres_partitions =
        format!("; CREATE TABLE one PARTITION OF {table} FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    let partitions = database.select_dialect_sql(&postgres_partitions, " PARTITIONS 2");
    let schema_sql = format!(
        "CREATE SCHEMA {schema};
         CREATE TABLE {table} (shop varchar(9), line bigint, sku text, PRIMARY KEY (shop, line))
             PARTITION BY HASH (line){partitions}"
    );
    database.execute(&schema_sql).await;
    let existing_rows =
        "('a', 9007199254740993, ''), ('a', 9007199254740992, ''), ('a:', 2, ''), ('b', 1, '')";
    database.execute(&format!("INSERT INTO {table} VALUES {existing_rows}")).await;
    system.merge_config(&format!(
        "topics.orders = {{ table = '{table}', key = ['sku', 'shop'], columns = ['line'] }}"
    ));
    system.assert_command_fails("setup", 2, "no unique index").await;

    system.merge_config("topics.orders.key = ['shop', 'line']");
    let _services = system.start_all_services().await;
    let new_rows = "('x:1', 2, ''), ('x%3A1', 2, ''), ('x', 12, '')";
    database.execute(&format!("INSERT INTO {table} VALUES {new_rows}")).await;
    system.assert_processed_once(BILLING, 3).await;
    assert_eq!(fetch_effect_ids(&system).await, ["x%253A1:2", "x%3A1:2", "x:12"]);
    assert_eq!(system.run_successful_command("show orders x%3A1:2 --body").await, r#"{"line":2}"#);
    let row_before_setup = system.get_delivery_status("orders a%3A:2", "billing").await;
    assert_eq!(row_before_setup.state, DeliveryState::NotAMessage);
    let backfill = system.run_bulk_change("backfill orders --consumer billing --rate 10").await;
    assert_eq!(backfill.changed, 4);
    system.assert_processed_once(BILLING, 7).await;
}

async fn row_is_sent_once_when_it_first_matches_the_filter(mut system: TestSystem) {
    let existing_rows_sql = "INSERT INTO orders (id, sku, note)
        VALUES (1, 'old', 'paid'), (2, 'old', NULL), (7, 'old', NULL)";
    system.shop_db.execute(existing_rows_sql).await;
    system.merge_config(r#"topics.orders.where = "missing_column = 'paid'""#);
    system.assert_command_fails("setup", 2, "topics.orders.where: ").await;

    system.merge_config(
        r#"producers.shop.clock_margin = '100ms'
        topics.orders = { where = "note = 'paid' -- a trailing comment", keep = '100ms' }"#,
    );
    let [producer, _consumer, _callback] = system.start_all_services().await;
    for sql in [
        "INSERT INTO orders (id, sku, note) VALUES (3, 'a', 'paid'), (4, 'a', 'open'), (5, 'a', NULL)",
        "UPDATE orders SET sku = 'b' WHERE id <> 7",
        "UPDATE orders SET note = 'paid' WHERE id IN (2, 4)",
        "UPDATE orders SET note = 'refunded', sku = 'c' WHERE id = 4",
    ] {
        system.shop_db.execute(sql).await;
    }
    system.assert_processed_once(BILLING, 3).await;
    let expected = [("2", "b"), ("3", "a"), ("4", "b")]
        .map(|(id, sku)| EffectRow::new(id, format!(r#"{{"id":{id},"sku":"{sku}"}}"#)));
    assert_eq!(system.fetch_effects().await, expected);

    // Order 4 matches again after the outbox and the inbox have lost every record of it.
    wait_for_row_count(&system.shop_db, "recheck_outbox", 0).await;
    system.billing_db.execute("DELETE FROM recheck_inbox").await;
    let update_sql = "UPDATE orders SET note = 'paid' WHERE id = 4;
        UPDATE orders SET note = 'paid' WHERE id = 5";
    system.shop_db.execute(update_sql).await;
    system.assert_processed_once(BILLING, 4).await;

    // On MySQL a backfill copies rows into the outbox, where only `keep` protects them from pruning
    // until the next sweep. Their delivery can take longer than 100 ms.
    producer.stop().await;
    system.merge_config("topics.orders.keep = '1h'");
    let _producer = system.start_service(PRODUCER).await;
    system.run_successful_command("backfill orders --consumer billing").await;
    system.assert_processed_once(BILLING, 5).await;
    assert_eq!(fetch_effect_ids(&system).await, ["1", "2", "3", "4", "5"]);
}

async fn column_values_are_serialized_without_loss(mut system: TestSystem) {
    const UUID: &str = "01890a5d-ac96-774b-bcce-b302099a8057";
    let database = system.shop_db.clone();
    let dialect_columns = database.select_dialect_sql(
        "id uuid PRIMARY KEY, raw bytea, at timestamptz, span interval",
        "id char(36) PRIMARY KEY, raw varbinary(9), at timestamp(6) NULL, span time(1)",
    );
    let create_sql = format!(
        "CREATE TABLE samples ({dialect_columns}, big bigint, exact decimal(40, 10),
             f double precision, doc json, note text, absent integer)"
    );
    database.execute(&create_sql).await;
    system.merge_config(
        "topics.orders.table = 'samples'
        topics.orders.columns = ['big', 'exact', 'f', 'raw', 'doc', 'at', 'span', 'note', 'absent']",
    );
    let _services = system.start_all_services().await;

    let time_zone_sql = database
        .select_dialect_sql("SET TimeZone = 'America/New_York'", "SET time_zone = '-05:00'");
    let bytes_literal = database.select_dialect_sql(r"'\x00ff'", "x'00ff'");
    let newline_literal = database.select_dialect_sql("chr(10)", r"'\n'");
    let insert_sql = format!(
        r#"{time_zone_sql};
        INSERT INTO samples VALUES ('{UUID}', {bytes_literal}, '2030-01-31 04:00:00.123456',
            '-100:00:01.5', -9223372036854775807, 123456789012345678901234567890.0123456789,
            0.12345678901234568, '{{"a": [1]}}', concat('"é😀', {newline_literal}), NULL)"#
    );
    database.execute(&insert_sql).await;

    system.assert_processed_once(BILLING, 1).await;
    let utc_offset = database.select_dialect_sql("+00:00", "Z");
    let span = database.select_dialect_sql("PT-100H-1.5S", "-100:00:01.5");
    let expected_body = format!(
        r#"{{"big":-9223372036854775807,"exact":123456789012345678901234567890.0123456789,"f":0.12345678901234568,"raw":"\\x00ff","doc":{{"a": [1]}},"at":"2030-01-31T09:00:00.123456{utc_offset}","span":"{span}","note":"\"é😀\n","absent":null}}"#
    );
    assert_eq!(system.fetch_effects().await, [EffectRow::new(UUID, expected_body)]);
}

async fn application_writes_succeed_after_a_published_column_is_dropped(mut system: TestSystem) {
    system.merge_config("topics.orders.version = 'revision'");
    let [producer, _consumer, _callback] = system.start_all_services().await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    let application_sql = "ALTER TABLE orders DROP sku;
        INSERT INTO orders (id) VALUES (50);
        UPDATE orders SET note = 'x'";
    system.shop_db.execute(application_sql).await;
    system.wait_for_finding(BILLING, "has no column").await;

    producer.stop().await;
    system.merge_config("topics.orders.columns = ['id', 'note']");
    system.assert_command_fails(PRODUCER, 2, "run `recheck setup`").await;
    system.run_setup().await;
    let _producer = system.start_service(PRODUCER).await;
    system.shop_db.execute("INSERT INTO orders (id, note) VALUES (51, 'y')").await;
    let is_complete = |status: &PairStatus| status.confirmed + status.parked == 3;
    system.wait_for_status(BILLING, "order 50 to be confirmed or parked", is_complete).await;
    let expected_effect = EffectRow::new("51:1", r#"{"id":51,"note":"y"}"#);
    assert!(system.fetch_effects().await.contains(&expected_effect));
    wait_for_no_findings(&system).await;
}

on_each_engine!(
    composite_key_works_in_a_partitioned_table_of_another_schema,
    row_is_sent_once_when_it_first_matches_the_filter,
    column_values_are_serialized_without_loss,
    application_writes_succeed_after_a_published_column_is_dropped,
);
