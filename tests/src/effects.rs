//! The system's input and output: rows of `orders` and rows of `effects`.

use crate::{Counter, TestSystem};

/// The rows of `effects` for one pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EffectCounts {
    pub total: i64,
    /// The number of distinct message ids.
    pub distinct: i64,
}

impl EffectCounts {
    /// The expected counts when each of `message_count` messages has one effect.
    pub const fn exactly_once(message_count: i64) -> Self {
        Self { total: message_count, distinct: message_count }
    }
}

/// A row of `effects`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EffectRow {
    pub id: String,
    pub body: String,
}

impl EffectRow {
    pub fn new(id: impl Into<String>, body: impl Into<String>) -> Self {
        Self { id: id.into(), body: body.into() }
    }
}

impl TestSystem {
    /// Inserts `order_count` rows into `orders` in one transaction.
    pub async fn insert_orders(&self, order_count: i64) {
        let rows: Vec<_> = (1..=order_count).map(|index| format!("('sku-{index}')")).collect();
        if !rows.is_empty() {
            let sql = format!("INSERT INTO orders (sku) VALUES {}", rows.join(", "));
            self.shop_db.execute(&sql).await;
        }
    }

    /// Counts the rows of `effects` for a pair such as `orders/billing`.
    pub async fn count_effects(&self, pair: &str) -> EffectCounts {
        // The '.' suffix keeps ids that differ only in trailing spaces distinct on MySQL.
        let sql = format!(
            "SELECT count(*), count(DISTINCT concat(id, '.')) FROM effects \
             WHERE concat(topic, '/', consumer) = '{pair}'"
        );
        let row = self.billing_db.fetch_rows(&sql).await.concat();
        let (total, distinct) = row.split_once(' ').unwrap();
        EffectCounts { total: total.parse().unwrap(), distinct: distinct.parse().unwrap() }
    }

    /// Returns the effects of all pairs, ordered by message id and then by insertion.
    pub async fn fetch_effects(&self) -> Vec<EffectRow> {
        let fetch_column = async |column| {
            let sql = format!("SELECT {column} FROM effects ORDER BY id, n");
            self.billing_db.fetch_rows(&sql).await
        };
        let ids = fetch_column("id").await;
        let bodies = fetch_column("body").await;
        ids.into_iter().zip(bodies).map(|(id, body)| EffectRow { id, body }).collect()
    }

    /// Waits until `message_count` messages of `pair` are confirmed, and asserts that each has
    /// exactly one effect.
    pub async fn assert_processed_once(&self, pair: &str, message_count: i64) {
        self.wait_for_count(pair, Counter::Confirmed, message_count).await;
        let expected = EffectCounts::exactly_once(message_count);
        assert_eq!(self.count_effects(pair).await, expected, "effects of {pair}");
    }
}
