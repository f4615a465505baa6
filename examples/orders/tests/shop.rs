//! Runs the three executables as the README describes.

use std::{fs, net::TcpStream, process::Command, time::Duration};

use anyhow::Result;
use recheck_testkit::{
    PostgresServer, Process, RabbitMqServer, TempDirectory, allocate_port, wait_until,
};
use serde_json::json;
use sqlx::PgPool;

struct Service {
    process: Process,
    pool: PgPool,
}

/// Returns the example's configuration with unused ports.
fn render_config() -> String {
    let template = include_str!("../recheck.toml").to_owned();
    ["7401", "7402"]
        .iter()
        .fold(template, |config, port| config.replace(port, &allocate_port().to_string()))
}

/// Returns `None` if the query fails, for example because its table does not exist yet.
async fn fetch_scalar(pool: &PgPool, sql: &'static str) -> Option<i64> {
    sqlx::query_scalar(sql).fetch_one(pool).await.ok()
}

#[tokio::test]
async fn each_order_is_invoiced_once_and_its_parcel_released() -> Result<()> {
    let (rabbitmq, postgres) = tokio::try_join!(RabbitMqServer::start(), PostgresServer::start())?;
    let working_directory = TempDirectory::new()?;
    let shop_address = format!("127.0.0.1:{}", allocate_port());
    fs::write(working_directory.join("recheck.toml"), render_config())?;
    let start_service = async |executable: &str, url_variable: &str| {
        let database_url = postgres.create_database().await?;
        let mut command = Command::new(executable);
        command
            .current_dir(working_directory.get_path())
            .env(url_variable, &database_url)
            .env("SHOP_HTTP", &shop_address)
            .env("AMQP_URL", rabbitmq.get_url())
            .env("RECHECK_TOKEN", "token");
        anyhow::Ok(Service {
            process: Process::spawn(&mut command, &working_directory.join(url_variable))?,
            pool: PgPool::connect(&database_url).await?,
        })
    };
    let mut shop = start_service(env!("CARGO_BIN_EXE_shop"), "SHOP_DB").await?;
    let billing = start_service(env!("CARGO_BIN_EXE_billing"), "BILLING_DB").await?;
    let shipping = start_service(env!("CARGO_BIN_EXE_shipping"), "SHIPPING_DB").await?;
    let is_listening = async || TcpStream::connect(&shop_address).is_ok();
    shop.process.wait_until_ready("the shop", is_listening).await?;

    recheck_runtime::tls::install_provider();
    let client = reqwest::Client::builder().no_proxy().build()?;
    for amount in 0..=20 {
        let request = client
            .post(format!("http://{shop_address}/orders"))
            .json(&json!({"sku": "teapot", "amount": amount}));
        assert_eq!(request.send().await?.status(), if amount == 0 { 422 } else { 201 });
    }

    let count_released_sql = "SELECT count(*) FROM parcels WHERE released AND sku = 'teapot'";
    wait_until("20 released parcels", Duration::from_mins(1), async || {
        Ok(fetch_scalar(&shipping.pool, count_released_sql).await == Some(20))
    })
    .await?;
    assert_eq!(fetch_scalar(&billing.pool, "SELECT sum(amount) FROM invoices").await, Some(210));
    assert!(shop.process.terminate().await?.success());
    Ok(())
}
