//! An in-memory source, outbox and checkpoint store for one topic.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{
    BoxError, ConsumerName, Envelope, MessageId, Pair, Topic, settings::TopicSettings,
};
use recheck_sql::DbError;
use tokio::time::{Instant, sleep};

use crate::{
    checkpoint::{Checkpoint, CheckpointStore, ConsumerCursor},
    outbox::{BackfillPage, OutboxCatalog, OutboxError, OutboxStore, SweepBound},
    source::{
        Cursor, Found, HalfSource, InvalidCursorError, Listed, Loaded, Page, TransactionOutcome,
    },
};

pub(super) struct Lease {
    pub(super) owner: String,
    expires_at: Instant,
}

pub(super) struct DelayedMessage {
    pub(super) message: Envelope,
    pub(super) due_at: Instant,
}

#[derive(Default)]
pub(super) struct StoreState {
    /// In commit order. A cursor is a number of messages.
    pub(super) messages: Vec<Envelope>,
    pub(super) delayed_messages: Vec<DelayedMessage>,
    pub(super) rolled_back_ids: Vec<MessageId>,
    /// A load defers the ids beyond this count.
    pub(super) max_load_count: Option<usize>,
    pub(super) load_latency: Duration,
    /// The number of ids in each load.
    pub(super) load_sizes: Vec<usize>,
    /// The `prepared` argument of each `check_back` call.
    pub(super) check_back_times: Vec<DateTime<Utc>>,
    pub(super) lease: Option<Lease>,
    pub(super) relay_cursor: Cursor,
    pub(super) checkpoints: BTreeMap<String, Cursor>,
}

#[derive(Default)]
pub(super) struct MemoryStore(Mutex<StoreState>);

impl MemoryStore {
    pub(super) fn lock_state(&self) -> MutexGuard<'_, StoreState> {
        self.0.lock().unwrap()
    }
}

impl StoreState {
    fn is_lease_owner(&self, owner: &str) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.owner == owner)
    }
}

fn parse_cursor(cursor: &Cursor) -> usize {
    cursor.as_str().parse().unwrap_or(0)
}

#[async_trait]
impl HalfSource for MemoryStore {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        Ok(self.load_messages(ids).await?)
    }

    async fn check_back(
        &self,
        id: &MessageId,
        prepared: DateTime<Utc>,
    ) -> Result<TransactionOutcome, BoxError> {
        let mut state = self.lock_state();
        state.check_back_times.push(prepared);
        Ok(if state.messages.iter().any(|message| message.id == *id) {
            TransactionOutcome::Committed
        } else if state.rolled_back_ids.contains(id) {
            TransactionOutcome::RolledBack
        } else {
            TransactionOutcome::NotKnownYet
        })
    }
}

#[async_trait]
impl OutboxStore for MemoryStore {
    async fn load_messages(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, DbError> {
        let latency = self.lock_state().load_latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let mut state = self.lock_state();
        state.load_sizes.push(ids.len());
        let messages = state.messages.iter().filter(|message| ids.contains(&message.id));
        let to_loaded = |(index, message): (usize, &Envelope)| match state.max_load_count {
            Some(max_count) if index >= max_count => Loaded::Deferred(message.id.clone()),
            _ => Loaded::Message(message.clone()),
        };
        Ok(messages.enumerate().map(to_loaded).collect())
    }

    async fn list_committed(&self, after: &Cursor, limit: usize) -> Result<Page, OutboxError> {
        let state = self.lock_state();
        let start_index = parse_cursor(after);
        let end_index = state.messages.len().min(start_index + limit);
        let messages = state.messages[start_index..end_index].iter().map(|message| Listed {
            id: message.id.clone(),
            created: message.created,
            fault: message.publish_error.clone(),
        });
        Ok(Page {
            messages: messages.collect(),
            cursor: Cursor(end_index.to_string()),
            more: end_index < state.messages.len(),
            complete_to: None,
        })
    }

    fn get_watermark(&self, cursor: &Cursor) -> Result<Option<DateTime<Utc>>, InvalidCursorError> {
        Ok(DateTime::from_timestamp(parse_cursor(cursor) as i64, 0))
    }

    async fn release_due_messages(&self) -> Result<Vec<String>, DbError> {
        let StoreState { messages, delayed_messages, .. } = &mut *self.lock_state();
        let mut released_ids = Vec::new();
        for delayed in delayed_messages.extract_if(.., |delayed| delayed.due_at <= Instant::now()) {
            released_ids.push(delayed.message.id.to_string());
            messages.push(delayed.message);
        }
        Ok(released_ids)
    }

    async fn find_messages(&self, _: &MessageId) -> Result<Vec<Found>, DbError> {
        unreachable!("publishing does not call find_messages")
    }

    async fn list_for_sweep(
        &self,
        _: &Cursor,
        _: SweepBound,
        _: usize,
    ) -> Result<Page, OutboxError> {
        unreachable!("publishing does not call list_for_sweep")
    }

    async fn get_end_cursor(&self) -> Result<Cursor, DbError> {
        unreachable!("publishing does not call get_end_cursor")
    }

    async fn get_cursor_at_time(&self, _: DateTime<Utc>) -> Result<Cursor, DbError> {
        unreachable!("publishing does not call get_cursor_at_time")
    }

    fn rewind_cursor(&self, _: &Cursor, _: DateTime<Utc>) -> Result<Cursor, InvalidCursorError> {
        unreachable!("publishing does not call rewind_cursor")
    }

    async fn list_backfill_page(&self, _: &str, _: usize) -> Result<BackfillPage, OutboxError> {
        unreachable!("publishing does not call list_backfill_page")
    }

    async fn count_backfill_rows(&self) -> Result<u64, DbError> {
        unreachable!("publishing does not call count_backfill_rows")
    }

    async fn prune_messages(&self, _: &[Cursor]) -> Result<usize, OutboxError> {
        unreachable!("publishing does not call prune_messages")
    }
}

#[async_trait]
impl OutboxCatalog for MemoryStore {
    async fn list_unregistered_topics(&self) -> Result<Vec<String>, DbError> {
        Ok(Vec::new())
    }

    async fn list_due_topics(&self, topics: &[&Topic]) -> Result<Vec<String>, DbError> {
        let state = self.lock_state();
        let is_due = state.delayed_messages.iter().any(|delayed| delayed.due_at <= Instant::now());
        Ok(topics.iter().filter(|_| is_due).map(ToString::to_string).collect())
    }
}

#[async_trait]
impl CheckpointStore for MemoryStore {
    async fn list_consumer_cursors(&self, _: &Topic) -> Result<Vec<ConsumerCursor>, DbError> {
        let checkpoints = self.lock_state().checkpoints.clone().into_iter();
        Ok(checkpoints.map(|(consumer, cursor)| ConsumerCursor { consumer, cursor }).collect())
    }

    async fn acquire_relay_lease(
        &self,
        _: &Topic,
        owner: &str,
        duration: Duration,
    ) -> Result<bool, DbError> {
        let mut state = self.lock_state();
        let is_free = state.lease.as_ref().is_none_or(|lease| lease.expires_at < Instant::now());
        if is_free || state.is_lease_owner(owner) {
            state.lease =
                Some(Lease { owner: owner.to_owned(), expires_at: Instant::now() + duration });
        }
        Ok(state.is_lease_owner(owner))
    }

    async fn release_relay_lease(&self, _: &Topic, owner: &str) -> Result<(), DbError> {
        self.lock_state().lease.take_if(|lease| lease.owner == owner);
        Ok(())
    }

    async fn load_relay_cursor(&self, _: &Topic) -> Result<Cursor, DbError> {
        Ok(self.lock_state().relay_cursor.clone())
    }

    async fn save_relay_cursor(
        &self,
        _: &Topic,
        owner: &str,
        cursor: &Cursor,
    ) -> Result<(), DbError> {
        let mut state = self.lock_state();
        if state.is_lease_owner(owner) {
            state.relay_cursor = cursor.clone();
        }
        Ok(())
    }

    async fn register_consumers(
        &self,
        _: &TopicSettings,
        _: &[ConsumerName],
        _: &Cursor,
    ) -> Result<(), DbError> {
        unreachable!("publishing does not call register_consumers")
    }

    async fn load_checkpoint(&self, _: &Pair) -> Result<Checkpoint, DbError> {
        unreachable!("publishing does not call load_checkpoint")
    }

    async fn save_checkpoint(&self, _: &Pair, _: &Cursor, _: &[String]) -> Result<(), DbError> {
        unreachable!("publishing does not call save_checkpoint")
    }

    async fn delete_checkpoint(&self, _: &Pair) -> Result<(), DbError> {
        unreachable!("publishing does not call delete_checkpoint")
    }
}
