//! Looks up one message's status and body.

use std::cmp::Reverse;

use base64::{Engine, prelude::BASE64_STANDARD};
use recheck_core::{
    MessageId, Topic, format_error_chain, limits::VERSIONS, settings::TopicSettings,
};

use super::{OperationError, OperationResult, Operations, Operator};
use crate::{
    model::{MessageBody, MessageQuery, MessageSearchResult, MessageStatus},
    producer_client::FoundMessage,
    state::SourceStatus,
};

impl Operations {
    /// Returns the status at each consumer of the message whose id is `query.id`, or of the newest
    /// messages whose key it is. If the producer is unavailable, the result uses the ledger alone.
    pub(crate) async fn find_message(
        &self,
        query: MessageQuery,
    ) -> OperationResult<MessageSearchResult> {
        let topic = self.get_topic_settings(&query.topic)?;
        // Read the source before the ledger. Any message that the source returns is then either in
        // the later ledger snapshot or still in flight.
        let source_result =
            self.get_producer_client(&query.topic)?.find_messages(&query.topic, &query.id).await;
        let source_error = source_result.as_ref().err().map(|error| format_error_chain(error));
        let fallback_status =
            if source_result.is_ok() { SourceStatus::Absent } else { SourceStatus::Unreachable };

        let mut messages = source_result.unwrap_or_default();
        for id in self.list_ledger_versions(&query, topic).await? {
            if messages.len() < VERSIONS && messages.iter().all(|message| message.id != id) {
                messages.push(FoundMessage { id, status: fallback_status });
            }
        }
        let is_key_match = messages.iter().any(|message| message.id != query.id);
        if messages.is_empty() {
            messages.push(FoundMessage { id: query.id, status: fallback_status });
        }
        let mut versions = self.load_message_statuses(&query.topic, &messages).await?;
        let message = if is_key_match { versions[0].clone() } else { versions.remove(0) };
        Ok(MessageSearchResult { topic: query.topic, message, versions, source_error })
    }

    /// Fetches a message's body and headers from its source.
    pub(crate) async fn fetch_message_body(
        &self,
        _: &Operator,
        query: &MessageQuery,
    ) -> OperationResult<MessageBody> {
        let producer = self.get_producer_client(&query.topic)?;
        let message = producer.fetch_message(&query.topic, &query.id).await.map_err(|error| {
            match error.get_not_found_message() {
                Some(detail) => OperationError::BodyUnavailable { detail: detail.to_owned() },
                None => error.into(),
            }
        })?;
        let mut body = MessageBody {
            headers: message.headers.into_iter().collect(),
            bytes: message.body.len() as u64,
            text: None,
            base64: None,
        };
        match String::from_utf8(message.body) {
            Ok(text) => body.text = Some(text),
            Err(error) => body.base64 = Some(BASE64_STANDARD.encode(error.as_bytes())),
        }
        Ok(body)
    }

    /// Returns the ids in the ledger whose key is `query.id`, newest first. Only a topic with a
    /// version column has several ids for one key.
    async fn list_ledger_versions(
        &self,
        query: &MessageQuery,
        topic: &TopicSettings,
    ) -> OperationResult<Vec<MessageId>> {
        let mut ids = Vec::new();
        if topic.source.as_table().is_none_or(|table| table.version.is_none()) {
            return Ok(ids);
        }
        for settings in self.settings.list_topic_pairs(&query.topic) {
            ids.extend(self.ledger.list_version_ids(&settings.pair, query.id.as_str()).await?);
        }
        // The ids differ only in a decimal version, so comparing lengths first gives numeric order.
        ids.sort_by_key(|id| Reverse((id.as_str().len(), id.clone())));
        Ok(ids)
    }

    async fn load_message_statuses(
        &self,
        topic: &Topic,
        messages: &[FoundMessage],
    ) -> OperationResult<Vec<MessageStatus>> {
        let ids: Vec<_> = messages.iter().map(|message| &message.id).collect();
        let mut statuses: Vec<_> = messages
            .iter()
            .map(|message| MessageStatus {
                id: message.id.clone(),
                committed_at: message.status.get_created_at(),
                consumers: Default::default(),
            })
            .collect();
        for settings in self.settings.list_topic_pairs(topic) {
            let snapshot = self.ledger.load_snapshot(&settings.pair, &ids).await?;
            for (status, message) in statuses.iter_mut().zip(messages) {
                let consumer_status =
                    snapshot.get_consumer_status(&message.id, message.status, &settings.topic);
                status.consumers.insert(settings.pair.consumer.clone(), consumer_status);
            }
        }
        Ok(statuses)
    }
}
