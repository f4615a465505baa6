//! One inbox transaction: claim the ids, call the handler with the new messages, and commit.

use std::{
    any::Any,
    collections::{BTreeMap, HashSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use recheck_core::{Envelope, settings::PairSettings};
use recheck_runtime::trace::{self, Operation};
use recheck_sql::DbErrorKind;
use recheck_transport::ReceivedMessage;
use tokio::time::timeout;
use tracing::Instrument;

use super::Executor;
use crate::{
    Failure,
    failure::FailureKind,
    inbox::{Claim, InboxError, StoreResult, run_inbox_operation},
    outcome::ProcessingOutcome,
};

const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(5);

impl Executor {
    /// Returns one outcome for each message of `batch`, or the failure that rolled all back.
    pub(super) async fn run_transaction(
        &self,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<Vec<ProcessingOutcome>, Failure> {
        let ids = batch.iter().map(|message| message.envelope.id.as_str()).collect();
        let Some(mut claim) = self.inbox.claim_ids(ids).await.map_err(Failure::unavailable)? else {
            let text = "another copy of the message is being processed concurrently";
            return Err(Failure::new(FailureKind::ConcurrentDuplicate, text));
        };
        let mut outcomes = self.classify_messages(batch, claim.get_new_ids())?;
        let processable_messages: Vec<_> = batch
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| matches!(outcome, ProcessingOutcome::Processed))
            .map(|(message, _)| *message)
            .collect();
        if processable_messages.len() < batch.len() {
            let operation = synchronize_skip_reasons(&mut *claim, batch, &mut outcomes);
            run_inbox_operation(
                || "record or load skip reasons in the inbox".to_owned(),
                operation,
            )
            .await
            .map_err(Failure::unavailable)?;
        }
        if !claim.get_new_ids().is_empty() {
            self.run_instrumented_handler(claim, &processable_messages).await?;
        }
        Ok(outcomes)
    }

    /// Returns the outcome that each message will have if the transaction commits. Of two copies
    /// in one batch, the second is a duplicate.
    fn classify_messages(
        &self,
        batch: &[&Arc<ReceivedMessage>],
        new_ids: &[String],
    ) -> Result<Vec<ProcessingOutcome>, Failure> {
        let mut unseen_ids: HashSet<_> = new_ids.iter().map(String::as_str).collect();
        let now = self.clock.now();
        batch
            .iter()
            .map(|message| {
                if unseen_ids.remove(message.envelope.id.as_str()) {
                    check_processable(&message.envelope, &self.settings, now)
                } else {
                    Ok(ProcessingOutcome::Duplicate)
                }
            })
            .collect()
    }

    async fn run_instrumented_handler(
        &self,
        claim: Box<dyn Claim>,
        messages: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        let started_at = Instant::now();
        let pair = &self.settings.pair;
        let operation = Operation::Process(pair.consumer.as_str());
        let spans: Vec<_> = messages
            .iter()
            .map(|message| {
                let ReceivedMessage { envelope, attempt } = &***message;
                trace::create_message_span(
                    self.system_name,
                    operation,
                    &pair.topic,
                    envelope,
                    *attempt,
                )
            })
            .collect();
        let result =
            self.run_handler(claim, messages).instrument(trace::create_handler_span(&spans)).await;
        self.handler_duration.record(started_at.elapsed());
        if let Err(failure) = &result {
            for span in &spans {
                trace::record_error(span, &failure.text);
            }
        }
        result
    }

    /// Calls the handler, then commits or rolls back. A failure counts against the messages only
    /// if the database is available afterwards.
    async fn run_handler(
        &self,
        mut claim: Box<dyn Claim>,
        messages: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        let handler_timeout = self.settings.timeout;
        let call = self.handler.processor.process_batch(claim.get_transaction(), messages);
        let Ok(result) = timeout(handler_timeout, AssertUnwindSafe(call).catch_unwind()).await
        else {
            // The claim's connection may still be executing a statement, so probe on another.
            drop(claim);
            self.inbox.check_writable().await.map_err(Failure::unavailable)?;
            let text = format!("the handler did not finish in {handler_timeout:?}");
            return Err(Failure::retry(text));
        };
        let Err(failure) = result.unwrap_or_else(|payload| Err(convert_panic(&*payload))) else {
            return run_inbox_operation(
                || "commit the inbox transaction".to_owned(),
                claim.commit(),
            )
            .await
            .map_err(classify_commit_error);
        };
        match timeout(ROLLBACK_TIMEOUT, claim.rollback()).await {
            Ok(Ok(())) => Err(failure),
            Ok(Err(_)) | Err(_) => Err(Failure::unavailable(failure)),
        }
    }
}

/// Decides whether the handler runs for a message that is in order and new to the inbox.
pub(super) fn check_processable(
    envelope: &Envelope,
    settings: &PairSettings,
    now: DateTime<Utc>,
) -> Result<ProcessingOutcome, Failure> {
    if let Some(reason) = settings.get_skip_reason(envelope, now) {
        Ok(ProcessingOutcome::Skipped(Some(reason)))
    } else if let Some(rejection) = settings.get_rejection_reason(envelope, now) {
        Err(Failure::new(FailureKind::Permanent(rejection.reason), rejection.detail))
    } else {
        Ok(ProcessingOutcome::Processed)
    }
}

/// Records the reasons of newly skipped messages, and changes the outcome of each duplicate of a
/// skipped message to `Skipped`, so that it is not confirmed.
async fn synchronize_skip_reasons(
    claim: &mut dyn Claim,
    batch: &[&Arc<ReceivedMessage>],
    outcomes: &mut [ProcessingOutcome],
) -> StoreResult<()> {
    let mut skipped_ids_by_reason = BTreeMap::<_, Vec<_>>::new();
    let mut duplicate_ids = Vec::new();
    for (message, outcome) in batch.iter().zip(&*outcomes) {
        let id = message.envelope.id.as_str();
        match outcome {
            ProcessingOutcome::Skipped(Some(reason)) => {
                skipped_ids_by_reason.entry(*reason).or_default().push(id);
            }
            ProcessingOutcome::Duplicate => duplicate_ids.push(id),
            _ => {}
        }
    }
    for (reason, ids) in skipped_ids_by_reason {
        claim.record_skip_reason(&ids, reason).await?;
    }
    if !duplicate_ids.is_empty() {
        let stored_reasons = claim.load_skip_reasons(&duplicate_ids).await?;
        for (message, outcome) in batch.iter().zip(outcomes) {
            if let Some(reason) = stored_reasons.get(message.envelope.id.as_str()) {
                *outcome = ProcessingOutcome::Skipped(*reason);
            }
        }
    }
    Ok(())
}

fn classify_commit_error(error: InboxError) -> Failure {
    match error.kind() {
        DbErrorKind::TransactionAborted => {
            Failure::retry("the handler returned success after one of its statements failed")
        }
        // PostgreSQL's commit check divides by zero if the transaction id has changed.
        DbErrorKind::DivisionByZero => {
            Failure::retry("the handler ended the inbox transaction itself")
        }
        DbErrorKind::Unavailable => Failure::unavailable(error),
        _ => Failure::retry(error),
    }
}

fn convert_panic(payload: &(dyn Any + Send)) -> Failure {
    let message = payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("the panic payload is not a string");
    Failure::retry(format!("the handler panicked: {message}"))
}
