//! [`OutboxCatalog`] on MySQL and MariaDB.

use async_trait::async_trait;
use recheck_core::Topic;
use recheck_sql::{DbError, mysql::fetch_strings, run_db_operation};
use sqlx::MySqlPool;

use super::delay::build_due_rows_clause;
use crate::outbox::OutboxCatalog;

pub(crate) struct MySqlOutboxCatalog {
    pub(crate) pool: MySqlPool,
}

#[async_trait]
impl OutboxCatalog for MySqlOutboxCatalog {
    async fn list_unregistered_topics(&self) -> Result<Vec<String>, DbError> {
        let sql = "SELECT topic FROM (SELECT DISTINCT topic FROM recheck_outbox) seen
                   WHERE topic NOT IN (SELECT topic FROM recheck_topics) LIMIT 10";
        let query = fetch_strings(&self.pool, sql);
        run_db_operation("list the unregistered topics in the outbox", query).await
    }

    async fn list_due_topics(&self, topics: &[&Topic]) -> Result<Vec<String>, DbError> {
        let subqueries: Vec<_> = topics
            .iter()
            .map(|topic| format!("(SELECT topic {} LIMIT 1)", build_due_rows_clause(topic)))
            .collect();
        let query = fetch_strings(&self.pool, subqueries.join(" UNION ALL "));
        run_db_operation("list the topics with due delayed messages", query).await
    }
}
