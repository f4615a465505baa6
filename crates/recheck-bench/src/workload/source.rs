//! The custom source of the transport suite.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use chrono::Utc;
use recheck::{
    MessageId,
    source::{BoxError, Cursor, Listed, Loaded, Page, Source, async_trait},
};

use super::{Order, generate_note};
use crate::case::Case;

/// Generates each order from its id. Every id up to `max_committed_id` counts as committed.
#[derive(Clone)]
pub(crate) struct InMemorySource {
    note: Arc<str>,
    max_committed_id: Arc<AtomicU64>,
}

impl InMemorySource {
    pub(crate) fn new(case: &Case) -> Self {
        Self { note: generate_note(case), max_committed_id: Arc::default() }
    }

    pub(crate) fn record_commit(&self, order: &Order) {
        self.max_committed_id.fetch_max(order.id.unsigned_abs(), Relaxed);
    }
}

#[async_trait]
impl Source for InMemorySource {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        let load_order = |id: &MessageId| {
            let index = id.as_str().parse::<u64>()? - 1;
            Ok(Loaded::Message(Order::new(index, &self.note).to_envelope()?))
        };
        ids.iter().map(load_order).collect()
    }

    async fn list(&self, after: &Cursor, limit: usize) -> Result<Page, BoxError> {
        let previous_id = after.0.parse().unwrap_or(0);
        let max_committed_id = self.max_committed_id.load(Relaxed);
        let now = Utc::now();
        let last_id = max_committed_id.min(previous_id + limit as u64);
        let messages = (previous_id + 1..=last_id)
            .map(|id| Ok(Listed { id: id.to_string().parse()?, created: now, fault: None }))
            .collect::<Result<_, BoxError>>()?;
        Ok(Page {
            messages,
            cursor: Cursor(last_id.to_string()),
            more: last_id < max_committed_id,
            complete_to: Some(now),
        })
    }

    async fn end(&self) -> Result<Cursor, BoxError> {
        Ok(Cursor(self.max_committed_id.load(Relaxed).to_string()))
    }
}
