//! The application's interface to an embedded producer.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use recheck_core::{
    Draft, Headers, Topic, format_configured_names,
    settings::{SourceKind, TopicSettings},
};
use recheck_runtime::{Clock, trace};
use recheck_sql::{AnyConnection, MessageSender, Receipt, SendError};
use uuid::Uuid;

use super::{Dispatcher, HalfMessagePreparer, Prepared, PublishRequest};
use crate::outbox;

/// The public method that sends a message. Each kind of source supports exactly one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SendMethod {
    Send,
    SendRow,
    Prepare,
}

impl SendMethod {
    fn from_source(source: &SourceKind) -> Self {
        match source {
            SourceKind::Outbox => Self::Send,
            SourceKind::Table(_) | SourceKind::Custom => Self::SendRow,
            SourceKind::HalfMessage => Self::Prepare,
        }
    }

    fn get_usage_hint(self) -> &'static str {
        match self {
            Self::Send => "its source is the outbox; use `send`",
            Self::SendRow => "its source is a table or a custom source; use `send_row`",
            Self::Prepare => "its source is a half-message source; use `prepare`",
        }
    }
}

/// Sends messages to the topics of a running producer.
pub struct ProducerHandle {
    pub(crate) dispatchers: BTreeMap<Topic, Arc<Dispatcher>>,
    /// One entry for each half topic.
    pub(crate) preparers: BTreeMap<Topic, Arc<HalfMessagePreparer>>,
    pub(crate) clock: Clock,
}

impl ProducerHandle {
    /// Prepares the half message `id` of `topic`. Returns once the broker has stored its ticket.
    pub async fn prepare_message(&self, topic: &str, id: &str) -> Result<Prepared, SendError> {
        let topic = self.get_topic_for_method(topic, SendMethod::Prepare)?;
        self.preparers[&topic.name].prepare_message(id.parse()?).await
    }

    fn get_topic_for_method(
        &self,
        name: &str,
        method: SendMethod,
    ) -> Result<&TopicSettings, SendError> {
        let create_error = |problem: String| SendError::Topic { topic: name.to_owned(), problem };
        let Some(dispatcher) = self.dispatchers.get(name) else {
            let configured_names = format_configured_names(self.dispatchers.keys());
            return Err(create_error(format!(
                "this producer has no such topic; {configured_names}"
            )));
        };
        let supported_method = SendMethod::from_source(&dispatcher.topic.source);
        if method != supported_method {
            return Err(create_error(supported_method.get_usage_hint().to_owned()));
        }
        Ok(&dispatcher.topic)
    }
}

#[async_trait]
impl MessageSender for ProducerHandle {
    fn create_row_receipt(&self, topic: &str, id: &str) -> Result<Receipt, SendError> {
        Ok(Receipt {
            topic: self.get_topic_for_method(topic, SendMethod::SendRow)?.name.clone(),
            id: id.parse()?,
            trace: trace::get_current_headers(),
        })
    }

    async fn insert_message(
        &self,
        connection: AnyConnection<'_>,
        draft: Draft,
    ) -> Result<Receipt, SendError> {
        let topic = self.get_topic_for_method(&draft.topic, SendMethod::Send)?;
        let deliver_at = draft.deliver_at;
        if topic.ordered && (draft.key.is_none() || deliver_at.is_some()) {
            let problem = "the topic is ordered, so a message needs a key and cannot be delayed";
            return Err(SendError::Topic { topic: draft.topic, problem: problem.to_owned() });
        }
        let mut message = draft.into_envelope(|| Uuid::now_v7().to_string(), self.clock.now())?;
        trace::attach_context(&mut message, &trace::get_current_headers());
        outbox::insert_message(connection, &topic.name, &message, deliver_at)
            .await
            .map_err(SendError::Insert)?;
        // The outbox row stores the trace context, so the receipt carries none.
        Ok(Receipt { topic: topic.name.clone(), id: message.id, trace: Headers::new() })
    }

    fn publish_receipts(&self, receipts: Vec<Receipt>) {
        for Receipt { topic, id, trace: trace_headers } in receipts {
            if let Some(dispatcher) = self.dispatchers.get(&topic) {
                let request =
                    PublishRequest { trace_headers, ..PublishRequest::for_first_attempt(id) };
                dispatcher.enqueue_requests([request]);
            }
        }
    }
}
