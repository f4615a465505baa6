//! The operations that a server must provide for one pair's inbox. An implementation contains no
//! policy, and must pass the conformance suite in `inbox::tests`.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use recheck_core::Reason;
use recheck_sql::AnyTx;

use super::error::StoreResult;

/// Added to the handler's timeout for the server's own transaction timeouts. Those are only a
/// fallback, and must expire later.
pub(super) const SERVER_TIMEOUT_MARGIN: Duration = Duration::from_secs(2);

/// The maximum number of held messages that one call loads.
pub(super) const MAX_RELEASED_MESSAGES: usize = 256;

/// The skip reason of each skipped id, as returned by [`parse_skip_reason`].
pub(crate) type SkipReasons = HashMap<String, Option<Reason>>;

#[async_trait]
pub(crate) trait InboxStore: Send + Sync {
    /// Records `ids`, which must be sorted and distinct. If another claim holds one of them, waits
    /// briefly and then returns `None`. With no ids, only checks that the inbox is writable.
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>>;

    async fn get_crash_count(&self, id: &str) -> StoreResult<i64>;

    async fn increment_crash_count(&self, id: &str) -> StoreResult<()>;

    async fn clear_crash_counts(&self, ids: &[String]) -> StoreResult<()>;

    /// Deletes one batch of the ids that are older than `retention`, and returns the row count.
    /// Also deletes crash counts and held messages of that age, and held messages of which another
    /// copy has been processed.
    async fn prune_expired(&self, retention: Duration) -> StoreResult<u64>;

    /// Returns `None` if the store does not support ordered topics.
    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer>;
}

/// Ids that are recorded in the inbox but not committed. Dropping the claim releases them.
#[async_trait]
pub(crate) trait Claim: Send {
    /// Returns the claimed ids that the inbox did not contain before.
    fn get_new_ids(&self) -> &[String];

    fn get_transaction(&mut self) -> AnyTx<'_>;

    /// Records that no handler runs for `ids`, which must be new.
    async fn record_skip_reason(&mut self, ids: &[&str], reason: Reason) -> StoreResult<()>;

    /// Returns the reason for each of `ids` that was skipped. Those must not be confirmed.
    async fn load_skip_reasons(&mut self, ids: &[&str]) -> StoreResult<SkipReasons>;

    /// Fails if the transaction is aborted, or is not the one that made the claim.
    async fn commit(self: Box<Self>) -> StoreResult<()>;

    async fn rollback(self: Box<Self>) -> StoreResult<()>;
}

/// A row to insert into the reorder buffer.
#[derive(Debug)]
pub(crate) struct HeldRow<'a> {
    pub(super) id: &'a str,
    pub(super) predecessor_id: &'a str,
    pub(super) attempt: i64,
    pub(super) envelope_json: String,
    pub(super) body: &'a [u8],
}

/// A row loaded from the reorder buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ReleasedRow {
    pub(super) attempt: i64,
    pub(super) envelope_json: String,
    pub(super) body: Vec<u8>,
}

/// Storage for messages that arrived before their predecessor was processed.
#[async_trait]
pub(crate) trait ReorderBuffer: Send + Sync {
    /// Returns those of `ids` that are in the inbox.
    async fn filter_processed_ids(&self, ids: &[&str]) -> StoreResult<Vec<String>>;

    /// Inserts `rows`. Of two copies of a message, the one with the higher attempt is kept.
    async fn insert_held(&self, rows: &[HeldRow<'_>]) -> StoreResult<()>;

    /// Deletes the direct successors of `predecessor_ids`.
    async fn delete_held(&self, predecessor_ids: &[&str]) -> StoreResult<()>;

    /// Loads the transitive successors of `predecessor_ids`, to `max_depth`, in order of depth.
    async fn load_successors(
        &self,
        predecessor_ids: &[&str],
        max_depth: u16,
    ) -> StoreResult<Vec<ReleasedRow>>;

    /// Returns up to 10,000 ids in the inbox that have a held successor.
    async fn list_processed_predecessors(&self) -> StoreResult<Vec<String>>;
}

/// Parses a stored skip reason. A consumer in another language may have written any text, and a
/// message with an unknown reason must be parked, not confirmed. Empty text is no reason, and is
/// reported as a retryable failure.
pub(crate) fn parse_skip_reason(text: &str) -> Option<Reason> {
    (!text.is_empty()).then(|| text.parse().unwrap_or(Reason::Permanent))
}
