//! [`CheckpointStore`] on MySQL and MariaDB.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use recheck_core::{ConsumerName, Pair, Topic, limits::BATCH_IDS, settings::TopicSettings};
use recheck_sql::{
    DbError, DbErrorKind, classify_error, join_with_commas,
    mysql::{
        LossyText, execute_sql, fetch_rows, fetch_strings, format_hex_literal, format_in_list,
    },
    run_db_operation,
};
use sqlx::{MySqlConnection, MySqlPool};

use super::{Checkpoint, CheckpointStore, ConsumerCursor};
use crate::source::Cursor;

pub(crate) struct MySqlCheckpointStore {
    pub(crate) pool: MySqlPool,
}

/// Topic and consumer names are validated on parsing, and need no escaping.
fn build_pair_predicate(Pair { topic, consumer }: &Pair) -> String {
    format!("topic = '{topic}' AND consumer = '{consumer}'")
}

/// Deletes and inserts only the difference between `old_ids` and `new_ids`.
async fn replace_exceptions(
    connection: &mut MySqlConnection,
    pair: &Pair,
    old_ids: &BTreeSet<String>,
    new_ids: &BTreeSet<String>,
) -> sqlx::Result<()> {
    let Pair { topic, consumer } = pair;
    let pair_predicate = build_pair_predicate(pair);
    for removed_ids in Vec::from_iter(old_ids.difference(new_ids)).chunks(BATCH_IDS) {
        let ids = format_in_list(removed_ids);
        let sql =
            format!("DELETE FROM recheck_exceptions WHERE {pair_predicate} AND id IN ({ids})");
        execute_sql(&mut *connection, sql).await?;
    }
    for added_ids in Vec::from_iter(new_ids.difference(old_ids)).chunks(BATCH_IDS) {
        let rows = join_with_commas(
            added_ids
                .iter()
                .map(|id| format!("('{topic}', {}, '{consumer}')", format_hex_literal(id))),
        );
        execute_sql(&mut *connection, format!("INSERT INTO recheck_exceptions VALUES {rows}"))
            .await?;
    }
    Ok(())
}

#[async_trait]
impl CheckpointStore for MySqlCheckpointStore {
    async fn register_consumers(
        &self,
        topic: &TopicSettings,
        consumers: &[ConsumerName],
        end_cursor: &Cursor,
    ) -> Result<(), DbError> {
        let topic = &topic.name;
        run_db_operation(format!("register the consumers of topic {topic}"), async {
            let mut transaction = self.pool.begin().await?;
            let insert_topic = format!("INSERT INTO recheck_topics (topic) VALUES ('{topic}')");
            let start_cursor = match execute_sql(&mut *transaction, insert_topic).await {
                Ok(_) => format_hex_literal(""),
                Err(error) if classify_error(&error) == DbErrorKind::UniqueViolation => {
                    format_hex_literal(end_cursor.as_str())
                }
                Err(error) => return Err(error),
            };
            for consumer in consumers {
                let insert_pair = format!(
                    "INSERT INTO recheck_pairs VALUES ('{topic}', '{consumer}', {start_cursor}, false)
                     ON DUPLICATE KEY UPDATE topic = topic"
                );
                execute_sql(&mut *transaction, insert_pair).await?;
            }
            transaction.commit().await
        })
        .await
    }

    async fn load_checkpoint(&self, pair: &Pair) -> Result<Checkpoint, DbError> {
        let predicate = build_pair_predicate(pair);
        let select_cursor =
            format!("SELECT `cursor`, settled FROM recheck_pairs WHERE {predicate} FOR UPDATE");
        let select_exceptions = format!("SELECT id FROM recheck_exceptions WHERE {predicate}");
        run_db_operation(format!("load the checkpoint of {pair}"), async {
            let mut transaction = self.pool.begin().await?;
            let row = fetch_rows(&mut *transaction, select_cursor).await?.pop();
            let (LossyText(cursor), is_settled) = row.ok_or(sqlx::Error::RowNotFound)?;
            let exceptions = fetch_strings(&mut *transaction, select_exceptions).await?;
            Ok(Checkpoint { cursor: Cursor(cursor), is_settled, exceptions })
        })
        .await
    }

    async fn save_checkpoint(
        &self,
        pair: &Pair,
        cursor: &Cursor,
        exceptions: &[String],
    ) -> Result<(), DbError> {
        let Pair { topic, consumer } = pair;
        let cursor = format_hex_literal(cursor.as_str());
        // The row lock is held until commit, so two ledgers' exceptions are never interleaved.
        let sql = format!(
            "INSERT INTO recheck_pairs VALUES ('{topic}', '{consumer}', {cursor}, true)
             ON DUPLICATE KEY UPDATE `cursor` = {cursor}, settled = true;
             SELECT id FROM recheck_exceptions WHERE {}",
            build_pair_predicate(pair)
        );
        run_db_operation(format!("save the checkpoint of {pair}"), async {
            let mut transaction = self.pool.begin().await?;
            let old_ids = fetch_strings(&mut *transaction, sql).await?.into_iter().collect();
            let new_ids = exceptions.iter().cloned().collect();
            replace_exceptions(&mut transaction, pair, &old_ids, &new_ids).await?;
            transaction.commit().await
        })
        .await
    }

    async fn delete_checkpoint(&self, pair: &Pair) -> Result<(), DbError> {
        let predicate = build_pair_predicate(pair);
        let sql = format!(
            "DELETE FROM recheck_exceptions WHERE {predicate};
             DELETE FROM recheck_pairs WHERE {predicate}"
        );
        let operation = format!("delete the checkpoint of {pair}");
        run_db_operation(operation, execute_sql(&self.pool, sql)).await.map(drop)
    }

    async fn list_consumer_cursors(&self, topic: &Topic) -> Result<Vec<ConsumerCursor>, DbError> {
        let sql = format!("SELECT consumer, `cursor` FROM recheck_pairs WHERE topic = '{topic}'");
        let operation = format!("list the checkpoints of topic {topic}");
        let rows = run_db_operation(operation, fetch_rows(&self.pool, sql)).await?;
        let to_consumer_cursor = |(LossyText(consumer), LossyText(cursor))| ConsumerCursor {
            consumer,
            cursor: Cursor(cursor),
        };
        Ok(rows.into_iter().map(to_consumer_cursor).collect())
    }

    async fn acquire_relay_lease(
        &self,
        topic: &Topic,
        owner: &str,
        duration: Duration,
    ) -> Result<bool, DbError> {
        let [expiry_time, max_expiry_time] = [duration, 2 * duration].map(|offset| {
            format!("utc_timestamp(6) + INTERVAL {} MICROSECOND", offset.as_micros())
        });
        let sql = format!(
            "UPDATE recheck_topics SET relay_owner = '{owner}', relay_until = {expiry_time}
             WHERE topic = '{topic}' AND (relay_owner = '{owner}'
                OR relay_until NOT BETWEEN utc_timestamp(6) AND {max_expiry_time})"
        );
        let operation = format!("acquire the relay lease of topic {topic}");
        Ok(run_db_operation(operation, execute_sql(&self.pool, sql)).await? == 1)
    }

    async fn release_relay_lease(&self, topic: &Topic, owner: &str) -> Result<(), DbError> {
        let sql = format!(
            "UPDATE recheck_topics SET relay_owner = NULL, relay_until = DEFAULT
             WHERE topic = '{topic}' AND relay_owner = '{owner}'"
        );
        let operation = format!("release the relay lease of topic {topic}");
        run_db_operation(operation, execute_sql(&self.pool, sql)).await.map(drop)
    }

    async fn load_relay_cursor(&self, topic: &Topic) -> Result<Cursor, DbError> {
        let sql = format!(
            "SELECT coalesce(relay_cursor, '') FROM recheck_topics WHERE topic = '{topic}'"
        );
        let operation = format!("load the relay cursor of topic {topic}");
        Ok(Cursor(run_db_operation(operation, fetch_strings(&self.pool, sql)).await?.concat()))
    }

    async fn save_relay_cursor(
        &self,
        topic: &Topic,
        owner: &str,
        cursor: &Cursor,
    ) -> Result<(), DbError> {
        let sql = format!(
            "UPDATE recheck_topics SET relay_cursor = {}
             WHERE topic = '{topic}' AND relay_owner = '{owner}'",
            format_hex_literal(cursor.as_str())
        );
        let operation = format!("save the relay cursor of topic {topic}");
        run_db_operation(operation, execute_sql(&self.pool, sql)).await.map(drop)
    }
}
