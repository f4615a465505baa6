//! Preloads the ledger and the inbox with as many rows as days of traffic would create.
//!
//! The rows are inserted directly, because delivering millions of messages would take half an hour.

use anyhow::Result;
use chrono::Utc;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};

use super::{Environment, database::execute_sql};

impl Environment {
    /// Inserts confirmed ledger entries with the ids 1 to `entry_count`, and parks every tenth
    /// entry until `parked_count` are parked.
    pub(crate) async fn preload_sequential_ids(
        &self,
        entry_count: u32,
        parked_count: u32,
    ) -> Result<()> {
        let now = Utc::now().timestamp_millis();
        let history = format!(
            r#"{{"attempts":1,"error":"the card was declined","notes":[[{now},"failed",1,"the card was declined"]]}}"#
        );
        let sql = format!(
            r#"INSERT INTO recheck_ledger (pair, id, state, at) SELECT 1, CAST(n AS text), 0, {now} - n / 50 FROM numbers;
               WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 10 FROM numbers WHERE n < {parked_count} * 10)
               UPDATE recheck_ledger SET state = 4, reason = 'permanent', cause = at % 5, story = '{history}'
               WHERE pair = 1 AND id IN (SELECT CAST(n AS text) FROM numbers);
               UPDATE recheck_ledger_pairs SET record = replace(replace(record,
                   '"confirmed":0', '"confirmed":{entry_count}'), '"parked":0', '"parked":{parked_count}')"#
        );
        self.preload_ledger(entry_count, &sql).await
    }

    /// Inserts `row_count` rows into both the inbox and the ledger. Their ids are distributed
    /// uniformly, so that each new random id is inserted into a different index page.
    pub(crate) async fn preload_uniform_ids(&self, row_count: u32) -> Result<()> {
        let id_step = (1u64 << 60) / u64::from(row_count);
        let now = Utc::now().timestamp_millis();
        let inbox_sql = format!(
            "INSERT INTO recheck_inbox \
             SELECT 'billing', 'orders', lpad(to_hex(n * {id_step}), 15, '0') || repeat('0', 17) \
             FROM generate_series(0::bigint, {row_count} - 1) n"
        );
        execute_sql(&self.billing_pool, inbox_sql).await?;
        execute_sql(&self.billing_pool, "VACUUM ANALYZE").await?;
        let ledger_sql = format!(
            "INSERT INTO recheck_ledger (pair, id, state, at) \
             SELECT 1, printf('%015x%017d', (n - 1) * {id_step}, 0), 0, {now} - {row_count} + n \
             FROM numbers"
        );
        self.preload_ledger(row_count, &ledger_sql).await
    }

    /// The first statement of `sql` may select from `numbers (n)`, which holds 1 to `row_count`.
    async fn preload_ledger(&self, row_count: u32, sql: &str) -> Result<()> {
        // The callback service creates the ledger's tables and the pair's row.
        let callback = self.spawn_service("callback")?;
        self.wait_for_all_pairs(|_| true).await?;
        callback.terminate().await?;
        let sql = AssertSqlSafe(format!(
            "WITH RECURSIVE numbers (n) AS \
             (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {row_count}) {sql}"
        ));
        if let Some(url) = &self.ledger_url {
            let mut ledger = PgConnection::connect(url).await?;
            ledger.execute(sql).await?;
            // Autovacuum would have processed a ledger that grew over several days.
            ledger.execute("VACUUM ANALYZE").await?;
        } else {
            let file_name = format!("{}-ledger.db", self.settings.broker.namespace);
            let url = format!("sqlite:{}", self.working_directory.join(&file_name).display());
            let mut ledger = SqliteConnection::connect(&url).await?;
            ledger.execute(sql).await?;
            ledger.close().await?;
        }
        execute_sql(&self.shop_pool, "CHECKPOINT").await
    }
}
