//! A consumer whose response to each attempt is scripted.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use recheck_core::settings::PairSettings;
use recheck_proto::{Failure, Report};
use recheck_transport::{
    PublisherFactory, ReceivedMessage, Subscriber, TransportError, memory::MemoryTransport,
};
use tokio::{task::JoinHandle, time::Instant};

const RESUBSCRIBE_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub(super) enum ConsumerResponse {
    Confirm,
    /// Report a retryable failure, with a minimum retry delay.
    Retry {
        after_millis: u32,
    },
    /// Report a permanent failure, with the wire text of its reason.
    Fail {
        reason: &'static str,
    },
    /// Acknowledge the delivery without a report.
    Drop,
}

/// Maps an attempt number to the response.
pub(super) type ConsumerScript = fn(u32) -> ConsumerResponse;

struct ReceivedAttempt {
    attempt: u32,
    received_at: Instant,
}

/// Dropping it ends the subscription.
pub(super) struct ScriptedConsumer {
    attempts: Arc<Mutex<Vec<ReceivedAttempt>>>,
    task: JoinHandle<()>,
}

impl ScriptedConsumer {
    pub(super) fn spawn(
        transport: MemoryTransport,
        settings: Arc<PairSettings>,
        script: ConsumerScript,
    ) -> Self {
        let attempts = Arc::new(Mutex::default());
        let task_attempts = attempts.clone();
        let task = tokio::spawn(async move {
            while consume_queue(&transport, &settings, script, &task_attempts).await.is_err() {
                tokio::time::sleep(RESUBSCRIBE_DELAY).await;
            }
        });
        Self { attempts, task }
    }

    /// Returns the attempt number of each received message, in order.
    pub(super) fn list_attempts(&self) -> Vec<u32> {
        self.attempts.lock().unwrap().iter().map(|received| received.attempt).collect()
    }

    /// Returns the time between each two consecutive messages.
    pub(super) fn list_intervals(&self) -> Vec<Duration> {
        let attempts = self.attempts.lock().unwrap();
        attempts
            .array_windows()
            .map(|[first, second]| second.received_at - first.received_at)
            .collect()
    }
}

impl Drop for ScriptedConsumer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn consume_queue(
    transport: &MemoryTransport,
    settings: &PairSettings,
    script: ConsumerScript,
    attempts: &Mutex<Vec<ReceivedAttempt>>,
) -> Result<(), TransportError> {
    let publisher = transport.create_report_publisher();
    let mut subscription = transport.subscribe_to_pair(settings).await?;
    loop {
        subscription.wait_for_deliveries().await?;
        for delivery in subscription.take_deliveries().await? {
            subscription.acknowledge_deliveries(&[delivery.id]).await?;
            for message in delivery.messages.unwrap() {
                let attempt = message.attempt;
                attempts
                    .lock()
                    .unwrap()
                    .push(ReceivedAttempt { attempt, received_at: Instant::now() });
                if let Some(report) = build_report(settings, &message, script(attempt)) {
                    publisher.send_report(&report).await?;
                }
            }
        }
    }
}

fn build_report(
    settings: &PairSettings,
    message: &ReceivedMessage,
    response: ConsumerResponse,
) -> Option<Report> {
    let id = message.envelope.id.to_string();
    let error = "out of stock".to_owned();
    let failure = Failure { id: id.clone(), attempt: message.attempt, error, ..Failure::default() };
    let mut report = Report {
        topic: settings.pair.topic.to_string(),
        consumer: settings.pair.consumer.to_string(),
        ..Report::default()
    };
    match response {
        ConsumerResponse::Confirm => report.ids.push(id),
        ConsumerResponse::Retry { after_millis } => {
            report.failures.push(Failure { retry_after: after_millis, ..failure });
        }
        ConsumerResponse::Fail { reason } => {
            report.failures.push(Failure { permanent: true, reason: reason.into(), ..failure });
        }
        ConsumerResponse::Drop => return None,
    }
    Some(report)
}
