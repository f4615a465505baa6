//! Tests migrations, diagnostics and error classification on real servers.

#![expect(clippy::unwrap_used, reason = "a helper's panic fails the test that called it")]

use std::{assert_matches, path::Path};

use recheck_core::settings::ConfigValue;
use recheck_runtime::StartError;
use recheck_sql::{
    DatabaseDiagnostics, DbErrorKind, Pool, Schema, classify_error, mysql, postgres,
};
use recheck_testkit::{Engine, create_shared_database};

const CONFIG_KEY: &str = "producers.shop.database";
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE recheck_schema (store varchar(20), version integer);
     INSERT INTO recheck_schema VALUES ('test', 1);
     CREATE TABLE parent (id integer PRIMARY KEY);
     INSERT INTO parent VALUES (1);",
    "INSERT INTO recheck_schema VALUES ('test', 2);
     CREATE TABLE child (parent_id integer NOT NULL, FOREIGN KEY (parent_id) REFERENCES parent (id));",
];
const SCHEMA_V1: Schema = Schema { store: "test", migrations: &[MIGRATIONS[0]] };
const SCHEMA_V2: Schema = Schema { store: "test", migrations: MIGRATIONS };

fn create_url_value(url: &str) -> ConfigValue {
    ConfigValue::new(CONFIG_KEY, Some(url.into()), Path::new("."))
}

async fn create_pool(engine: Engine) -> Pool {
    Pool::from_config(&create_url_value(&create_shared_database(engine).await), 2).unwrap()
}

async fn execute_failing_sql(pool: &Pool, sql: &'static str) -> sqlx::Error {
    match pool {
        Pool::Postgres(pool) => sqlx::raw_sql(sql).execute(pool).await.unwrap_err(),
        Pool::MySql(pool) => mysql::execute_sql(pool, sql).await.unwrap_err(),
    }
}

#[tokio::test]
async fn concurrent_migrations_apply_once_and_a_newer_schema_is_rejected() {
    for (engine, product_name) in [(Engine::Postgres, "PostgreSQL "), (Engine::MariaDb, "MariaDB ")]
    {
        let pool = create_pool(engine).await;
        let collect_diagnostics =
            async || DatabaseDiagnostics::collect(&pool, &SCHEMA_V2, CONFIG_KEY).await.unwrap();
        assert!(!collect_diagnostics().await.is_schema_current);

        SCHEMA_V1.migrate(&pool, CONFIG_KEY).await.unwrap();
        assert!(!collect_diagnostics().await.is_schema_current);

        let migrate_to_v2 = || SCHEMA_V2.migrate(&pool, CONFIG_KEY);
        tokio::try_join!(migrate_to_v2(), migrate_to_v2()).unwrap();
        let diagnostics = collect_diagnostics().await;
        assert!(diagnostics.is_schema_current);
        assert!(diagnostics.server_version.starts_with(product_name), "{diagnostics:?}");
        assert!(diagnostics.clock_offset.num_seconds().abs() < 30, "{diagnostics:?}");

        assert_matches!(SCHEMA_V1.migrate(&pool, CONFIG_KEY).await, Err(StartError::Config(_)));
    }
}

#[tokio::test]
async fn same_failure_has_the_same_kind_on_each_server() {
    for engine in [Engine::Postgres, Engine::MariaDb] {
        let pool = create_pool(engine).await;
        SCHEMA_V2.migrate(&pool, CONFIG_KEY).await.unwrap();
        for (sql, expected) in [
            ("INSERT INTO parent VALUES (1)", DbErrorKind::UniqueViolation),
            ("INSERT INTO parent VALUES ('text')", DbErrorKind::DataException),
            ("INSERT INTO parent VALUES (1 / 0)", DbErrorKind::DivisionByZero),
            ("INSERT INTO child VALUES (2)", DbErrorKind::ForeignKeyViolation),
            ("INSERT INTO child VALUES (NULL)", DbErrorKind::ConstraintViolation),
            ("SELECT * FROM missing_table", DbErrorKind::UndefinedTable),
            ("SELECT missing_column FROM parent", DbErrorKind::InvalidStatement),
            ("START TRANSACTION READ ONLY; DELETE FROM child", DbErrorKind::Unavailable),
        ] {
            let error = execute_failing_sql(&pool, sql).await;
            assert_eq!(classify_error(&error), expected, "{engine:?}: {sql}: {error}");
        }
    }
}

#[tokio::test]
async fn sqlstate_comparison_distinguishes_errors_of_one_kind() {
    let pool = create_pool(Engine::Postgres).await;
    let column_error = execute_failing_sql(&pool, "SELECT missing_column").await;
    let other_column_error = execute_failing_sql(&pool, "SELECT other_missing_column").await;
    let function_error = execute_failing_sql(&pool, "SELECT missing_function()").await;

    assert_eq!(classify_error(&column_error), classify_error(&function_error));
    assert!(postgres::has_same_sqlstate(&column_error, &other_column_error));
    assert!(!postgres::has_same_sqlstate(&column_error, &function_error));
    assert!(!postgres::has_same_sqlstate(&sqlx::Error::PoolClosed, &sqlx::Error::PoolClosed));
}

#[tokio::test]
async fn invalid_url_is_rejected_without_revealing_its_password() {
    for url in ["secret", "mongodb://user:secret@localhost/shop", "mysql://user:secret@localhost"] {
        let message = Pool::from_config(&create_url_value(url), 1).unwrap_err().to_string();
        assert!(message.starts_with(CONFIG_KEY) && !message.contains("secret"), "{message}");
    }
    assert!(postgres::create_pool(&create_url_value("mysql://localhost/shop"), 1).is_err());
}
