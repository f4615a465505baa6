//! Packs each order, and releases its parcel once it is invoiced. The two messages may arrive in
//! either order.

use orders_example::{Invoiced, Order};
use recheck::{BatchHandler, Failure, Handler, Message, Recheck, Tx};

const SCHEMA_SQL: &str = "CREATE TABLE IF NOT EXISTS parcels (
    order_id bigint PRIMARY KEY, sku text, released boolean NOT NULL DEFAULT false)";

struct PackingHandler;

impl BatchHandler<Order> for PackingHandler {
    async fn handle(&self, tx: &mut Tx, orders: &[Message<Order>]) -> Result<(), Failure> {
        let (ids, skus): (Vec<_>, Vec<_>) =
            orders.iter().map(|order| (order.id, order.sku.as_str())).unzip();
        let query = sqlx::query(
            "INSERT INTO parcels (order_id, sku) SELECT * FROM unnest($1, $2)
             ON CONFLICT (order_id) DO UPDATE SET sku = excluded.sku",
        );
        query.bind(ids).bind(skus).execute(&mut **tx).await?;
        Ok(())
    }
}

struct ReleaseHandler;

impl Handler<Invoiced> for ReleaseHandler {
    async fn handle(&self, tx: &mut Tx, invoiced: &Message<Invoiced>) -> Result<(), Failure> {
        let query = sqlx::query(
            "INSERT INTO parcels (order_id, released) VALUES ($1, true)
             ON CONFLICT (order_id) DO UPDATE SET released = true",
        );
        query.bind(invoiced.order).execute(&mut **tx).await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (config, pool) = orders_example::initialize_service("SHIPPING_DB", SCHEMA_SQL).await?;
    let builder = Recheck::builder(config, pool).handle_batch("shipping", PackingHandler);
    orders_example::run_until_shutdown(builder.handle("shipping", ReleaseHandler).start().await?)
        .await
}
