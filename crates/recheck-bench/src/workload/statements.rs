//! The application's SQL statements, for each database engine.

use recheck::{Engine, Message};
use recheck_sql::join_with_commas;
use sqlx::{AssertSqlSafe, Executor, MySql, Postgres};

use super::Order;

pub(crate) trait ShopDatabase: Engine {
    fn insert_order(
        connection: &mut Self::Connection,
        order: &Order,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    fn update_order(
        connection: &mut Self::Connection,
        order: &Order,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    fn insert_invoices(
        connection: &mut Self::Connection,
        orders: &[Message<Order>],
    ) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl ShopDatabase for Postgres {
    async fn insert_order(connection: &mut Self::Connection, order: &Order) -> sqlx::Result<()> {
        let query = sqlx::query("INSERT INTO orders (id, amount, note) VALUES ($1, $2, $3)")
            .bind(order.id)
            .bind(order.scheduled_at_micros)
            .bind(&order.note);
        query.execute(connection).await.map(drop)
    }

    async fn update_order(connection: &mut Self::Connection, order: &Order) -> sqlx::Result<()> {
        let query = sqlx::query("UPDATE orders SET amount = 0 WHERE id = $1").bind(order.id);
        query.execute(connection).await.map(drop)
    }

    async fn insert_invoices(
        connection: &mut Self::Connection,
        orders: &[Message<Order>],
    ) -> sqlx::Result<()> {
        let query = if let [order] = orders {
            sqlx::query("INSERT INTO invoices VALUES ($1, $2)")
                .bind(order.id)
                .bind(order.scheduled_at_micros)
        } else {
            let (ids, amounts): (Vec<_>, Vec<_>) =
                orders.iter().map(|order| (order.id, order.scheduled_at_micros)).unzip();
            sqlx::query("INSERT INTO invoices SELECT * FROM unnest($1, $2)").bind(ids).bind(amounts)
        };
        query.execute(connection).await.map(drop)
    }
}

impl ShopDatabase for MySql {
    async fn insert_order(connection: &mut Self::Connection, order: &Order) -> sqlx::Result<()> {
        let query = sqlx::query("INSERT INTO orders (id, amount, note) VALUES (?, ?, ?)")
            .bind(order.id)
            .bind(order.scheduled_at_micros)
            .bind(&order.note);
        query.execute(connection).await.map(drop)
    }

    async fn update_order(connection: &mut Self::Connection, order: &Order) -> sqlx::Result<()> {
        let query = sqlx::query("UPDATE orders SET amount = 0 WHERE id = ?").bind(order.id);
        query.execute(connection).await.map(drop)
    }

    async fn insert_invoices(
        connection: &mut Self::Connection,
        orders: &[Message<Order>],
    ) -> sqlx::Result<()> {
        let rows = join_with_commas(
            orders.iter().map(|order| format!("({}, {})", order.id, order.scheduled_at_micros)),
        );
        let sql = AssertSqlSafe(format!("INSERT INTO invoices VALUES {rows}"));
        connection.execute(sql).await.map(drop)
    }
}
