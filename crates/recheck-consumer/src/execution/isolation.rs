//! Crash counting for messages that a consumer received and never acknowledged.
//!
//! Such a message may have crashed that process, and a crashed process reports nothing. Its crash
//! count is therefore incremented before the handler runs, and cleared if the process survives.

use std::{slice, sync::Arc};

use recheck_core::Reason;
use recheck_transport::ReceivedMessage;

use super::Executor;
use crate::{Failure, failure::FailureKind, inbox::InboxError, outcome::ProcessingOutcome};

const MAX_CRASH_COUNT: i64 = 3;

impl Executor {
    pub(super) async fn process_in_isolation(
        &self,
        message: &Arc<ReceivedMessage>,
    ) -> ProcessingOutcome {
        let crash_count = match self.load_crash_count(message).await {
            Ok(crash_count) => crash_count,
            Err(error) => return ProcessingOutcome::Failed(Failure::unavailable(error)),
        };
        let _exclusive_guard =
            if crash_count > 0 { Some(self.process_lock.write().await) } else { None };
        let _shared_guard =
            if crash_count == 0 { Some(self.process_lock.read().await) } else { None };
        let result = self.attempt_with_crash_count(message, crash_count).await;
        self.inbox.schedule_crash_count_reset(&message.envelope.id);
        self.inbox.clear_crash_counts().await.ok();
        result.unwrap_or_else(ProcessingOutcome::Failed)
    }

    async fn load_crash_count(&self, message: &ReceivedMessage) -> Result<i64, InboxError> {
        self.inbox.clear_crash_counts().await?;
        self.inbox.get_crash_count(&message.envelope.id).await
    }

    async fn attempt_with_crash_count(
        &self,
        message: &Arc<ReceivedMessage>,
        crash_count: i64,
    ) -> Result<ProcessingOutcome, Failure> {
        if crash_count >= MAX_CRASH_COUNT {
            let text = "the consumer process crashed on every attempt to process this message";
            return Err(Failure::new(FailureKind::Permanent(Reason::Crashed), text));
        }
        let id = &message.envelope.id;
        self.inbox.increment_crash_count(id).await.map_err(Failure::unavailable)?;
        Ok(self.attempt_batch(slice::from_ref(message)).await?.remove(0))
    }
}
