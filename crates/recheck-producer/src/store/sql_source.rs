//! The [`Source`] of a table topic or an outbox topic, on any database.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use recheck_core::{BoxError, MessageId, settings::TopicSettings};

use crate::{
    ProducerMode,
    capture::CaptureInstaller,
    checkpoint::{CheckpointStore, ConsumerCursor},
    outbox::{OutboxCatalog, OutboxStore, SweepBound},
    source::{Cursor, Found, Loaded, Page, Source},
};

pub(crate) struct SqlSource {
    pub(super) topic: Arc<TopicSettings>,
    pub(super) mode: ProducerMode,
    pub(crate) installer: Box<dyn CaptureInstaller>,
    pub(crate) outbox: Arc<dyn OutboxStore>,
    pub(super) catalog: Arc<dyn OutboxCatalog>,
    pub(super) checkpoints: Arc<dyn CheckpointStore>,
}

#[async_trait]
impl Source for SqlSource {
    async fn load(&self, ids: &[MessageId]) -> Result<Vec<Loaded>, BoxError> {
        Ok(self.outbox.load_messages(ids).await?)
    }

    async fn list(&self, after: &Cursor, limit: usize) -> Result<Page, BoxError> {
        let bound = match self.mode {
            ProducerMode::Embedded => SweepBound::LastCommit,
            ProducerMode::Standalone => {
                SweepBound::Relay(self.checkpoints.load_relay_cursor(&self.topic.name).await?)
            }
        };
        Ok(self.outbox.list_for_sweep(after, bound, limit).await?)
    }

    async fn end(&self) -> Result<Cursor, BoxError> {
        Ok(self.outbox.get_end_cursor().await?)
    }

    fn reach_back(&self, cursor: Cursor, since: DateTime<Utc>) -> Result<Cursor, BoxError> {
        Ok(self.outbox.rewind_cursor(&cursor, since)?)
    }

    async fn list_since(
        &self,
        since: DateTime<Utc>,
        after: &Cursor,
        limit: usize,
    ) -> Result<Page, BoxError> {
        let after =
            if after.is_initial() { &self.outbox.get_cursor_at_time(since).await? } else { after };
        Ok(self.outbox.list_committed(after, limit).await?)
    }

    async fn find(&self, id_or_key: &MessageId) -> Result<Vec<Found>, BoxError> {
        Ok(self.outbox.find_messages(id_or_key).await?)
    }

    /// Reports drift, outbox rows of unregistered topics, and checkpoints of unconfigured pairs.
    async fn findings(&self) -> Result<Vec<String>, BoxError> {
        let topic = &self.topic.name;
        let drift = self.installer.detect_drift().await?;
        let mut findings = Vec::from_iter(drift.map(|error| error.to_string()));
        for name in self.catalog.list_unregistered_topics().await? {
            findings.push(format!(
                "recheck_outbox has rows of topic '{name:.60}', which no producer has registered; \
                 correct the name or add the topic"
            ));
        }
        for ConsumerCursor { consumer, .. } in self.checkpoints.list_consumer_cursors(topic).await?
        {
            if !self.topic.has_consumer(&consumer) {
                findings.push(format!(
                    "outbox rows are retained for {topic}/{consumer}, which is not in the producer's \
                     configuration; restart the producer if the pair is new, or run \
                     `recheck retire` if it was removed"
                ));
            }
        }
        Ok(findings)
    }
}
