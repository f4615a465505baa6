//! The queries that advance a [`Position`].

use std::time::Duration;

use recheck_core::MessageId;
use recheck_sql::{DbError, join_with_commas, run_db_operation};
use sqlx::{AssertSqlSafe, PgPool};

use super::{
    PostgresOutboxStore,
    position::{Epoch, Position, RemainingScan, Rescan, RowPosition, Snapshot},
};
use crate::{
    capture::postgres::StampedTable,
    outbox::{OutboxError, SweepBound},
    source::{Cursor, Listed, Page},
};

const LINEAGE_SQL: &str =
    "(SELECT system_identifier FROM pg_control_system()) || ':' || 'recheck_epoch'::regclass::oid";

const OUTBOX_POSITIONS_SQL: &str = "(
    SELECT recheck_xid AS xid, recheck_at AS at, id, fault FROM recheck_outbox
    WHERE topic = $1 AND recheck_xid > 0 AND deliver_at IS NULL AND NOT backfill)";

#[derive(sqlx::FromRow)]
struct ScannedRow {
    #[sqlx(flatten)]
    position: RowPosition,
    publish_error: Option<String>,
    has_xid_ended: bool,
}

impl ScannedRow {
    /// A row with an invalid id is listed under the placeholder id that its outbox copy would have,
    /// and is parked.
    fn into_listed(self, is_ordered: bool) -> Listed {
        let RowPosition { xid, written_at: created, id } = self.position;
        match id.parse::<MessageId>() {
            // On an ordered topic, the consumer parks an unpublishable message, in key order.
            Ok(id) => Listed { id, created, fault: self.publish_error.filter(|_| !is_ordered) },
            Err(_) => {
                let fault = format!("the row's id is NULL, empty or over 255 bytes: {id:?}");
                let placeholder_id = format!("unreadable:{xid}:{}", created.timestamp_micros());
                let id = placeholder_id.parse().expect("two integers fit the id length limit");
                Listed { id, created, fault: Some(fault) }
            }
        }
    }
}

/// Lists the next page of the window in `after`. If no window is open, it opens one that ends at
/// `bound`. `max_clock_step` is passed to [`Position::open_window`].
pub(super) async fn list_page(
    store: &PostgresOutboxStore,
    after: &Cursor,
    bound: SweepBound,
    max_clock_step: Duration,
    limit: usize,
) -> Result<Page, OutboxError> {
    let mut position = Position::from_cursor(after)?;
    if !position.has_open_window()
        && let Some(target_snapshot) = select_target_snapshot(store, &position, bound).await?
        && let Some(rescan) = position.open_window(target_snapshot, max_clock_step)
    {
        position.set_min_xid(find_max_pre_crash_xid(store, &rescan).await?);
    }
    let operation = format!("list the messages of topic {}", store.topic.name);
    let scan = scan_rows(store, position.get_remaining_scan(), limit);
    let rows = run_db_operation(operation, scan).await?;
    let last_row = rows.last().filter(|_| rows.len() == limit).map(|row| row.position.clone());
    let messages = rows
        .into_iter()
        .filter(|row| {
            position.should_list_row(&row.position, row.has_xid_ended, store.clock_margin)
        })
        .map(|row| row.into_listed(store.topic.ordered))
        .collect();
    position.advance_window(last_row);
    Ok(Page {
        messages,
        cursor: position.to_cursor(),
        more: position.has_open_window(),
        complete_to: position.get_watermark(),
    })
}

/// Returns `None` if `position` has already reached `bound`.
async fn select_target_snapshot(
    store: &PostgresOutboxStore,
    position: &Position,
    bound: SweepBound,
) -> Result<Option<Snapshot>, OutboxError> {
    match bound {
        SweepBound::LastCommit => Ok(Some(take_snapshot(&store.pool).await?)),
        SweepBound::Relay(relay_cursor) => {
            let listed_time = position.listed_snapshot.as_ref().map(|listed| listed.taken_at);
            let relay_snapshot = Position::from_cursor(&relay_cursor)?.listed_snapshot;
            Ok(relay_snapshot.filter(|snapshot| Some(snapshot.taken_at) > listed_time))
        }
    }
}

/// Takes a snapshot, first starting a new epoch if the server was restarted or replaced.
pub(super) async fn take_snapshot(pool: &PgPool) -> Result<Snapshot, DbError> {
    let snapshot_sql = format!(
        "SELECT lineage, xid, began, statement_timestamp(), pg_snapshot_xmax(s)::text::bigint,
                ARRAY(SELECT pg_snapshot_xip(s)::text::bigint)
         FROM recheck_epoch, pg_current_snapshot() s
         WHERE server_started = pg_postmaster_start_time() AND lineage = {LINEAGE_SQL}"
    );
    run_db_operation("take a snapshot of the producer's database", async {
        loop {
            let row = sqlx::query_as(AssertSqlSafe(&*snapshot_sql)).fetch_optional(pool).await?;
            if let Some((lineage, first_xid, started_at, taken_at, xmax, open_xids)) = row {
                let epoch = Epoch { lineage, first_xid, started_at };
                return Ok(Snapshot { epoch, taken_at, xmax, open_xids });
            }
            start_epoch(pool).await?;
        }
    })
    .await
}

/// Does nothing if another replica has already recorded the current epoch.
async fn start_epoch(pool: &PgPool) -> sqlx::Result<()> {
    let sql = format!(
        "INSERT INTO recheck_epoch AS e (lineage, server_started, xid, began)
         VALUES ({LINEAGE_SQL}, pg_postmaster_start_time(),
                 pg_current_xact_id()::text::bigint, statement_timestamp())
         ON CONFLICT (single) DO UPDATE SET (lineage, server_started, xid, began) =
             (excluded.lineage, excluded.server_started, excluded.xid, excluded.began)
         WHERE (e.lineage, e.server_started) <> (excluded.lineage, excluded.server_started)"
    );
    sqlx::query(AssertSqlSafe(sql)).execute(pool).await.map(drop)
}

/// Returns the relations that contain the topic's messages, each with the columns `xid`, `at`, `id`
/// and `fault`. `$1` is the topic.
fn list_relations(store: &PostgresOutboxStore) -> impl Iterator<Item = String> {
    store
        .table
        .iter()
        .map(StampedTable::build_positions_query)
        .chain([OUTBOX_POSITIONS_SQL.to_owned()])
}

async fn find_max_pre_crash_xid(
    store: &PostgresOutboxStore,
    rescan: &Rescan,
) -> Result<i64, DbError> {
    let topic = &store.topic.name;
    let subqueries = join_with_commas(list_relations(store).map(|relation| {
        format!(
            "(SELECT xid FROM {relation} r WHERE xid < $2 AND at < $3 AND (xid <= $4 OR at >= $5)
              ORDER BY xid DESC LIMIT 1)"
        )
    }));
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT greatest(0, {subqueries})")))
        .bind(topic.as_str())
        .bind(rescan.snapshot.xmax)
        .bind(rescan.since - store.clock_margin)
        .bind(rescan.snapshot.epoch.first_xid)
        .bind(rescan.snapshot.epoch.started_at);
    run_db_operation(format!("find the start of the rescan of topic {topic}"), async {
        query.fetch_one(&mut *store.begin_transaction().await?).await
    })
    .await
}

async fn scan_rows(
    store: &PostgresOutboxStore,
    RemainingScan { last_row, ranges }: RemainingScan,
    limit: usize,
) -> sqlx::Result<Vec<ScannedRow>> {
    if ranges.is_empty() {
        return Ok(Vec::new());
    }
    let subqueries = list_relations(store).map(|relation| {
        format!(
            "(SELECT * FROM {relation} r
              WHERE (xid, at) >= (start_xid, start_time) AND xid < end_xid
                AND (xid, at, id) > ($5, $6, $7)
              ORDER BY xid, at, id LIMIT $8)"
        )
    });
    let sql = format!(
        "SELECT xid, at, id, fault AS publish_error,
                pg_visible_in_snapshot(xid::text::xid8, (SELECT pg_current_snapshot())) AS has_xid_ended
         FROM unnest($2::bigint[], $3::timestamptz[], $4::bigint[])
                  AS ranges (start_xid, start_time, end_xid),
              LATERAL ({}) found
         ORDER BY xid, at, id LIMIT $8",
        subqueries.collect::<Vec<_>>().join(" UNION ALL ")
    );
    sqlx::query_as(AssertSqlSafe(sql))
        .bind(store.topic.name.as_str())
        .bind(Vec::from_iter(ranges.iter().map(|range| range.start_xid)))
        .bind(Vec::from_iter(ranges.iter().map(|range| range.start_time)))
        .bind(Vec::from_iter(ranges.iter().map(|range| range.end_xid)))
        .bind(last_row.xid)
        .bind(last_row.written_at)
        .bind(last_row.id)
        .bind(limit as i64)
        .fetch_all(&mut *store.begin_transaction().await?)
        .await
}
