//! Executes the batches that the scheduler starts, and attributes each failure to one message.

#[cfg(test)]
mod golden_tests;
mod isolation;
mod transaction;

use std::{sync::Arc, time::Duration};

use metrics::Histogram;
use recheck_core::{MessageId, settings::PairSettings};
use recheck_runtime::{Bisection, Clock, compute_prune_interval, prometheus};
use recheck_transport::ReceivedMessage;
use tokio::sync::RwLock;

use crate::{
    Failure,
    binding::{ErasedHandler, HandlerKind},
    failure::FailureKind,
    inbox::{Inbox, InboxError, MessageOrder},
    outcome::ProcessingOutcome,
    scheduler::{Batch, BatchKind, JobResult},
};

/// Every handler of every pair holds this lock while it runs. A message with a recorded crash
/// holds it exclusively, so that a further crash is not counted against any other message.
static PROCESS_LOCK: RwLock<()> = RwLock::const_new(());

/// A single-message handler runs a chain of successors sequentially, so loading a few long chains
/// would delay all other keys.
const SINGLE_MESSAGE_LOOKUP_DEPTH: u16 = 4;

/// Runs one pair's handler against its inbox.
pub(crate) struct Executor {
    pub(crate) settings: Arc<PairSettings>,
    pub(crate) inbox: Inbox,
    handler: ErasedHandler,
    /// The value of the span attribute `messaging.system`.
    system_name: &'static str,
    clock: Clock,
    process_lock: &'static RwLock<()>,
    handler_duration: Histogram,
}

impl Executor {
    pub(crate) fn new(
        settings: Arc<PairSettings>,
        inbox: Inbox,
        handler: ErasedHandler,
        system_name: &'static str,
        clock: Clock,
    ) -> Self {
        let labels = prometheus::get_pair_labels(&settings.pair);
        Self {
            settings,
            inbox,
            handler,
            system_name,
            clock,
            process_lock: &PROCESS_LOCK,
            handler_duration: metrics::histogram!("recheck_handler_duration_seconds", &labels),
        }
    }

    /// Tests share a process, and a paused clock would advance while one waits for another's lock.
    #[cfg(test)]
    pub(crate) fn with_process_lock(self, process_lock: &'static RwLock<()>) -> Self {
        Self { process_lock, ..self }
    }

    /// Returns the maximum number of messages in one handler call.
    pub(crate) fn get_batch_size(&self) -> u16 {
        match self.handler.kind {
            HandlerKind::Batch => self.settings.batch_size,
            HandlerKind::SingleMessage | HandlerKind::Effect => 1,
        }
    }

    /// Returns one result for each message of `batch`, in order.
    pub(crate) async fn execute_batch(&self, batch: &Batch) -> Vec<JobResult> {
        let outcomes = match batch.kind {
            BatchKind::CheckOrder => return self.check_order(&batch.messages).await,
            BatchKind::Process => self.process_batch(&batch.messages).await,
            BatchKind::ProcessInIsolation => {
                vec![self.process_in_isolation(&batch.messages[0]).await]
            }
        };
        self.delete_finished_held(batch, &outcomes).await;
        outcomes.into_iter().map(JobResult::Finished).collect()
    }

    /// Processes `batch`, and bisects it after a failure until the failing message is alone.
    pub(crate) async fn process_batch(
        &self,
        batch: &[Arc<ReceivedMessage>],
    ) -> Vec<ProcessingOutcome> {
        let _shared_guard = self.process_lock.read().await;
        let mut outcomes = Vec::with_capacity(batch.len());
        let mut bisection = Bisection::new(batch);
        while let Some(chunk) = bisection.next() {
            match self.attempt_batch(chunk).await {
                Ok(chunk_outcomes) => outcomes.extend(chunk_outcomes),
                Err(failure) if failure.kind == FailureKind::Unavailable => {
                    outcomes.resize(batch.len(), ProcessingOutcome::Failed(failure));
                    break;
                }
                Err(failure) if chunk.len() == 1 => {
                    outcomes.push(ProcessingOutcome::Failed(failure))
                }
                Err(_) => bisection.split_chunk(chunk),
            }
        }
        outcomes
    }

    /// Holds the out-of-order messages of `batch`, and processes the others in one transaction.
    async fn attempt_batch(
        &self,
        batch: &[Arc<ReceivedMessage>],
    ) -> Result<Vec<ProcessingOutcome>, Failure> {
        let orders = self.inbox.hold_out_of_order(batch).await.map_err(Failure::unavailable)?;
        let in_order_messages: Vec<_> = batch
            .iter()
            .zip(&orders)
            .filter_map(|(message, order)| (*order == MessageOrder::InOrder).then_some(message))
            .collect();
        if in_order_messages.is_empty() {
            return Ok(vec![ProcessingOutcome::OutOfOrder; batch.len()]);
        }
        let mut outcomes = self.run_transaction(&in_order_messages).await?.into_iter();
        let get_outcome = |order| match order {
            MessageOrder::InOrder => outcomes.next(),
            MessageOrder::OutOfOrder => Some(ProcessingOutcome::OutOfOrder),
        };
        Ok(orders.into_iter().filter_map(get_outcome).collect())
    }

    async fn check_order(&self, batch: &[Arc<ReceivedMessage>]) -> Vec<JobResult> {
        let to_result = |order| match order {
            MessageOrder::InOrder => JobResult::InOrder,
            MessageOrder::OutOfOrder => JobResult::Finished(ProcessingOutcome::OutOfOrder),
        };
        match self.inbox.hold_out_of_order(batch).await {
            Ok(orders) => orders.into_iter().map(to_result).collect(),
            Err(error) => {
                let outcome = ProcessingOutcome::Failed(Failure::unavailable(error));
                vec![JobResult::Finished(outcome); batch.len()]
            }
        }
    }

    /// Deletes the finished messages of `batch` from the reorder buffer. A failed message is
    /// deleted even if this copy came from the broker, because the callback service schedules its
    /// retry and a held copy must not run first.
    async fn delete_finished_held(&self, batch: &Batch, outcomes: &[ProcessingOutcome]) {
        let should_delete = |index: usize| match &outcomes[index] {
            ProcessingOutcome::Failed(failure) => failure.kind != FailureKind::Unavailable,
            ProcessingOutcome::OutOfOrder => false,
            _ => batch.released_indexes.binary_search(&index).is_ok(),
        };
        let predecessor_ids: Vec<_> = (0..outcomes.len())
            .filter(|&index| should_delete(index))
            .filter_map(|index| batch.messages[index].envelope.predecessor_id.as_ref())
            .map(MessageId::as_str)
            .collect();
        if !predecessor_ids.is_empty() {
            // A row that remains after an error is at worst loaded again, as a duplicate.
            self.inbox.delete_held(&predecessor_ids).await.ok();
        }
    }

    /// Loads the held messages that can run now that `predecessor_ids` are processed.
    pub(crate) async fn load_successors(
        &self,
        predecessor_ids: &[MessageId],
    ) -> Result<Vec<ReceivedMessage>, InboxError> {
        let max_depth = match self.handler.kind {
            HandlerKind::Batch => self.settings.batch_size,
            HandlerKind::SingleMessage | HandlerKind::Effect => SINGLE_MESSAGE_LOOKUP_DEPTH,
        };
        self.inbox.load_successors(predecessor_ids, max_depth).await
    }

    /// Prunes one batch of expired rows, and returns the interval until the next call.
    pub(crate) async fn prune_inbox(&self) -> Result<Duration, InboxError> {
        let retention = self.settings.get_inbox_retention();
        let deleted_count = self.inbox.prune_expired(retention).await?;
        let topic = &self.settings.topic;
        // Pruning also deletes superseded held messages, so ordered topics are pruned more often.
        let period = if topic.ordered { retention.min(8 * topic.recheck_after) } else { retention };
        Ok(compute_prune_interval(deleted_count as usize, period))
    }
}
