//! The contract of `CaptureInstaller`, and of `OutboxStore` on a table topic.

use serde_json::json;

use super::*;

const CREATE_TABLE_SQL: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, sku varchar(20))";

async fn table_rows_become_immutable_messages_and_earlier_rows_need_a_backfill(engine: Engine) {
    let topic_config = json!({"table": "orders", "key": "id", "columns": ["id", "sku"]});
    let fixture = StoreFixture::create(engine, topic_config).await;
    fixture.execute_sql(CREATE_TABLE_SQL).await;
    fixture.execute_sql("INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c')").await;
    fixture.install_capture().await;
    fixture.execute_sql("INSERT INTO orders VALUES (4, 'd'), (5, 'e')").await;
    fixture.execute_sql("UPDATE orders SET sku = 'changed' WHERE id = 4").await;
    assert_eq!(fixture.load_messages(&["4"]).await[0].body, r#"{"id":4,"sku":"d"}"#);
    assert_eq!(fixture.source.find(&parse_id("1")).await.unwrap()[0].created, None);
    assert!(fixture.load_ids(&["1"]).await.is_empty());
    let results = fixture.source.load(&["4", "not a number", "5"].map(parse_id)).await.unwrap();
    assert_eq!(results.iter().filter(|loaded| matches!(loaded, Loaded::Message(_))).count(), 2);

    assert_eq!(fixture.source.outbox.count_backfill_rows().await.unwrap(), 5);
    assert_eq!(fixture.list_backfill_ids().await, ["1", "2", "3", "4", "5"]);
    assert_eq!(fixture.load_messages(&["1"]).await[0].body, r#"{"id":1,"sku":"a"}"#);
    let mut listed_ids = fixture.list_to_end(&Cursor::default()).await.ids;
    listed_ids.dedup();
    assert_eq!(listed_ids, ["4", "5"]);
}

async fn drift_is_reported_until_the_current_configuration_is_installed(engine: Engine) {
    let build_config = |key, column| json!({"table": "orders", "key": key, "columns": [column]});
    let fixture = StoreFixture::create(engine, build_config("id", "id")).await;
    let reconfigure_topic = |key, column| {
        let pool = fixture.application_pool.clone();
        StoreFixture::from_pool(pool, build_config(key, column), ProducerMode::Embedded)
    };
    let describe_drift = async |fixture: &StoreFixture| {
        let drift = fixture.source.installer.detect_drift().await.unwrap();
        drift.map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(describe_drift(&fixture).await.contains("has no table"));
    fixture.execute_sql(CREATE_TABLE_SQL).await;
    assert!(describe_drift(&reconfigure_topic("id", "skew")).await.contains("has no column"));
    assert!(describe_drift(&reconfigure_topic("sku", "id")).await.contains("no unique index"));

    for column in ["id", "sku"] {
        let fixture = reconfigure_topic("id", column);
        assert!(describe_drift(&fixture).await.contains("triggers are missing"));
        assert!(!fixture.source.installer.was_installed().await.unwrap());
        fixture.install_capture().await;
        assert_eq!(describe_drift(&fixture).await, "");
        assert!(fixture.source.installer.was_installed().await.unwrap());
    }
}

test_on_each_engine!(
    table_rows_become_immutable_messages_and_earlier_rows_need_a_backfill,
    drift_is_reported_until_the_current_configuration_is_installed,
);
