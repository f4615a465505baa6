//! A producer with an in-memory source for one topic, for tests.

use std::sync::{Mutex, MutexGuard};

use async_trait::async_trait;
use recheck_core::{Envelope, MessageId, Pair, Topic, settings::TopicSettings};
use recheck_proto::{FetchResponse, Outcome, Ticket, encode_time};
use recheck_runtime::Clock;
use recheck_transport::{OutgoingMessage, PublishOutcome, PublisherFactory, TopicPublisher};

use super::{BackfillPage, CallResult, FoundMessage, ProducerClient, SourceCheck};
use crate::state::{
    DiscoveredMessage, ProducerCallError, ProducerErrorKind, RedeliveryRequest, RedeliveryResult,
    Settlement, SourceStatus, SweepPage, Timestamp, fixtures::create_producer_error,
};

pub(crate) struct FakeProducer {
    topic: Topic,
    publisher: Box<dyn TopicPublisher>,
    clock: Clock,
    state: Mutex<FakeState>,
}

#[derive(Default)]
struct FakeState {
    /// In commit order. A cursor is an index into this list.
    messages: Vec<Envelope>,
    is_unavailable: bool,
    last_settlement: Option<Settlement>,
}

impl FakeProducer {
    pub(crate) fn new(
        topic: &TopicSettings,
        transport: &dyn PublisherFactory,
        clock: Clock,
    ) -> Self {
        let publisher = transport.create_topic_publisher(topic);
        Self { topic: topic.name.clone(), publisher, clock, state: Mutex::default() }
    }

    /// Adds a message to the source. It is not published, as after a crash of the producer.
    pub(crate) fn commit_message(&self, id: &str) -> Envelope {
        let envelope = Envelope::new(id.parse().unwrap(), id.to_owned(), self.clock.now());
        self.state.lock().unwrap().messages.push(envelope.clone());
        envelope
    }

    /// Commits and publishes a message, and sends its ticket.
    pub(crate) async fn send_message(&self, id: &str) {
        let message = OutgoingMessage::new(self.commit_message(id), 1).unwrap();
        let outcomes = self.publisher.publish_batch(&[message]).await.unwrap();
        assert_eq!(outcomes, [PublishOutcome::Confirmed]);
        let ticket = Ticket {
            topic: self.topic.to_string(),
            ids: vec![id.to_owned()],
            sent_at: encode_time(self.clock.now()),
            ..Ticket::default()
        };
        self.publisher.send_delayed_ticket(&ticket).await.unwrap();
    }

    /// While the producer is unavailable, every RPC fails.
    pub(crate) fn set_available(&self, is_available: bool) {
        self.state.lock().unwrap().is_unavailable = !is_available;
    }

    pub(crate) fn get_last_settlement(&self) -> Option<Settlement> {
        self.state.lock().unwrap().last_settlement.clone()
    }

    fn lock_if_available(&self) -> CallResult<MutexGuard<'_, FakeState>> {
        let state = self.state.lock().unwrap();
        if state.is_unavailable { Err(create_producer_error()) } else { Ok(state) }
    }

    fn load_message(&self, id: &MessageId) -> CallResult<Option<Envelope>> {
        Ok(self.lock_if_available()?.messages.iter().find(|message| message.id == *id).cloned())
    }

    async fn redeliver_message(
        &self,
        pair: &Pair,
        request: &RedeliveryRequest,
    ) -> CallResult<Outcome> {
        let Some(envelope) = self.load_message(&request.id)? else { return Ok(Outcome::Missing) };
        let batch = [OutgoingMessage::new(envelope, request.attempt).unwrap()];
        match self.publisher.redeliver_batch(&pair.consumer, &batch).await.as_deref() {
            Ok([PublishOutcome::Confirmed]) => Ok(Outcome::Sent),
            Ok(_) => Ok(Outcome::Refused),
            Err(_) => Err(create_producer_error()),
        }
    }
}

#[async_trait]
impl ProducerClient for FakeProducer {
    async fn redeliver_messages(
        &self,
        pair: &Pair,
        requests: &[RedeliveryRequest],
    ) -> CallResult<Vec<RedeliveryResult>> {
        let mut results = Vec::new();
        for request in requests {
            let outcome = self.redeliver_message(pair, request).await?;
            results.push(RedeliveryResult {
                request: request.clone(),
                outcome,
                detail: String::new(),
            });
        }
        Ok(results)
    }

    async fn list_messages(
        &self,
        _topic: &Topic,
        cursor: &str,
        _audit_since: Option<Timestamp>,
    ) -> CallResult<SweepPage> {
        let state = self.lock_if_available()?;
        let messages = state.messages[cursor.parse().unwrap_or(0)..]
            .iter()
            .map(|message| DiscoveredMessage::new(message.id.clone(), Some(message.created)))
            .collect();
        let cursor = state.messages.len().to_string();
        Ok(SweepPage { messages, cursor, has_more: false, complete_to: Some(self.clock.now()) })
    }

    async fn join_pair(&self, _pair: &Pair, _known_since: Timestamp) -> CallResult<SweepPage> {
        drop(self.lock_if_available()?);
        Ok(SweepPage {
            messages: Vec::new(),
            cursor: "0".into(),
            has_more: true,
            complete_to: None,
        })
    }

    async fn settle_pair(&self, _pair: &Pair, settlement: Settlement) -> CallResult<Vec<String>> {
        self.lock_if_available()?.last_settlement = Some(settlement);
        Ok(Vec::new())
    }

    async fn retire_pair(&self, _pair: &Pair) -> CallResult<()> {
        self.lock_if_available()?.last_settlement = None;
        Ok(())
    }

    async fn list_backfill_page(
        &self,
        _topic: &Topic,
        cursor: &str,
        limit: usize,
    ) -> CallResult<BackfillPage> {
        let state = self.lock_if_available()?;
        let start_index = cursor.parse().unwrap_or(0);
        let end_index = state.messages.len().min(start_index + limit);
        let messages = &state.messages[start_index..end_index];
        Ok(BackfillPage {
            ids: messages.iter().map(|message| message.id.clone()).collect(),
            next_cursor: (end_index < state.messages.len()).then(|| end_index.to_string()),
        })
    }

    async fn count_backfill_rows(&self, _topic: &Topic) -> CallResult<u64> {
        Ok(self.lock_if_available()?.messages.len() as u64)
    }

    async fn find_messages(&self, _topic: &Topic, id: &MessageId) -> CallResult<Vec<FoundMessage>> {
        let found = self.load_message(id)?.map(|message| FoundMessage {
            status: SourceStatus::Committed { created_at: Some(message.created) },
            id: message.id,
        });
        Ok(found.into_iter().collect())
    }

    async fn fetch_message(&self, _topic: &Topic, id: &MessageId) -> CallResult<FetchResponse> {
        let message = self.load_message(id)?.ok_or_else(|| ProducerCallError {
            cause: format!("the source has no message {id:?}"),
            kind: ProducerErrorKind::NotFound,
            ..create_producer_error()
        })?;
        Ok(FetchResponse { body: message.body.into(), ..FetchResponse::default() })
    }

    async fn check_source(&self, _topic: &Topic) -> CallResult<SourceCheck> {
        drop(self.lock_if_available()?);
        Ok(SourceCheck { findings: Vec::new(), producer_time: Some(self.clock.now()) })
    }
}
