//! The rules that select entries and action log rows, shared by all ledger implementations.

use std::{collections::BTreeMap, time::Duration};

use recheck_core::{MessageId, limits::BATCH_IDS};

use crate::{
    model::{ActionKind, ActionLogQuery, MessageFilter},
    state::{EntryState, FindingSource, LedgerEntry, PairState, Timestamp},
};

/// The maximum number of causes listed for each pair.
pub(super) const MAX_LISTED_CAUSES: usize = 20;
/// The states whose entries have a due time.
pub(super) const STATES_WITH_DUE_TIME: [EntryState; 2] =
    [EntryState::Unanswered, EntryState::Retrying];
/// Identical actions within this interval are calls of one bulk action. Its calls are closer than
/// this even at a rate of one message per second.
pub(super) const BULK_ACTION_WINDOW_MS: i64 = 5000;
/// How many of the newest actions are searched for an earlier call of a bulk action.
pub(super) const BULK_ACTION_SEARCH_DEPTH: usize = 20;
const DEFAULT_ACTION_PAGE_SIZE: u32 = 50;
const MAX_ACTION_PAGE_SIZE: u32 = 1000;

pub(super) type EntryMap = BTreeMap<MessageId, LedgerEntry>;
pub(super) type EntryPage = Vec<(MessageId, LedgerEntry)>;

/// The entries to load into a pair's change set.
pub(crate) enum EntrySelection<'a> {
    /// Only the pair's state.
    None,
    /// The entries of those ids that have one.
    Ids(Vec<&'a MessageId>),
    /// One batch of the entries that may be redelivered now.
    Redeliverable,
    /// The first page of the entries in a state that match a filter.
    InState(EntryState, &'a MessageFilter),
}

/// A page of the entries in `state` that match `filter`, ordered by `state_time` and then by id.
/// The pair and the paging fields of `filter` are ignored.
#[derive(Clone)]
pub(super) struct EntryQuery {
    pub(super) state: EntryState,
    pub(super) filter: MessageFilter,
    pub(super) offset: u64,
    pub(super) limit: usize,
}

impl EntryQuery {
    /// Selects all matching entries.
    pub(super) fn new(state: EntryState, filter: MessageFilter) -> Self {
        Self { state, filter, offset: 0, limit: i32::MAX as usize }
    }

    /// Selects one batch of the entries whose `state_time` is at most `latest_time`.
    fn for_batch_until(state: EntryState, latest_time: Timestamp) -> Self {
        let filter = MessageFilter { until: Some(latest_time), ..MessageFilter::default() };
        Self { limit: BATCH_IDS, ..Self::new(state, filter) }
    }
}

impl EntrySelection<'_> {
    /// Returns the ids that are selected explicitly.
    pub(super) fn get_ids(&self) -> &[&MessageId] {
        if let Self::Ids(ids) = self { ids } else { &[] }
    }

    /// Builds the queries for the other selected entries. Pass their results to [`merge_pages`].
    pub(super) fn build_queries(&self, pair_state: &PairState, now: Timestamp) -> Vec<EntryQuery> {
        match *self {
            Self::None | Self::Ids(_) => Vec::new(),
            Self::InState(state, filter) => {
                let limit = filter.get_page_size();
                vec![EntryQuery { limit, ..EntryQuery::new(state, filter.clone()) }]
            }
            Self::Redeliverable => pair_state
                .get_redelivery_cutoffs(now)
                .map(|cutoff| EntryQuery::for_batch_until(cutoff.state, cutoff.latest_due_time))
                .collect(),
        }
    }
}

/// Merges `pages` round-robin into one batch, so that a backlog in one state does not starve the
/// entries in another.
pub(super) fn merge_pages(pages: Vec<EntryPage>) -> EntryMap {
    let mut ranked_entries: Vec<_> =
        pages.into_iter().flat_map(|page| page.into_iter().enumerate()).collect();
    ranked_entries.sort_by_key(|(rank, _)| *rank);
    ranked_entries.into_iter().take(BATCH_IDS).map(|(_, entry)| entry).collect()
}

/// Builds the queries for the entries to delete, which are those strictly before `cutoff`.
pub(super) fn build_prune_queries(cutoff: Timestamp) -> [EntryQuery; 2] {
    [EntryState::Confirmed, EntryState::Closed]
        .map(|state| EntryQuery::for_batch_until(state, cutoff - Duration::from_millis(1)))
}

/// Returns whether the pair has held entries to check or an order finding to clear.
pub(super) fn needs_order_check(pair_state: &PairState) -> bool {
    pair_state.counts.held > 0 || pair_state.findings.contains(FindingSource::Order)
}

/// Lists the predecessors of `held_entries` that are not held themselves.
pub(super) fn list_chain_roots(held_entries: &EntryMap) -> Vec<&MessageId> {
    held_entries
        .values()
        .filter_map(|entry| entry.history.predecessor_id.as_ref())
        .filter(|id| !held_entries.contains_key(*id))
        .collect()
}

/// Returns whether `id` is `key:version`. A version has no colon, so an id with further colons
/// belongs to a longer composite key.
pub(super) fn is_version_of_key(id: &str, key: &str) -> bool {
    id.rsplit_once(':').is_some_and(|(id_key, _)| id_key == key)
}

/// Returns whether repeated calls of this kind may be logged as one action. A pause or a resume
/// is a single call, and merging them would hide the middle of pause, resume, pause.
pub(super) fn is_bulk_action(kind: ActionKind) -> bool {
    !matches!(kind, ActionKind::Pause | ActionKind::Resume)
}

pub(super) fn get_action_page_size(query: ActionLogQuery) -> u32 {
    query.limit.unwrap_or(DEFAULT_ACTION_PAGE_SIZE).min(MAX_ACTION_PAGE_SIZE)
}
