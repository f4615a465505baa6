//! The result of processing one copy of a message.

use recheck_core::Reason;

use crate::Failure;

#[derive(Debug, Clone)]
pub(crate) enum ProcessingOutcome {
    /// The handler succeeded, and the inbox row is committed.
    Processed,
    /// The inbox already contained the id, so no handler ran.
    Duplicate,
    /// The id is in the inbox, but no handler ran: the message is expired, shed or discarded.
    /// The reason is `None` if another consumer stored an empty one.
    Skipped(Option<Reason>),
    /// The message is in the reorder buffer until its predecessor has been processed.
    OutOfOrder,
    Failed(Failure),
}
