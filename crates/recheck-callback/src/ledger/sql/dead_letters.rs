//! Queries on `recheck_dead_letters`.

use super::{
    encoding::decode_time,
    error::QueryResult,
    transaction::{
        LedgerTransaction,
        Parameter::{Bytes, Integer, Text},
    },
};
use crate::model::DeadLetter;

#[derive(sqlx::FromRow)]
struct DeadLetterRow {
    number: i64,
    at: i64,
    queue: String,
    error: String,
    body_length: i64,
}

impl From<DeadLetterRow> for DeadLetter {
    fn from(row: DeadLetterRow) -> Self {
        Self {
            number: row.number,
            at: decode_time(row.at),
            queue: row.queue,
            error: row.error,
            bytes: row.body_length.unsigned_abs(),
        }
    }
}

impl LedgerTransaction {
    pub(super) async fn insert_dead_letter(
        &mut self,
        queue: &str,
        error: &str,
        body: &[u8],
    ) -> QueryResult<()> {
        let sql = format!(
            "INSERT INTO recheck_dead_letters (at, queue, error, body) VALUES ({}, $1, $2, $3)",
            self.get_dialect().now_millis
        );
        self.execute_sql(&sql, &[Text(queue), Text(error), Bytes(body)]).await
    }

    pub(super) async fn count_dead_letters(&mut self) -> QueryResult<u64> {
        let count: i64 =
            self.fetch_scalar("SELECT count(*) FROM recheck_dead_letters", &[]).await?;
        Ok(count.unsigned_abs())
    }

    pub(super) async fn list_dead_letters(&mut self, limit: usize) -> QueryResult<Vec<DeadLetter>> {
        let sql = "SELECT number, at, queue, error, CAST(length(body) AS bigint) AS body_length \
                   FROM recheck_dead_letters ORDER BY number DESC LIMIT $1";
        let rows: Vec<DeadLetterRow> = self.fetch_rows(sql, &[Integer(limit as i64)]).await?;
        Ok(rows.into_iter().map(DeadLetter::from).collect())
    }

    pub(super) async fn load_dead_letter_body(
        &mut self,
        number: i64,
    ) -> QueryResult<Option<Vec<u8>>> {
        let sql = "SELECT body FROM recheck_dead_letters WHERE number = $1";
        self.fetch_optional_scalar(sql, &[Integer(number)]).await
    }

    /// Returns whether a row was deleted.
    pub(super) async fn delete_dead_letter(&mut self, number: i64) -> QueryResult<bool> {
        let sql = "DELETE FROM recheck_dead_letters WHERE number = $1 RETURNING number";
        Ok(self.fetch_optional_scalar::<i64>(sql, &[Integer(number)]).await?.is_some())
    }
}
