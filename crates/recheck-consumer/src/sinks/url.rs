//! The `url` sink: an effect that sends each message as a signed POST request.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use recheck_core::{
    ConfigError, Envelope,
    settings::{ConfigValue, PairSettings},
};
use recheck_runtime::{
    trace,
    webhook::{Webhook, WebhookError},
};
use recheck_sql::AnyTx;
use recheck_transport::ReceivedMessage;
use tokio::time::Instant;

use crate::{Failure, binding::BatchProcessor};

/// The maximum `Retry-After` of a response that pauses the whole pair.
const MAX_THROTTLE_DURATION: Duration = Duration::from_hours(1);
/// The maximum `Retry-After` of a response that delays one message.
const MAX_RETRY_DELAY: Duration = Duration::from_hours(24);

pub(crate) struct UrlSink {
    webhook: Webhook,
    topic: String,
    content_type: String,
    throttle: Mutex<Option<Throttle>>,
}

/// The receiver's request to send nothing until `deadline`.
struct Throttle {
    deadline: Instant,
    error_text: String,
}

impl UrlSink {
    pub(crate) fn new(
        settings: &PairSettings,
        url: &ConfigValue,
        secret: &ConfigValue,
    ) -> Result<Self, ConfigError> {
        // Slightly below the handler timeout, so that the error identifies the request as the cause.
        let request_timeout = settings.timeout.mul_f64(0.98);
        let content_type = settings.topic.content_type.as_deref().unwrap_or("application/json");
        Ok(Self {
            webhook: Webhook::new(url, secret, request_timeout)?,
            topic: settings.pair.topic.to_string(),
            content_type: content_type.to_owned(),
            throttle: Mutex::default(),
        })
    }

    async fn post_message(&self, envelope: &Envelope) -> Result<(), WebhookError> {
        let trace_headers = trace::get_current_headers();
        let mut headers =
            vec![("content-type", &*self.content_type), ("recheck-topic", &self.topic)];
        for name in ["traceparent", "tracestate"] {
            if let Some(value) = trace_headers.get(name).or(envelope.headers.get(name)) {
                headers.push((name, value));
            }
        }
        self.webhook.post_message(envelope.id.as_str(), &headers, envelope.body.clone()).await
    }

    fn classify_error(&self, error: WebhookError) -> Failure {
        let (status, retry_after) = match &error {
            WebhookError::Unreachable(_) => return Failure::unavailable(error),
            WebhookError::NoResponse(_) => return Failure::retry(error),
            WebhookError::Rejected { status, retry_after, .. } => {
                (status.as_u16(), retry_after.unwrap_or_default())
            }
        };
        match status {
            429 | 502..=504 => {
                self.extend_throttle(retry_after.min(MAX_THROTTLE_DURATION), &error);
                Failure::unavailable(error)
            }
            // These client errors concern the URL, the secret or the timing, not the message.
            401 | 403..=405 | 408 | 409 | 423 | 425 => {
                Failure::retry_after(retry_after.min(MAX_RETRY_DELAY), error)
            }
            400..500 => Failure::permanent(error),
            _ => Failure::retry_after(retry_after.min(MAX_RETRY_DELAY), error),
        }
    }

    fn extend_throttle(&self, duration: Duration, error: &WebhookError) {
        let deadline = Instant::now() + duration;
        let mut throttle = self.lock_throttle();
        if throttle.as_ref().is_none_or(|current| current.deadline <= deadline) {
            *throttle = Some(Throttle { deadline, error_text: error.to_string() });
        }
    }

    fn check_throttle(&self) -> Result<(), Failure> {
        match &*self.lock_throttle() {
            Some(throttle) if Instant::now() < throttle.deadline => {
                Err(Failure::unavailable(&throttle.error_text))
            }
            _ => Ok(()),
        }
    }

    fn lock_throttle(&self) -> MutexGuard<'_, Option<Throttle>> {
        self.throttle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl BatchProcessor for UrlSink {
    async fn process_batch(
        &self,
        _: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        for message in batch {
            self.check_throttle()?;
            self.post_message(&message.envelope)
                .await
                .map_err(|error| self.classify_error(error))?;
        }
        Ok(())
    }
}
