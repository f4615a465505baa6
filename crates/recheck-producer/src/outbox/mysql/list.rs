//! The commit-safe cursor of MySQL and MariaDB.
//!
//! A row is inserted without a stamp. Before listing, a reader stamps the committed rows, one batch
//! at a time and under the topic's lock. Stamps therefore become visible in increasing order, and
//! an open transaction does not delay other rows. A stamp is at least the current time in
//! microseconds, so stamps keep increasing after a failover or a restore has lost the latest ones.

use chrono::{DateTime, Utc};
use recheck_core::{MessageId, limits::BATCH_IDS};
use recheck_sql::{
    DbError, join_with_commas,
    mysql::{LossyText, execute_sql, fetch_rows, fetch_scalar, fetch_strings},
    run_db_operation,
};

use super::{
    MySqlOutboxStore,
    position::{Position, RowPosition},
};
use crate::source::{Listed, Page};

#[derive(sqlx::FromRow)]
struct StampedRow {
    recheck_stamp: i64,
    recheck_number: i64,
    id: LossyText,
    recheck_at: DateTime<Utc>,
    fault: Option<LossyText>,
}

impl StampedRow {
    fn into_listed(self, is_ordered: bool) -> Listed {
        let LossyText(id) = self.id;
        let created = self.recheck_at;
        match id.parse::<MessageId>() {
            Ok(id) => {
                // On an ordered topic, the consumer parks an unpublishable message, in key order.
                let fault = self.fault.filter(|_| !is_ordered).map(|LossyText(fault)| fault);
                Listed { id, created, fault }
            }
            Err(_) => {
                let placeholder_id = format!("unreadable:{}", self.recheck_number);
                let id = placeholder_id.parse().expect("an integer fits the id length limit");
                Listed { id, created, fault: Some("the row's id is not valid UTF-8".to_owned()) }
            }
        }
    }
}

/// Gives one batch of committed rows a stamp greater than `previous_stamp`. If no unstamped rows
/// remain, returns a time before which every committed row is stamped.
pub(super) async fn stamp_batch(
    store: &MySqlOutboxStore,
    previous_stamp: i64,
) -> sqlx::Result<Option<DateTime<Utc>>> {
    let topic = &store.topic.name;
    let topic_predicate = &store.topic_predicate;
    let unstamped_rows = format!(
        "FROM recheck_outbox FORCE INDEX (by_stamp)
         WHERE {topic_predicate} AND recheck_stamp IS NULL AND deliver_at IS NULL"
    );
    let poll_sql = format!("SELECT utc_timestamp(6), EXISTS (SELECT 1 {unstamped_rows})");
    let (now, has_unstamped_rows): (DateTime<Utc>, bool) =
        fetch_rows(&store.pool, poll_sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    if !has_unstamped_rows {
        return Ok(Some(now));
    }
    let min_stamp = now.timestamp_micros().max(previous_stamp.saturating_add(1));
    let mut transaction = store.pool.begin().await?;
    // The upsert takes the topic's lock. The SELECT is a non-locking read, so it returns the
    // committed rows without waiting for open transactions.
    let lock_and_select_sql = format!(
        "INSERT INTO recheck_stamps VALUES ('{topic}', {min_stamp})
         ON DUPLICATE KEY UPDATE stamp = greatest(
             stamp + 1, timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)), {min_stamp});
         SELECT recheck_number {unstamped_rows} ORDER BY recheck_number LIMIT {BATCH_IDS}"
    );
    let row_numbers = fetch_strings(&mut *transaction, lock_and_select_sql).await?;
    if !row_numbers.is_empty() {
        let update_sql = format!(
            "SELECT stamp INTO @recheck_stamp FROM recheck_stamps WHERE {topic_predicate};
             UPDATE recheck_outbox FORCE INDEX (by_number) SET recheck_stamp = @recheck_stamp
             WHERE recheck_number IN ({})",
            join_with_commas(&row_numbers)
        );
        execute_sql(&mut *transaction, update_sql).await?;
        transaction.commit().await?;
    }
    Ok((row_numbers.len() < BATCH_IDS).then_some(now))
}

async fn stamp_batch_with_timeout(
    store: &MySqlOutboxStore,
    previous_stamp: i64,
) -> Result<Option<DateTime<Utc>>, DbError> {
    let operation = format!("stamp the outbox rows of topic {}", store.topic.name);
    run_db_operation(operation, stamp_batch(store, previous_stamp)).await
}

/// Stamps every committed row, and returns the position that follows them.
pub(super) async fn get_end_position(store: &MySqlOutboxStore) -> Result<Position, DbError> {
    let mut watermark = None;
    while watermark.is_none() {
        watermark = stamp_batch_with_timeout(store, 0).await?;
    }
    let sql = format!("SELECT stamp FROM recheck_stamps WHERE {}", store.topic_predicate);
    let operation = format!("read the last stamp of topic {}", store.topic.name);
    let last_stamp = run_db_operation(operation, fetch_scalar(&store.pool, sql)).await?;
    Ok(Position::new(RowPosition::from_stamp(last_stamp), watermark))
}

/// Lists up to `limit` rows after `position`. Without an `upper_bound`, it first stamps one batch.
pub(super) async fn list_page(
    store: &MySqlOutboxStore,
    mut position: Position,
    upper_bound: Option<Position>,
    limit: usize,
) -> Result<Page, DbError> {
    let end_watermark = match &upper_bound {
        Some(upper_bound) => upper_bound.watermark,
        None => stamp_batch_with_timeout(store, position.last_row.stamp).await?,
    };
    let has_unstamped_rows = upper_bound.is_none() && end_watermark.is_none();
    let max_row = upper_bound.map(|upper_bound| upper_bound.last_row);
    let rows = fetch_stamped_rows(store, position.last_row, max_row, limit).await?;
    let more = rows.len() == limit || has_unstamped_rows;
    let mut messages = Vec::with_capacity(rows.len());
    for row in rows {
        position.last_row =
            RowPosition { stamp: row.recheck_stamp, row_number: row.recheck_number };
        if position.should_list_row(row.recheck_stamp, row.recheck_at) {
            messages.push(row.into_listed(store.topic.ordered));
        }
    }
    if !more {
        position.watermark = position.watermark.max(end_watermark);
    }
    Ok(Page { messages, cursor: position.to_cursor(), more, complete_to: position.watermark })
}

async fn fetch_stamped_rows(
    store: &MySqlOutboxStore,
    after: RowPosition,
    max_row: Option<RowPosition>,
    limit: usize,
) -> Result<Vec<StampedRow>, DbError> {
    let RowPosition { stamp, row_number } = after;
    let topic_predicate = &store.topic_predicate;
    let is_within_bound =
        max_row.map_or("true".to_owned(), RowPosition::build_upper_bound_predicate);
    let sql = format!(
        "SELECT recheck_stamp, recheck_number, id, recheck_at, fault
         FROM recheck_outbox FORCE INDEX (by_stamp)
         WHERE {topic_predicate} AND recheck_stamp >= {stamp}
           AND (recheck_stamp > {stamp} OR recheck_number > {row_number}) AND {is_within_bound}
         ORDER BY recheck_stamp, deliver_at, recheck_number LIMIT {limit}"
    );
    let operation = format!("list the messages of topic {}", store.topic.name);
    run_db_operation(operation, fetch_rows(&store.pool, sql)).await
}
