//! The SQL of the load. It inserts rows and outbox messages, updates and deletes rows before their
//! delivery, and delays or expires some messages. Each transaction also inserts its messages into
//! the `committed` table, which the checker compares with the effects.

use std::mem;

use rand::{RngExt, rngs::StdRng};

use crate::TestDatabase;

/// An unordered transaction has 10 new orders, 10 updated orders and 20 payments. An ordered one
/// has 20 order versions and 20 payments.
pub(super) const MESSAGES_PER_TRANSACTION: i64 = 40;
const KEYS_PER_WRITER: i64 = 25;
const ORDER_BODY_SQL: &str = r#"concat('{"id":', id, ',"sku":"', sku, '"}')"#;

/// Creates the `committed` table, and inserts `backfill_row_count` orders. This runs before
/// `recheck setup`, so only a backfill sends those orders.
pub(super) async fn create_initial_data(shop_db: &TestDatabase, backfill_row_count: i64) {
    shop_db.execute("CREATE TABLE committed (topic text, id text, body text)").await;
    if backfill_row_count > 0 {
        let rows = join_with_commas((1..=backfill_row_count).map(|n| format!("(-{n}, 'old-{n}')")));
        let record_sql = build_record_orders_sql("true");
        shop_db.execute(&format!("INSERT INTO orders (id, sku) VALUES {rows}; {record_sql}")).await;
    }
}

/// Generates the statements of one writer.
pub(super) struct Workload<'a> {
    shop_db: &'a TestDatabase,
    pub(super) rng: StdRng,
    writer_index: i64,
    ordered_transaction_count: i64,
    /// The orders that the previous transaction committed.
    previous_order_ids: Vec<i64>,
}

impl<'a> Workload<'a> {
    pub(super) fn new(shop_db: &'a TestDatabase, rng: StdRng, writer_index: i64) -> Self {
        Self {
            shop_db,
            rng,
            writer_index,
            ordered_transaction_count: 0,
            previous_order_ids: Vec::new(),
        }
    }

    /// Must be called after a transaction that may not have committed.
    pub(super) fn clear_previous_orders(&mut self) {
        self.previous_order_ids.clear();
    }

    /// Inserts orders with non-monotonic ids, updates the previous transaction's orders (or the
    /// new ones, if there are none), and deletes about a fifth of the previous ones.
    pub(super) fn build_orders_sql(&mut self) -> String {
        let new_ids: Vec<i64> = (0..10).map(|_| self.rng.random_range(1000..i64::MAX)).collect();
        let rows =
            join_with_commas(new_ids.iter().map(|id| format!("({id}, {})", self.generate_sku())));
        let previous_ids = mem::replace(&mut self.previous_order_ids, new_ids.clone());
        let update_predicate =
            build_id_predicate(if previous_ids.is_empty() { &new_ids } else { &previous_ids });
        // No order has the id 1. It keeps the `IN` list from being empty.
        let delete_predicate = build_id_predicate(&[previous_ids.as_slice(), &[1]].concat());
        let record_inserted_sql = build_record_orders_sql(&build_id_predicate(&new_ids));
        let record_updated_sql = build_record_orders_sql(&update_predicate);
        format!(
            "INSERT INTO orders (id, sku) VALUES {rows};
             {record_inserted_sql}
             UPDATE orders SET sku = concat('r', id % 997), revision = revision + 3
                 WHERE {update_predicate};
             {record_updated_sql}
             DELETE FROM orders WHERE {delete_predicate} AND id % 5 = 0;"
        )
    }

    /// Inserts 20 payments, of which one in 16 is delayed. One transaction in ten also inserts an
    /// expired payment, which must have no effect.
    pub(super) fn build_payments_sql(&mut self) -> String {
        let now = self.shop_db.select_dialect_sql("now()", "utc_timestamp(6)");
        let payments: Vec<_> = (0..20)
            .map(|_| {
                let id = self.rng.random::<u128>();
                let sum = self.rng.random::<u32>();
                format!("'payments', '{id:x}', '{{\"sum\":{sum}}}'")
            })
            .collect();
        let mut outbox_rows = Vec::new();
        for payment in &payments {
            outbox_rows.push(if self.rng.random_ratio(1, 16) {
                format!("({payment}, {now} + INTERVAL '3' SECOND, NULL)")
            } else {
                format!("({payment}, NULL, NULL)")
            });
        }
        if self.rng.random_ratio(1, 10) {
            let id = self.rng.random::<u128>();
            outbox_rows.push(format!("('payments', '{id:x}', '', NULL, {now})"));
        }
        let committed_rows = payments.join("), (");
        let outbox_rows = outbox_rows.join(", ");
        format!(
            "INSERT INTO committed VALUES ({committed_rows});
             INSERT INTO recheck_outbox (topic, id, payload, deliver_at, expires_at)
                 VALUES {outbox_rows};"
        )
    }

    /// Writes the next version of 20 of this writer's 25 keys to both topics. The five skipped
    /// keys rotate with each transaction.
    pub(super) fn build_versions_sql(&mut self) -> String {
        self.ordered_transaction_count += 1;
        let version = 2 + 3 * self.ordered_transaction_count;
        let keys: Vec<_> = (0..KEYS_PER_WRITER)
            .filter(|key_index| key_index % 5 != self.ordered_transaction_count % 5)
            .map(|key_index| 1 + KEYS_PER_WRITER * self.writer_index + key_index)
            .collect();
        let order_rows = join_with_commas(
            keys.iter().map(|key| format!("({key}, {}, {version})", self.generate_sku())),
        );
        let upsert_clause = self.shop_db.select_dialect_sql(
            "ON CONFLICT (id) DO UPDATE SET sku = excluded.sku, revision = excluded.revision",
            "ON DUPLICATE KEY UPDATE sku = VALUES(sku), revision = VALUES(revision)",
        );
        let record_orders_sql = build_record_orders_sql(&build_id_predicate(&keys));
        let format_payment = |key| format!("'payments', '{key}:{version}', '{{}}'");
        let committed_rows =
            join_with_commas(keys.iter().map(|key| format!("({})", format_payment(key))));
        let outbox_rows =
            join_with_commas(keys.iter().map(|key| format!("({}, '{key}')", format_payment(key))));
        let key_column = self.shop_db.select_dialect_sql("key", "`key`");
        format!(
            "INSERT INTO orders (id, sku, revision) VALUES {order_rows} {upsert_clause};
             {record_orders_sql}
             INSERT INTO committed VALUES {committed_rows};
             INSERT INTO recheck_outbox (topic, id, payload, {key_column}) VALUES {outbox_rows};"
        )
    }

    /// Returns a SQL literal. Three in 1,000 make the handler of `bin/application.rs` fail once.
    fn generate_sku(&mut self) -> String {
        match self.rng.random_range(0..1000) {
            0..2 => "'fail-retryable'".to_owned(),
            2 => "'fail-permanent'".to_owned(),
            _ => format!("'{:x}'", self.rng.random::<u128>()),
        }
    }
}

/// Copies the current versions of the orders that match `predicate` into `committed`.
fn build_record_orders_sql(predicate: &str) -> String {
    format!(
        "INSERT INTO committed SELECT 'orders', concat(id, ':', revision), {ORDER_BODY_SQL}
             FROM orders WHERE {predicate};"
    )
}

fn build_id_predicate(ids: &[i64]) -> String {
    format!("id IN ({})", join_with_commas(ids.iter().map(i64::to_string)))
}

fn join_with_commas(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
