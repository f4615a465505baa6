//! An in-memory inbox for tests on a paused clock. It passes the same conformance suite as the
//! SQL stores.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use recheck_core::Reason;
use recheck_sql::AnyTx;
use tokio::time::{Instant, sleep};

use super::{
    error::{StoreError, StoreResult},
    store::{
        Claim, HeldRow, InboxStore, MAX_RELEASED_MESSAGES, ReleasedRow, ReorderBuffer, SkipReasons,
    },
};

const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct MemoryStore {
    state: Arc<Mutex<StoreState>>,
}

#[derive(Default)]
struct StoreState {
    is_unavailable: bool,
    rows: BTreeMap<String, Timestamped<Option<Reason>>>,
    locked_ids: BTreeSet<String>,
    crash_counts: BTreeMap<String, Timestamped<i64>>,
    held_messages: Vec<Timestamped<HeldMessage>>,
}

struct Timestamped<T> {
    value: T,
    written_at: Instant,
}

impl<T> Timestamped<T> {
    fn new(value: T) -> Self {
        Self { value, written_at: Instant::now() }
    }
}

struct HeldMessage {
    id: String,
    predecessor_id: String,
    row: ReleasedRow,
}

struct MemoryClaim {
    store: MemoryStore,
    new_ids: Vec<String>,
    skip_reasons: HashMap<String, Reason>,
}

impl MemoryStore {
    /// While `is_available` is false, every operation fails with a timeout.
    pub(crate) fn set_available(&self, is_available: bool) {
        self.state.lock().unwrap().is_unavailable = !is_available;
    }

    pub(crate) fn count_rows(&self) -> usize {
        self.state.lock().unwrap().rows.len()
    }

    pub(crate) fn count_held_messages(&self) -> usize {
        self.state.lock().unwrap().held_messages.len()
    }

    fn lock_state(&self) -> StoreResult<MutexGuard<'_, StoreState>> {
        let state = self.state.lock().unwrap();
        if state.is_unavailable { Err(StoreError::Timeout(Duration::ZERO)) } else { Ok(state) }
    }

    fn try_claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        let mut state = self.lock_state()?;
        if ids.iter().any(|&id| state.locked_ids.contains(id)) {
            return Ok(None);
        }
        let new_ids: Vec<_> =
            ids.iter().map(|&id| id.to_owned()).filter(|id| !state.rows.contains_key(id)).collect();
        state.locked_ids.extend(new_ids.iter().cloned());
        Ok(Some(Box::new(MemoryClaim {
            store: self.clone(),
            new_ids,
            skip_reasons: HashMap::new(),
        })))
    }
}

#[async_trait]
impl InboxStore for MemoryStore {
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(claim) = self.try_claim_ids(ids)? {
                return Ok(Some(claim));
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(None)
    }

    async fn get_crash_count(&self, id: &str) -> StoreResult<i64> {
        Ok(self.lock_state()?.crash_counts.get(id).map_or(0, |count| count.value))
    }

    async fn increment_crash_count(&self, id: &str) -> StoreResult<()> {
        let count = self.get_crash_count(id).await? + 1;
        self.lock_state()?.crash_counts.insert(id.to_owned(), Timestamped::new(count));
        Ok(())
    }

    async fn clear_crash_counts(&self, ids: &[String]) -> StoreResult<()> {
        self.lock_state()?.crash_counts.retain(|id, _| !ids.contains(id));
        Ok(())
    }

    async fn prune_expired(&self, retention: Duration) -> StoreResult<u64> {
        let StoreState { rows, crash_counts, held_messages, .. } = &mut *self.lock_state()?;
        crash_counts.retain(|_, count| count.written_at.elapsed() < retention);
        held_messages.retain(|held| {
            held.written_at.elapsed() < retention && !rows.contains_key(&held.value.id)
        });
        Ok(rows.extract_if(.., |_, row| row.written_at.elapsed() >= retention).count() as u64)
    }

    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer> {
        Some(self)
    }
}

#[async_trait]
impl Claim for MemoryClaim {
    fn get_new_ids(&self) -> &[String] {
        &self.new_ids
    }

    fn get_transaction(&mut self) -> AnyTx<'_> {
        AnyTx::None
    }

    async fn record_skip_reason(&mut self, ids: &[&str], reason: Reason) -> StoreResult<()> {
        self.skip_reasons.extend(ids.iter().map(|&id| (id.to_owned(), reason)));
        Ok(())
    }

    async fn load_skip_reasons(&mut self, ids: &[&str]) -> StoreResult<SkipReasons> {
        let state = self.store.lock_state()?;
        let get_reason =
            |id: &str| self.skip_reasons.get(id).copied().or_else(|| state.rows.get(id)?.value);
        Ok(ids.iter().filter_map(|&id| Some((id.to_owned(), Some(get_reason(id)?)))).collect())
    }

    async fn commit(self: Box<Self>) -> StoreResult<()> {
        let mut state = self.store.lock_state()?;
        for id in &self.new_ids {
            state.rows.insert(id.clone(), Timestamped::new(self.skip_reasons.get(id).copied()));
        }
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        self.store.lock_state().map(drop)
    }
}

impl Drop for MemoryClaim {
    fn drop(&mut self) {
        self.store.state.lock().unwrap().locked_ids.retain(|id| !self.new_ids.contains(id));
    }
}

#[async_trait]
impl ReorderBuffer for MemoryStore {
    async fn filter_processed_ids(&self, ids: &[&str]) -> StoreResult<Vec<String>> {
        let state = self.lock_state()?;
        Ok(ids.iter().map(|&id| id.to_owned()).filter(|id| state.rows.contains_key(id)).collect())
    }

    async fn insert_held(&self, rows: &[HeldRow<'_>]) -> StoreResult<()> {
        let held_messages = &mut self.lock_state()?.held_messages;
        for &HeldRow { id, predecessor_id, attempt, ref envelope_json, body } in rows {
            let row =
                ReleasedRow { attempt, envelope_json: envelope_json.clone(), body: body.into() };
            match held_messages.iter_mut().find(|held| held.value.id == id) {
                Some(held) if held.value.row.attempt < attempt => held.value.row = row,
                Some(_) => {}
                None => held_messages.push(Timestamped::new(HeldMessage {
                    id: id.to_owned(),
                    predecessor_id: predecessor_id.to_owned(),
                    row,
                })),
            }
        }
        Ok(())
    }

    async fn delete_held(&self, predecessor_ids: &[&str]) -> StoreResult<()> {
        let held_messages = &mut self.lock_state()?.held_messages;
        held_messages.retain(|held| !predecessor_ids.contains(&held.value.predecessor_id.as_str()));
        Ok(())
    }

    async fn load_successors(
        &self,
        predecessor_ids: &[&str],
        max_depth: u16,
    ) -> StoreResult<Vec<ReleasedRow>> {
        let state = self.lock_state()?;
        let mut predecessor_ids = predecessor_ids.to_vec();
        let mut rows = Vec::new();
        for _ in 0..max_depth {
            let successors: Vec<_> = state
                .held_messages
                .iter()
                .map(|held| &held.value)
                .filter(|held| predecessor_ids.contains(&held.predecessor_id.as_str()))
                .collect();
            rows.extend(successors.iter().map(|held| held.row.clone()));
            predecessor_ids = successors.iter().map(|held| held.id.as_str()).collect();
        }
        rows.truncate(MAX_RELEASED_MESSAGES);
        Ok(rows)
    }

    async fn list_processed_predecessors(&self) -> StoreResult<Vec<String>> {
        let state = self.lock_state()?;
        let ids = state.held_messages.iter().map(|held| held.value.predecessor_id.clone());
        Ok(ids.filter(|id| state.rows.contains_key(id)).collect())
    }
}
