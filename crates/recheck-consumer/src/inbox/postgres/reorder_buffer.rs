//! The table `recheck_held` on PostgreSQL.

use async_trait::async_trait;
use sqlx::{Row, postgres::PgRow};

use super::{PostgresStore, build_pair_query};
use crate::inbox::{
    error::StoreResult,
    store::{HeldRow, MAX_RELEASED_MESSAGES, ReleasedRow, ReorderBuffer},
};

/// `recheck_held` is usually empty and sometimes large, and its statistics lag behind both states,
/// so the planner must not depend on them.
const BEGIN_WITH_INDEX_SCANS: &str = "\
    BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
    SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan";

/// Selects up to `$5` transitive successors of the ids `$3`, to depth `$4`, in order of depth.
const SELECT_SUCCESSORS: &str = "
    WITH RECURSIVE chain AS (
        SELECT h.id, h.attempt, h.envelope, h.body, 1 AS depth
        FROM unnest($3::text[]) AS processed (id), LATERAL (
            SELECT * FROM recheck_held
            WHERE (consumer, topic, after) = ($1, $2, processed.id) LIMIT 1) h
        UNION ALL
        SELECT h.id, h.attempt, h.envelope, h.body, depth + 1 FROM chain, LATERAL (
            SELECT * FROM recheck_held WHERE (consumer, topic, after) = ($1, $2, chain.id) LIMIT 1) h
        WHERE depth < $4)
    SELECT attempt, envelope, body FROM chain LIMIT $5";

const INSERT_HELD: &str = "
    INSERT INTO recheck_held (consumer, topic, id, after, attempt, envelope, body)
    SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::bigint[], $6::text[], $7::bytea[])
    ON CONFLICT (consumer, topic, after, id) DO UPDATE
    SET (attempt, envelope, body) = (excluded.attempt, excluded.envelope, excluded.body)
    WHERE recheck_held.attempt < excluded.attempt";

const SELECT_PROCESSED_PREDECESSORS: &str = "
    SELECT after FROM recheck_held h WHERE consumer = $1 AND topic = $2 AND EXISTS (
        SELECT FROM recheck_inbox WHERE (consumer, topic, id) = ($1, $2, h.after))
    LIMIT 10000";

#[async_trait]
impl ReorderBuffer for PostgresStore {
    async fn filter_processed_ids(&self, ids: &[&str]) -> StoreResult<Vec<String>> {
        let query = build_pair_query(&self.pair, "SELECT recheck_processed($1, $2, $3)").bind(ids);
        Ok(query.fetch_one(self.get_pool()).await?.try_get(0)?)
    }

    async fn insert_held(&self, rows: &[HeldRow<'_>]) -> StoreResult<()> {
        build_pair_query(&self.pair, INSERT_HELD)
            .bind(Vec::from_iter(rows.iter().map(|row| row.id)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.predecessor_id)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.attempt)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.envelope_json.as_str())))
            .bind(Vec::from_iter(rows.iter().map(|row| row.body)))
            .execute(self.get_pool())
            .await?;
        Ok(())
    }

    async fn delete_held(&self, predecessor_ids: &[&str]) -> StoreResult<()> {
        build_pair_query(&self.pair, "SELECT recheck_unhold($1, $2, $3)")
            .bind(predecessor_ids)
            .execute(self.get_pool())
            .await?;
        Ok(())
    }

    async fn load_successors(
        &self,
        predecessor_ids: &[&str],
        max_depth: u16,
    ) -> StoreResult<Vec<ReleasedRow>> {
        let mut transaction = self.get_pool().begin_with(BEGIN_WITH_INDEX_SCANS).await?;
        let rows = build_pair_query(&self.pair, SELECT_SUCCESSORS)
            .bind(predecessor_ids)
            .bind(i32::from(max_depth))
            .bind(MAX_RELEASED_MESSAGES as i64)
            .fetch_all(&mut *transaction)
            .await?;
        rows.iter().map(decode_released_row).collect()
    }

    async fn list_processed_predecessors(&self) -> StoreResult<Vec<String>> {
        let rows = build_pair_query(&self.pair, SELECT_PROCESSED_PREDECESSORS)
            .fetch_all(self.get_pool())
            .await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }
}

fn decode_released_row(row: &PgRow) -> StoreResult<ReleasedRow> {
    Ok(ReleasedRow {
        attempt: row.try_get("attempt")?,
        envelope_json: row.try_get("envelope")?,
        body: row.try_get("body")?,
    })
}
