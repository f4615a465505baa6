//! The relay, through which a standalone producer discovers messages by polling the outbox.

use std::{sync::Arc, time::Duration};

use recheck_core::{Topic, limits::BATCH_IDS};
use recheck_runtime::{RetrySupervisor, ShutdownSignal};
use tokio::time::{Instant, sleep, timeout};

use super::{Dispatcher, PublishError, PublishRequest};
use crate::{
    checkpoint::CheckpointStore,
    outbox::{OutboxError, OutboxStore},
    source::Cursor,
};

/// How long a crashed replica prevents the others from relaying.
const LEASE_DURATION: Duration = Duration::from_secs(5);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const LEASE_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const LEASE_RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// An idle relay still saves its cursor, because the sweep cannot advance past it.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The intervals grow with the number of topics, which bounds the producer's total query rate.
const BUSY_POLL_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(2);
const IDLE_POLL_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(5);

/// Relays one topic while this replica holds the topic's lease.
///
/// The lease only avoids duplicates. No message is lost if two replicas relay concurrently.
pub(crate) struct Relay {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) outbox: Arc<dyn OutboxStore>,
    pub(crate) checkpoints: Arc<dyn CheckpointStore>,
    pub(crate) lease_owner: String,
    /// The number of topics that this producer relays.
    pub(crate) topic_count: u32,
}

impl Relay {
    pub(crate) async fn run_until_shutdown(
        self,
        mut supervisor: RetrySupervisor,
        shutdown: ShutdownSignal,
    ) {
        while !shutdown.is_requested() {
            let result = self.run_while_leader(&mut supervisor, &shutdown).await;
            // A replica that is failing or shutting down lets another take over immediately.
            if result.is_err() || shutdown.is_requested() {
                let release =
                    self.checkpoints.release_relay_lease(self.get_topic(), &self.lease_owner);
                timeout(LEASE_RELEASE_TIMEOUT, release).await.ok();
            }
            match result {
                Ok(()) => shutdown.sleep_until_shutdown(LEASE_RETRY_INTERVAL).await,
                Err(error) => supervisor.record_failure_and_wait(&error, &shutdown).await,
            }
        }
    }

    fn get_topic(&self) -> &Topic {
        &self.dispatcher.topic.name
    }

    /// Returns `Ok` at shutdown, or as soon as another replica holds the lease.
    async fn run_while_leader(
        &self,
        supervisor: &mut RetrySupervisor,
        shutdown: &ShutdownSignal,
    ) -> Result<(), PublishError> {
        let Some(is_leader) = shutdown.run_until_shutdown(self.acquire_lease()).await else {
            return Ok(());
        };
        if !is_leader? {
            supervisor.record_success();
            return Ok(());
        }
        tokio::select! {
            result = self.poll_and_publish(supervisor, shutdown) => result,
            result = self.renew_lease_until_lost() => result,
        }
    }

    /// A replica that cannot reach the broker must not hold the lease.
    async fn acquire_lease(&self) -> Result<bool, PublishError> {
        self.dispatcher.ensure_connected().await?;
        Ok(self
            .checkpoints
            .acquire_relay_lease(self.get_topic(), &self.lease_owner, LEASE_DURATION)
            .await?)
    }

    async fn renew_lease_until_lost(&self) -> Result<(), PublishError> {
        loop {
            sleep(LEASE_RENEWAL_INTERVAL).await;
            if !self.acquire_lease().await? {
                return Ok(());
            }
        }
    }

    async fn poll_and_publish(
        &self,
        supervisor: &mut RetrySupervisor,
        shutdown: &ShutdownSignal,
    ) -> Result<(), PublishError> {
        let min_interval = BUSY_POLL_INTERVAL.max(BUSY_POLL_INTERVAL_PER_TOPIC * self.topic_count);
        let max_interval = IDLE_POLL_INTERVAL.max(IDLE_POLL_INTERVAL_PER_TOPIC * self.topic_count);
        let mut poll_interval = min_interval;
        let mut cursor = self.load_start_cursor().await?;
        let mut last_saved_at = None::<Instant>;
        while !shutdown.is_requested() {
            let page = self.outbox.list_committed(&cursor, BATCH_IDS).await?;
            let is_idle = page.messages.is_empty();
            let publishable = page.messages.into_iter().filter(|listed| listed.fault.is_none());
            let requests = publishable.map(|listed| PublishRequest::for_first_attempt(listed.id));
            self.dispatcher.publish_messages(requests.collect()).await?;
            // After a crash before the cursor is saved, this page is published again.
            cursor = page.cursor;
            if !is_idle || last_saved_at.is_none_or(|time| time.elapsed() > IDLE_SAVE_INTERVAL) {
                self.checkpoints
                    .save_relay_cursor(self.get_topic(), &self.lease_owner, &cursor)
                    .await?;
                last_saved_at = Some(Instant::now());
            }
            supervisor.record_success();
            poll_interval =
                if is_idle { max_interval.min(poll_interval * 2) } else { min_interval };
            if !page.more {
                shutdown.sleep_until_shutdown(poll_interval).await;
            }
        }
        Ok(())
    }

    /// Returns the later of the saved relay cursor and the earliest checkpoint. The checkpoint is
    /// later after a period in embedded mode, during which no relay cursor is saved.
    async fn load_start_cursor(&self) -> Result<Cursor, OutboxError> {
        let relay_cursor = self.checkpoints.load_relay_cursor(self.get_topic()).await?;
        let relay_watermark = self.outbox.get_watermark(&relay_cursor)?;
        let mut checkpoints = Vec::new();
        for checkpoint in self.checkpoints.list_consumer_cursors(self.get_topic()).await? {
            checkpoints.push((self.outbox.get_watermark(&checkpoint.cursor)?, checkpoint.cursor));
        }
        Ok(match checkpoints.into_iter().min_by_key(|(watermark, _)| *watermark) {
            Some((watermark, cursor)) if watermark > relay_watermark => cursor,
            _ => relay_cursor,
        })
    }
}
