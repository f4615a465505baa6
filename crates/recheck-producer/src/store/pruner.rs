//! The task that prunes one topic's settled messages from the outbox.

use std::{sync::Arc, time::Duration};

use recheck_core::settings::TopicSettings;
use recheck_runtime::{
    ConcurrencyLimiter, RetrySupervisor, ShutdownSignal, compute_prune_interval,
};

use crate::{
    checkpoint::CheckpointStore,
    outbox::{OutboxError, OutboxStore},
};

pub(crate) struct OutboxPruner {
    pub(crate) topic: Arc<TopicSettings>,
    pub(crate) outbox: Arc<dyn OutboxStore>,
    pub(crate) checkpoints: Arc<dyn CheckpointStore>,
    pub(crate) maintenance_limiter: ConcurrencyLimiter,
}

impl OutboxPruner {
    pub(crate) async fn run_until_shutdown(self, shutdown: ShutdownSignal) {
        RetrySupervisor::new("pruning", &self.topic.name)
            .run_periodically(shutdown, || {
                self.maintenance_limiter.run_with_permit(self.prune_batch())
            })
            .await;
    }

    /// Returns the delay before the next batch.
    async fn prune_batch(&self) -> Result<Duration, OutboxError> {
        // The cursors must be read before `prune_messages` reads the exceptions. An id that
        // precedes a cursor and is absent from a later list of exceptions is settled.
        let checkpoints = self.checkpoints.list_consumer_cursors(&self.topic.name).await?;
        let cursors: Vec<_> = checkpoints.into_iter().map(|checkpoint| checkpoint.cursor).collect();
        let deleted_count = self.outbox.prune_messages(&cursors).await?;
        Ok(compute_prune_interval(deleted_count, self.topic.keep))
    }
}
