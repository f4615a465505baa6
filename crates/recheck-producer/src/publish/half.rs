//! Half messages, for a source that cannot be swept.
//!
//! No sweep can discover such a message, so the broker must store its ticket before the business
//! transaction commits. After a crash, the ticket makes the callback service ask the producer for
//! the transaction's outcome.

use std::sync::Arc;

use recheck_core::{MessageId, format_error_chain, limits::BATCH_IDS};
use recheck_proto::Ticket;
use recheck_runtime::{Clock, ShutdownSignal, trace};
use recheck_sql::SendError;
use recheck_transport::{OPERATION_TIMEOUT, TopicPublisher};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Dispatcher, DispatcherContext, PublishRequest, tickets::build_ticket};

/// A message whose ticket the broker has stored. Commit the business transaction, then call
/// [`Prepared::commit`].
///
/// Dropping it is safe: the callback service then calls
/// [`HalfSource::check_back`](crate::HalfSource::check_back).
#[must_use = "unless it is committed or rolled back, the message is delayed until its re-check"]
pub struct Prepared {
    preparer: Arc<HalfMessagePreparer>,
    id: MessageId,
    prepared_at_micros: i64,
}

impl Prepared {
    /// Publishes the message, without waiting for the broker.
    pub fn commit(self) {
        let trace_headers = trace::get_current_headers();
        let request =
            PublishRequest { trace_headers, ..PublishRequest::for_first_attempt(self.id) };
        self.preparer.dispatcher.enqueue_requests([request]);
    }

    /// Reports that the business transaction will never commit. If the outcome of its commit is
    /// unknown, drop this value instead.
    pub async fn rollback(self) {
        let ticket = self.preparer.build_half_ticket([&self.id], self.prepared_at_micros);
        let ticket = Ticket { rolled_back: true, ..ticket };
        // A failure is ignored, because `check_back` then determines the outcome.
        timeout(OPERATION_TIMEOUT, self.preparer.publisher.send_immediate_ticket(&ticket))
            .await
            .ok();
    }
}

pub(crate) struct PrepareRequest {
    id: MessageId,
    /// Receives the ticket's `prepared_at`, or the error text.
    response: oneshot::Sender<Result<i64, String>>,
}

/// Sends the tickets of one topic's half messages. Concurrent requests share one ticket.
pub(crate) struct HalfMessagePreparer {
    dispatcher: Arc<Dispatcher>,
    publisher: Box<dyn TopicPublisher>,
    requests: mpsc::Sender<PrepareRequest>,
    clock: Clock,
}

impl HalfMessagePreparer {
    /// Returns the preparer, and the receiver to pass to [`Self::run_until_shutdown`].
    pub(crate) fn new(
        context: &DispatcherContext,
        dispatcher: Arc<Dispatcher>,
    ) -> (Arc<Self>, mpsc::Receiver<PrepareRequest>) {
        let (requests, receiver) = mpsc::channel(BATCH_IDS);
        let publisher = context.publisher_factory.create_topic_publisher(&dispatcher.topic);
        (Arc::new(Self { dispatcher, publisher, requests, clock: context.clock }), receiver)
    }

    pub(super) async fn prepare_message(
        self: &Arc<Self>,
        id: MessageId,
    ) -> Result<Prepared, SendError> {
        let (response, response_receiver) = oneshot::channel();
        let confirmation = async {
            self.requests.send(PrepareRequest { id: id.clone(), response }).await.ok()?;
            response_receiver.await.ok()
        };
        let result = match timeout(OPERATION_TIMEOUT, confirmation).await {
            Ok(Some(result)) => result,
            Ok(None) => Err("the producer has shut down".to_owned()),
            Err(_) => {
                Err(format!("the broker did not confirm the ticket within {OPERATION_TIMEOUT:?}"))
            }
        };
        let prepared_at_micros = result.map_err(SendError::Prepare)?;
        Ok(Prepared { preparer: self.clone(), id, prepared_at_micros })
    }

    pub(crate) async fn run_until_shutdown(
        self: Arc<Self>,
        mut receiver: mpsc::Receiver<PrepareRequest>,
        shutdown: ShutdownSignal,
    ) {
        let mut batch = Vec::new();
        while shutdown.run_until_shutdown(receiver.recv_many(&mut batch, BATCH_IDS)).await.is_some()
        {
            let prepared_at_micros = self.clock.now().timestamp_micros();
            let ticket =
                self.build_half_ticket(batch.iter().map(|request| &request.id), prepared_at_micros);
            let result = match self.publisher.send_immediate_ticket(&ticket).await {
                Ok(()) => Ok(prepared_at_micros),
                Err(error) => Err(format_error_chain(&error)),
            };
            for request in batch.drain(..) {
                // The caller may have timed out and dropped its receiver.
                request.response.send(result.clone()).ok();
            }
        }
    }

    /// `sent_at` stays unset, because the callback service drops a ticket that is too old.
    fn build_half_ticket<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a MessageId>,
        prepared_at_micros: i64,
    ) -> Ticket {
        Ticket { prepared_at: prepared_at_micros, ..build_ticket(&self.dispatcher.topic, ids) }
    }
}
