//! Releases delayed messages.
//!
//! A delayed message stays in the outbox, where no cursor lists it. When it is due it gets a new
//! position after every cursor, and is then published like any other message.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use recheck_core::{Topic, limits::BATCH_IDS};
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use recheck_sql::DbError;

use super::{Dispatcher, PublishRequest};
use crate::{
    ProducerMode,
    outbox::{OutboxCatalog, OutboxStore},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct DelayedTopic {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) outbox: Arc<dyn OutboxStore>,
}

/// Releases the delayed messages of all of a producer's outbox topics.
pub(crate) struct DelayReleaser {
    /// Must not be empty.
    pub(crate) topics: BTreeMap<Topic, DelayedTopic>,
    pub(crate) catalog: Arc<dyn OutboxCatalog>,
    pub(crate) mode: ProducerMode,
}

impl DelayReleaser {
    pub(crate) async fn run_until_shutdown(
        self,
        supervisor: RetrySupervisor,
        shutdown: ShutdownSignal,
    ) {
        supervisor.run_periodically(shutdown, || self.release_due_messages()).await;
    }

    /// Releases one batch for each topic, and returns the delay before the next poll.
    async fn release_due_messages(&self) -> Result<Duration, DbError> {
        let due_topics = self.catalog.list_due_topics(&Vec::from_iter(self.topics.keys())).await?;
        let mut next_poll_delay = POLL_INTERVAL;
        let mut last_error = None;
        for topic in due_topics.iter().filter_map(|name| self.topics.get(name.as_str())) {
            match self.release_batch(topic).await {
                Ok(BATCH_IDS) => next_poll_delay = Duration::ZERO,
                Ok(_) => {}
                // One topic's error must not block the remaining topics.
                Err(error) => last_error = Some(error),
            }
        }
        last_error.map_or(Ok(next_poll_delay), Err)
    }

    /// Returns the number of released messages.
    async fn release_batch(&self, topic: &DelayedTopic) -> Result<usize, DbError> {
        let released_ids = topic.outbox.release_due_messages().await?;
        // In standalone mode, the relay lists and publishes them.
        if self.mode == ProducerMode::Embedded {
            let valid_ids = released_ids.iter().filter_map(|id| id.parse().ok());
            topic.dispatcher.enqueue_requests(valid_ids.map(PublishRequest::for_first_attempt));
        }
        Ok(released_ids.len())
    }
}
