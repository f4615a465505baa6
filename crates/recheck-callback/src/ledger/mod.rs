//! The callback service's persistent store: the state of each pair and message, the alerts, the
//! action log and the dead letters.
//!
//! Every change to a pair is made while holding that pair's lock, so replicas need no leader and a
//! decision never sees stale entries. To prevent deadlocks, several pairs are locked in sorted
//! order. All timestamps come from the ledger's clock, which replicas share, and have millisecond
//! precision.

#[cfg(test)]
mod conformance;
mod error;
#[cfg(test)]
mod memory;
mod open;
mod selection;
mod sql;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use recheck_core::{MessageId, Pair};
use recheck_runtime::StartError;

#[cfg(test)]
pub(crate) use self::memory::MemoryLedger;
pub use self::open::{diagnose_ledger, generate_setup_sql, migrate_ledger};
pub(crate) use self::{error::LedgerError, open::open_ledger, selection::EntrySelection};
use crate::{
    model::{ActionKind, ActionLogEntry, ActionLogQuery, DeadLetter, MessageFilter, ParkedListing},
    state::{
        AlertState, EntryState, HeldEntrySnapshot, LedgerSnapshot, PairChangeSet, PairSummary,
        Settlement, Timestamp,
    },
};

/// The configuration key that selects the ledger's database.
const CONFIG_KEY: &str = "callback.ledger";

type LedgerResult<T> = Result<T, LedgerError>;

/// The stored alert state, and the ledger's time when it was read.
#[derive(Debug)]
pub(crate) struct AlertSnapshot {
    pub(crate) state: AlertState,
    pub(crate) now: Timestamp,
}

/// The operations of a ledger. Each call is one transaction, and reads take no locks.
#[async_trait]
pub(crate) trait Ledger: Send + Sync {
    /// Returns the id under which this process acquires leases.
    fn get_replica_id(&self) -> &str;

    /// Creates or upgrades the ledger's tables.
    async fn migrate_schema(&self) -> Result<(), StartError>;

    /// Locks each pair, loads its selected entries, calls `apply_changes` once for it, and commits
    /// all changes together. A pair that does not exist is created if anything changed.
    ///
    /// With [`EntrySelection::Ids`], many existing pairs take no more round trips or disk flushes
    /// than one.
    async fn update_pairs(
        &self,
        selections: BTreeMap<&Pair, EntrySelection<'_>>,
        apply_changes: &mut (dyn for<'a> FnMut(&'a Pair, &'a mut PairChangeSet) + Send),
    ) -> LedgerResult<()>;

    /// Deletes one batch of confirmed entries and one of closed entries that are older than both
    /// `history` and the sweep's progress. Returns the number deleted.
    async fn prune_entries(&self, pair: &Pair, history: Duration) -> LedgerResult<usize>;

    /// Lists the pairs that have work other than their sweep.
    async fn list_active_pairs(&self) -> LedgerResult<BTreeSet<Pair>>;

    /// Returns `None` if `pair` does not exist.
    async fn load_pair_summary(&self, pair: &Pair) -> LedgerResult<Option<PairSummary>>;

    /// Loads the summary of every pair, including those that are no longer configured.
    async fn list_pair_summaries(&self) -> LedgerResult<BTreeMap<Pair, PairSummary>>;

    /// Loads the sweep cursor and the pending and parked ids from one snapshot. Returns `None` if
    /// `pair` has no cursor or cannot be settled now.
    async fn load_settlement(&self, pair: &Pair) -> LedgerResult<Option<Settlement>>;

    /// Returns the earliest `pending_since` among the entries of `pair`.
    async fn load_oldest_pending_time(&self, pair: &Pair) -> LedgerResult<Option<Timestamp>>;

    /// Loads all held entries and their predecessors. Returns `None` if `pair` has neither held
    /// entries nor an order finding to clear.
    async fn load_held_chains(&self, pair: &Pair) -> LedgerResult<Option<HeldEntrySnapshot>>;

    /// Loads the pair's state and the entries of `ids`. Fails if `pair` does not exist.
    async fn load_snapshot(&self, pair: &Pair, ids: &[&MessageId]) -> LedgerResult<LedgerSnapshot>;

    /// Lists up to `limits::VERSIONS` ids of the form `key:version`, in descending byte order.
    async fn list_version_ids(&self, pair: &Pair, key: &str) -> LedgerResult<Vec<MessageId>>;

    /// Counts the entries in `state` that match `filter`, ignoring its paging fields.
    async fn count_entries(
        &self,
        pair: &Pair,
        state: EntryState,
        filter: &MessageFilter,
    ) -> LedgerResult<u64>;

    /// Loads one page of the parked messages that match `filter`, with the total count and the
    /// causes of all of them. `dead_letters` is left empty.
    async fn list_parked_messages(&self, filter: &MessageFilter) -> LedgerResult<ParkedListing>;

    /// Loads the alert state, which persists across restarts.
    async fn load_alert_state(&self) -> LedgerResult<AlertSnapshot>;

    /// Locks the alert state, calls `apply_changes` once with the ledger's time, and commits.
    async fn modify_alert_state(
        &self,
        apply_changes: &mut (dyn for<'a> FnMut(&'a mut AlertState, Timestamp) + Send),
    ) -> LedgerResult<()>;

    /// Logs an action, and returns its number. Call this before performing the action, so that a
    /// crash cannot leave it unlogged. Consecutive calls of one bulk action share a number.
    async fn begin_action(&self, caller: &str, kind: ActionKind, target: &str)
    -> LedgerResult<i64>;

    /// Adds `changed_count` to the number of messages or pairs that an action has changed.
    async fn record_action_changes(
        &self,
        action_number: i64,
        changed_count: u64,
    ) -> LedgerResult<()>;

    /// Loads one page of the action log, newest first.
    async fn list_actions(&self, query: ActionLogQuery) -> LedgerResult<Vec<ActionLogEntry>>;

    /// Stores a delivery from `queue` that could not be parsed. These are the only bodies in the
    /// ledger, because no source can reload them.
    async fn insert_dead_letter(&self, queue: &str, error: &str, body: &[u8]) -> LedgerResult<()>;

    /// Counts all dead letters.
    async fn count_dead_letters(&self) -> LedgerResult<u64>;

    /// Lists the newest `limit` dead letters, without their bodies.
    async fn list_dead_letters(&self, limit: usize) -> LedgerResult<Vec<DeadLetter>>;

    /// Returns `None` if no dead letter has this `number`.
    async fn load_dead_letter_body(&self, number: i64) -> LedgerResult<Option<Vec<u8>>>;

    /// Returns whether a dead letter with this `number` existed.
    async fn delete_dead_letter(&self, number: i64) -> LedgerResult<bool>;
}

/// Generic methods, which a dyn-compatible trait cannot have.
impl dyn Ledger + '_ {
    /// Calls [`Ledger::update_pairs`] for one pair, and returns the result of `apply_changes`.
    pub(crate) async fn update_pair<T: Send>(
        &self,
        pair: &Pair,
        selection: EntrySelection<'_>,
        apply_changes: impl FnOnce(&mut PairChangeSet) -> T + Send,
    ) -> LedgerResult<T> {
        let mut apply_changes = Some(apply_changes);
        let mut output = None;
        self.update_pairs([(pair, selection)].into(), &mut |_, change_set| {
            output = apply_changes.take().map(|apply_changes| apply_changes(change_set));
        })
        .await?;
        Ok(output.expect("update_pairs must call apply_changes once for each pair"))
    }

    /// Calls [`Ledger::modify_alert_state`], and returns the result of `apply_changes`.
    pub(crate) async fn update_alert_state<T: Send>(
        &self,
        apply_changes: impl FnOnce(&mut AlertState, Timestamp) -> T + Send,
    ) -> LedgerResult<T> {
        let mut apply_changes = Some(apply_changes);
        let mut output = None;
        self.modify_alert_state(&mut |alert_state, now| {
            output = apply_changes.take().map(|apply_changes| apply_changes(alert_state, now));
        })
        .await?;
        Ok(output.expect("modify_alert_state must call apply_changes once"))
    }
}
