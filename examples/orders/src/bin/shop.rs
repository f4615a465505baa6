//! The shop's HTTP API. Each order that it commits reaches billing and shipping.

use anyhow::Result;
use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use orders_example::Order;
use recheck::Recheck;
use serde::Deserialize;

const SCHEMA_SQL: &str = "CREATE TABLE IF NOT EXISTS orders (
    id bigserial PRIMARY KEY, sku text NOT NULL, amount integer NOT NULL CHECK (amount > 0))";

#[derive(Deserialize)]
struct NewOrder {
    sku: String,
    amount: i32,
}

async fn create_order(recheck: &Recheck, order: &NewOrder) -> Result<i64> {
    let mut tx = recheck.begin().await?;
    let insert =
        sqlx::query_scalar("INSERT INTO orders (sku, amount) VALUES ($1, $2) RETURNING id");
    let id: i64 = insert.bind(&order.sku).bind(order.amount).fetch_one(&mut *tx).await?;
    tx.send_row("orders", id)?;
    tx.commit().await?;
    Ok(id)
}

async fn post_order(
    State(recheck): State<Recheck>,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), (StatusCode, String)> {
    if order.amount <= 0 {
        return Err((StatusCode::UNPROCESSABLE_ENTITY, "amount must be greater than 0".to_owned()));
    }
    match create_order(&recheck, &order).await {
        Ok(id) => {
            Ok((StatusCode::CREATED, Json(Order { id, sku: order.sku, amount: order.amount })))
        }
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (config, pool) = orders_example::initialize_service("SHOP_DB", SCHEMA_SQL).await?;
    let recheck = Recheck::builder(config, pool).producer("shop").set_up_tables().start().await?;

    let address = std::env::var("SHOP_HTTP").unwrap_or("127.0.0.1:8080".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let routes = Router::new().route("/orders", post(post_order)).with_state(recheck.clone());
    tokio::select! {
        result = axum::serve(listener, routes) => Ok(result?),
        result = orders_example::run_until_shutdown(recheck) => result,
    }
}
