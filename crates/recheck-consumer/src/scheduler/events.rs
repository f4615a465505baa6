//! The inputs and outputs of the scheduler.

use std::sync::Arc;

use recheck_core::MessageId;
use recheck_transport::{DeliveryId, ReceivedMessage};

use crate::outcome::ProcessingOutcome;

/// One decoded broker message, which the transport acknowledges as a unit.
#[derive(Debug)]
pub(crate) struct WorkDelivery {
    pub(crate) id: DeliveryId,
    pub(crate) messages: Vec<ReceivedMessage>,
    /// Whether a consumer received it earlier and did not acknowledge it.
    pub(crate) is_redelivered: bool,
}

/// Identifies a started batch within one scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchId(pub(super) u64);

/// What the executor must do with a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchKind {
    /// Run the handler on the messages.
    Process,
    /// Run the handler on the only message, and count process crashes against it.
    ProcessInIsolation,
    /// Store the out-of-order messages in the reorder buffer, and run no handler.
    CheckOrder,
}

/// Messages to execute together. The scheduler retains their jobs until the batch finishes, so an
/// executor only has to return `id` and the results.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) id: BatchId,
    pub(crate) kind: BatchKind,
    pub(crate) messages: Vec<Arc<ReceivedMessage>>,
    /// The ascending indexes of the `messages` that came from the reorder buffer, not the broker.
    pub(crate) released_indexes: Vec<usize>,
}

/// The result for one message of a batch.
#[derive(Debug, Clone)]
pub(crate) enum JobResult {
    Finished(ProcessingOutcome),
    /// The message passed a [`BatchKind::CheckOrder`] batch, and has not been processed yet.
    InOrder,
}

#[derive(Debug)]
pub(crate) enum SchedulerEvent {
    /// The subscription is open. An earlier session processed `processed_predecessors`, and left
    /// their successors in the reorder buffer.
    Started {
        processed_predecessors: Vec<MessageId>,
    },
    DeliveriesReceived(Vec<WorkDelivery>),
    /// `results` has one element for each message of the batch, in the same order. The event is
    /// ignored if `batch_id` is not running.
    BatchFinished {
        batch_id: BatchId,
        results: Vec<JobResult>,
    },
    /// The response to [`SchedulerAction::LoadSuccessors`].
    SuccessorsLoaded(Vec<ReceivedMessage>),
    /// The time returned by `get_next_deadline` has passed.
    DeadlineReached,
    /// Sent once per `heartbeat_interval`.
    HeartbeatDue,
    /// No further batch may start. The results of running batches are still reported.
    DrainRequested,
    /// The subscription is about to close, so pending acknowledgements must be sent now.
    Closing,
}

#[derive(Debug)]
pub(crate) enum SchedulerAction {
    /// Execute the batch, then send [`SchedulerEvent::BatchFinished`].
    StartBatch(Batch),
    /// Report the outcome of one message, regardless of the other messages of its delivery.
    Report {
        message: Arc<ReceivedMessage>,
        outcome: ProcessingOutcome,
    },
    Acknowledge(Vec<DeliveryId>),
    /// Load the held successors of these ids, then send [`SchedulerEvent::SuccessorsLoaded`].
    LoadSuccessors(Vec<MessageId>),
    /// Report that these messages are still in flight.
    SendHeartbeat(Vec<MessageId>),
    /// Check whether an operator has paused the pair.
    CheckPauseFlag,
    /// A batch finished with no unavailable dependency, so reset the worker's retry backoff.
    RecordSuccess,
    /// A dependency is unavailable, so end the session. The scheduler is now draining.
    Pause {
        cause: String,
    },
}
