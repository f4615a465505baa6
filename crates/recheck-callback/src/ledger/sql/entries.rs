//! Reads from `recheck_ledger`.

use std::collections::BTreeMap;

use recheck_core::MessageId;

use super::{
    encoding::{EntryRow, decode_json, decode_time, encode_json, encode_state},
    error::QueryResult,
    transaction::{
        FromAnyRow, LedgerTransaction,
        Parameter::{Integer, Text},
    },
};
use crate::{
    ledger::selection::{EntryMap, EntryPage, EntryQuery, MAX_LISTED_CAUSES},
    model::MessageFilter,
    state::{EntryState, Timestamp},
};

/// The result that a statement computes from the entries that match an [`EntryQuery`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Projection {
    /// The query's page of [`EntryRow`]s.
    Page,
    /// The smallest value of `at`, or no row.
    EarliestTime,
    /// The number of entries.
    Count,
    /// `(cause, count, count of all causes)` for the most frequent causes.
    CauseCounts,
}

impl Projection {
    fn get_columns(self) -> &'static str {
        match self {
            Self::Page => "id, state, at, since, reason, story",
            Self::EarliestTime => "at",
            Self::Count => "count(*)",
            Self::CauseCounts => "cause, count(*), CAST(sum(count(*)) OVER () AS bigint)",
        }
    }

    /// Formats the clauses that follow `WHERE`.
    fn format_suffix(self, query: &EntryQuery) -> String {
        match self {
            Self::Page => {
                let offset = query.offset.min(i64::MAX as u64);
                format!("ORDER BY at, id LIMIT {} OFFSET {offset}", query.limit)
            }
            Self::EarliestTime => "ORDER BY at LIMIT 1".to_owned(),
            Self::Count => String::new(),
            Self::CauseCounts => {
                format!("GROUP BY cause ORDER BY 2 DESC, 1 LIMIT {MAX_LISTED_CAUSES}")
            }
        }
    }
}

/// Formats the predicate that determines which index a query uses.
///
/// The planner uses a partial index only if the query repeats its condition, hence `state >= 0`.
/// `state + 0` excludes the state index from a lookup by id. Only parked entries have a cause, so
/// a predicate on `cause` implies the state.
fn format_index_predicate(query: &EntryQuery, projection: Projection) -> String {
    let state = encode_state(query.state);
    let cause_predicate = query.filter.cause.map(|cause| format!("cause = {}", u32::from(cause)));
    match (&query.filter.id, cause_predicate) {
        (Some(_), cause_predicate) => {
            let cause_predicate = cause_predicate.as_deref().unwrap_or("true");
            format!("id = $5 AND state + 0 = {state} AND {cause_predicate}")
        }
        (None, Some(cause_predicate)) => cause_predicate,
        (None, None) if projection == Projection::CauseCounts => "cause IS NOT NULL".to_owned(),
        (None, None) => format!("state = {state} AND state >= 0"),
    }
}

impl LedgerTransaction {
    pub(super) async fn load_entries(
        &mut self,
        pair_number: i64,
        ids: &[&MessageId],
    ) -> QueryResult<EntryMap> {
        let mut entries_by_pair = self.load_entries_by_pair([(pair_number, ids)].into()).await?;
        Ok(entries_by_pair.remove(&pair_number).unwrap_or_default())
    }

    /// Loads the entries of several pairs in one round trip. Both maps are keyed by pair number.
    pub(super) async fn load_entries_by_pair(
        &mut self,
        ids_by_pair: BTreeMap<i64, &[&MessageId]>,
    ) -> QueryResult<BTreeMap<i64, EntryMap>> {
        let mut entries_by_pair = BTreeMap::<_, EntryMap>::new();
        if ids_by_pair.values().all(|ids| ids.is_empty()) {
            return Ok(entries_by_pair);
        }
        let sql = self.get_dialect().select_entries_as_json;
        let ids_json = encode_json("the message ids", &ids_by_pair)?;
        let rows_json: String = self.fetch_scalar(sql, &[Text(&ids_json)]).await?;
        let rows: Vec<_> = decode_json("recheck_ledger.*", &rows_json)?;
        for (pair_number, id, state, at, since, reason, story) in rows {
            let (id, entry) = EntryRow { id, state, at, since, reason, story }.into_entry()?;
            entries_by_pair.entry(pair_number).or_default().insert(id, entry);
        }
        Ok(entries_by_pair)
    }

    pub(super) async fn query_entries(
        &mut self,
        pair_number: i64,
        query: &EntryQuery,
    ) -> QueryResult<EntryPage> {
        let rows: Vec<EntryRow> =
            self.fetch_projection(pair_number, query, Projection::Page).await?;
        Ok(rows.into_iter().map(EntryRow::into_entry).collect::<Result<_, _>>()?)
    }

    pub(super) async fn count_entries(
        &mut self,
        pair_number: i64,
        query: &EntryQuery,
    ) -> QueryResult<u64> {
        let mut rows: Vec<(i64,)> =
            self.fetch_projection(pair_number, query, Projection::Count).await?;
        Ok(rows.pop().map_or(0, |(count,)| count.unsigned_abs()))
    }

    pub(super) async fn load_earliest_state_time(
        &mut self,
        pair_number: i64,
        state: EntryState,
    ) -> QueryResult<Option<Timestamp>> {
        let query = EntryQuery::new(state, MessageFilter::default());
        let mut rows = self.fetch_projection(pair_number, &query, Projection::EarliestTime).await?;
        Ok(rows.pop().map(|(millis,)| decode_time(millis)))
    }

    pub(super) async fn fetch_projection<T: FromAnyRow>(
        &mut self,
        pair_number: i64,
        query: &EntryQuery,
        projection: Projection,
    ) -> QueryResult<Vec<T>> {
        let filter = &query.filter;
        let reason = filter.reason.map(|reason| reason.to_string()).unwrap_or_default();
        let mut parameters = vec![
            Integer(pair_number),
            Integer(filter.since.map_or(i64::MIN, |time| time.timestamp_millis())),
            Integer(filter.until.map_or(i64::MAX, |time| time.timestamp_millis())),
            Text(&reason),
        ];
        parameters.extend(filter.id.as_ref().map(|id| Text(id.as_str())));
        let sql = format!(
            "SELECT {} FROM recheck_ledger \
             WHERE pair = $1 AND at BETWEEN $2 AND $3 AND ($4 = '' OR reason = $4) AND {} {}",
            projection.get_columns(),
            format_index_predicate(query, projection),
            projection.format_suffix(query),
        );
        self.fetch_rows(&sql, &parameters).await
    }
}
