//! Queries on `recheck_ledger_pairs`, and the reads that combine a pair's row with its entries.

use std::collections::{BTreeMap, BTreeSet};

use recheck_core::{MessageId, Pair, limits::VERSIONS};

use super::{
    encoding::{create_decode_error, decode_json, decode_time, encode_json, encode_state},
    error::QueryResult,
    transaction::{
        LedgerTransaction,
        Parameter::{self, Integer, Text},
    },
};
use crate::{
    ledger::{
        LedgerError,
        selection::{
            EntryMap, EntryQuery, STATES_WITH_DUE_TIME, is_version_of_key, list_chain_roots,
            needs_order_check,
        },
    },
    model::MessageFilter,
    state::{
        EntryState, HeldEntrySnapshot, LedgerSnapshot, PairState, PairSummary, Settlement,
        Timestamp,
    },
};

/// A decoded row of `recheck_ledger_pairs`.
pub(super) struct PairRow {
    /// The primary key, which the column `recheck_ledger.pair` refers to.
    pub(super) number: i64,
    pub(super) pair: Pair,
    pub(super) state: PairState,
    /// The ledger's time when the row was read.
    pub(super) now: Timestamp,
}

fn bind_pair(pair: &Pair) -> [Parameter<'_>; 2] {
    [Text(pair.topic.as_str()), Text(pair.consumer.as_str())]
}

impl LedgerTransaction {
    pub(super) async fn list_pair_rows(&mut self) -> QueryResult<Vec<PairRow>> {
        self.fetch_pair_rows("recheck_ledger_pairs ORDER BY topic, consumer", &[]).await
    }

    pub(super) async fn load_pair_row(&mut self, pair: &Pair) -> QueryResult<Option<PairRow>> {
        let source = "recheck_ledger_pairs WHERE topic = $1 AND consumer = $2";
        Ok(self.fetch_pair_rows(source, &bind_pair(pair)).await?.pop())
    }

    /// Locks the rows of `pairs` in sorted order, after inserting those that do not exist.
    pub(super) async fn lock_pair_rows(
        &mut self,
        pairs: &BTreeSet<&Pair>,
    ) -> QueryResult<Vec<PairRow>> {
        let names: Vec<_> = pairs.iter().map(|pair| (&pair.topic, &pair.consumer)).collect();
        let names_json = encode_json("the pair names", &names)?;
        let source = self.get_dialect().locked_pairs_source;
        loop {
            let rows = self.fetch_pair_rows(source, &[Text(&names_json)]).await?;
            if rows.len() == pairs.len() {
                return Ok(rows);
            }
            let existing_pairs: BTreeSet<_> = rows.iter().map(|row| &row.pair).collect();
            let sql = "INSERT INTO recheck_ledger_pairs (topic, consumer) VALUES ($1, $2) \
                       ON CONFLICT DO NOTHING";
            for pair in pairs.difference(&existing_pairs) {
                self.execute_sql(sql, &bind_pair(pair)).await?;
            }
        }
    }

    async fn fetch_pair_rows(
        &mut self,
        source: &str,
        parameters: &[Parameter<'_>],
    ) -> QueryResult<Vec<PairRow>> {
        let now_millis = self.get_dialect().now_millis;
        let sql = format!("SELECT pair, topic, consumer, record, {now_millis} FROM {source}");
        let rows: Vec<(i64, String, String, String, i64)> =
            self.fetch_rows(&sql, parameters).await?;
        rows.into_iter()
            .map(|(number, topic, consumer, state_json, now)| {
                let pair = Pair::parse(&topic, &consumer).map_err(|error| {
                    create_decode_error("recheck_ledger_pairs.topic or consumer", error)
                })?;
                let state = decode_json("recheck_ledger_pairs.record", &state_json)?;
                Ok(PairRow { number, pair, state, now: decode_time(now) })
            })
            .collect()
    }

    pub(super) async fn summarize_pair(&mut self, row: PairRow) -> QueryResult<PairSummary> {
        let mut earliest_due_times = BTreeMap::new();
        if row.state.counts.pending > 0 {
            for state in STATES_WITH_DUE_TIME {
                if let Some(due_time) = self.load_earliest_state_time(row.number, state).await? {
                    earliest_due_times.insert(state, due_time);
                }
            }
        }
        Ok(PairSummary { pair_state: row.state, now: row.now, earliest_due_times })
    }

    pub(super) async fn load_settlement(&mut self, pair: &Pair) -> QueryResult<Option<Settlement>> {
        let row = self.load_pair_row(pair).await?.filter(|row| row.state.can_settle());
        let Some(row) = row else { return Ok(None) };
        let Some(cursor) = row.state.sweep.cursor else { return Ok(None) };
        // The pending states and `Parked` have consecutive numbers.
        let sql = "SELECT id FROM recheck_ledger \
                   WHERE pair = $1 AND state BETWEEN $2 AND $3 AND state >= 0";
        let parameters = [
            Integer(row.number),
            Integer(encode_state(EntryState::Unanswered)),
            Integer(encode_state(EntryState::Parked)),
        ];
        let rows = self.fetch_rows(sql, &parameters).await?;
        Ok(Some(Settlement { cursor, exception_ids: rows.into_iter().map(|(id,)| id).collect() }))
    }

    pub(super) async fn load_oldest_pending_time(
        &mut self,
        pair: &Pair,
    ) -> QueryResult<Option<Timestamp>> {
        let Some(row) = self.load_pair_row(pair).await? else { return Ok(None) };
        let sql = "SELECT since FROM recheck_ledger \
                   WHERE pair = $1 AND since IS NOT NULL ORDER BY since LIMIT 1";
        Ok(self.fetch_optional_scalar(sql, &[Integer(row.number)]).await?.map(decode_time))
    }

    pub(super) async fn load_held_chains(
        &mut self,
        pair: &Pair,
    ) -> QueryResult<Option<HeldEntrySnapshot>> {
        let row = self.load_pair_row(pair).await?.filter(|row| needs_order_check(&row.state));
        let Some(row) = row else { return Ok(None) };
        let query = EntryQuery::new(EntryState::Held, MessageFilter::default());
        let mut entries = EntryMap::from_iter(self.query_entries(row.number, &query).await?);
        let root_entries = self.load_entries(row.number, &list_chain_roots(&entries)).await?;
        entries.extend(root_entries);
        Ok(Some(HeldEntrySnapshot { entries, swept_to: row.state.sweep.complete_to, now: row.now }))
    }

    pub(super) async fn load_snapshot(
        &mut self,
        pair: &Pair,
        ids: &[&MessageId],
    ) -> QueryResult<LedgerSnapshot> {
        let row = self.load_pair_row(pair).await?;
        let row = row.ok_or_else(|| LedgerError::UnknownPair(pair.clone()))?;
        let entries = self.load_entries(row.number, ids).await?;
        Ok(LedgerSnapshot { pair_state: row.state, now: row.now, entries })
    }

    pub(super) async fn list_version_ids(
        &mut self,
        pair: &Pair,
        key: &str,
    ) -> QueryResult<Vec<MessageId>> {
        let Some(row) = self.load_pair_row(pair).await? else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT id FROM recheck_ledger WHERE pair = $1 AND id > $2 AND id < $3 \
             ORDER BY id DESC LIMIT {VERSIONS}"
        );
        // `;` follows `:` in byte order, so this range is a prefix search on the primary key.
        let lower_bound = format!("{key}:");
        let upper_bound = format!("{key};");
        let parameters = [Integer(row.number), Text(&lower_bound), Text(&upper_bound)];
        let rows: Vec<(String,)> = self.fetch_rows(&sql, &parameters).await?;
        Ok(rows
            .into_iter()
            .filter(|(id,)| is_version_of_key(id, key))
            .filter_map(|(id,)| id.parse().ok())
            .collect())
    }
}
