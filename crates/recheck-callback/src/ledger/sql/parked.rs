//! Lists parked messages and groups them by cause.

use super::{
    encoding::create_decode_error, entries::Projection, error::QueryResult, pairs::PairRow,
    transaction::LedgerTransaction,
};
use crate::{
    ledger::selection::EntryQuery,
    model::{CauseGroup, CauseId, MessageFilter, ParkedListing, ParkedMessage},
    state::EntryState,
};

impl LedgerTransaction {
    pub(super) async fn list_parked_messages(
        &mut self,
        filter: &MessageFilter,
    ) -> QueryResult<ParkedListing> {
        let mut listing = ParkedListing::default();
        for row in self.list_pair_rows().await? {
            listing.as_of = row.now;
            if !filter.matches_pair(&row.pair) || row.state.counts.parked == 0 {
                continue;
            }
            // The page spans pairs, so it continues from the messages of the preceding ones.
            let query = EntryQuery {
                offset: filter.skip.unwrap_or(0).saturating_sub(listing.total),
                limit: filter.get_page_size() - listing.messages.len(),
                ..EntryQuery::new(EntryState::Parked, filter.clone())
            };
            listing.messages.extend(self.load_parked_page(&row, &query).await?);
            self.append_cause_groups(&mut listing, &row, &query).await?;
        }
        Ok(listing)
    }

    async fn load_parked_page(
        &mut self,
        row: &PairRow,
        query: &EntryQuery,
    ) -> QueryResult<Vec<ParkedMessage>> {
        let mut messages = Vec::new();
        for (id, entry) in self.query_entries(row.number, query).await? {
            let reason = entry.reason.ok_or_else(|| {
                let message = format!("it is NULL for the parked message {:?}", id.as_str());
                create_decode_error("recheck_ledger.reason", message)
            })?;
            messages.push(ParkedMessage {
                pair: row.pair.clone(),
                id,
                reason,
                error: entry.history.last_error,
                attempts: entry.history.attempt_count,
                parked_at: entry.state_time,
            });
        }
        Ok(messages)
    }

    /// Appends the pair's most frequent causes, and adds all its matching messages to the total.
    async fn append_cause_groups(
        &mut self,
        listing: &mut ParkedListing,
        row: &PairRow,
        query: &EntryQuery,
    ) -> QueryResult<()> {
        let cause_counts: Vec<(i64, i64, i64)> =
            self.fetch_projection(row.number, query, Projection::CauseCounts).await?;
        listing.total += cause_counts.first().map_or(0, |(.., total)| total.unsigned_abs());
        for (cause, count, _) in cause_counts {
            let cause = u32::try_from(cause)
                .map(CauseId::from)
                .map_err(|error| create_decode_error("recheck_ledger.cause", error))?;
            let filter = MessageFilter { cause: Some(cause), ..query.filter.clone() };
            let example_query = EntryQuery { limit: 1, ..EntryQuery::new(query.state, filter) };
            if let Some((_, entry)) = self.query_entries(row.number, &example_query).await?.pop()
                && let Some(reason) = entry.reason
            {
                listing.causes.push(CauseGroup {
                    pair: row.pair.clone(),
                    cause,
                    reason,
                    count: count.unsigned_abs(),
                    example: entry.history.last_error,
                });
            }
        }
        Ok(())
    }
}
