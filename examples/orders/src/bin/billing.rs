//! Writes an invoice for each order, and sends `Invoiced` in the same transaction.

use orders_example::{Invoiced, Order};
use recheck::{Failure, Handler, Message, Recheck, Tx};

const SCHEMA_SQL: &str = "CREATE TABLE IF NOT EXISTS invoices (order_id bigint, amount integer)";

struct Billing;

impl Handler<Order> for Billing {
    async fn handle(&self, tx: &mut Tx, order: &Message<Order>) -> Result<(), Failure> {
        let query = sqlx::query("INSERT INTO invoices (order_id, amount) VALUES ($1, $2)");
        query.bind(order.id).bind(order.amount).execute(&mut **tx).await?;
        tx.send(&Invoiced { order: order.id }).await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (config, pool) = orders_example::initialize_service("BILLING_DB", SCHEMA_SQL).await?;
    let builder = Recheck::builder(config, pool).producer("billing").handle("billing", Billing);
    orders_example::run_until_shutdown(builder.start().await?).await
}
