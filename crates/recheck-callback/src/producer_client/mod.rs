//! The calls that the callback service makes to producers.
//!
//! A producer's address comes only from the configuration, never from a message.

mod endpoint;
#[cfg(test)]
pub(crate) mod fake;
mod grpc;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use recheck_core::{ConfigError, MessageId, Pair, Settings, Topic};
use recheck_proto::FetchResponse;

use self::grpc::GrpcProducerClient;
pub(crate) use crate::state::ProducerCallError;
use crate::state::{
    RedeliveryRequest, RedeliveryResult, Settlement, SourceStatus, SweepPage, Timestamp,
};

/// The client of each configured topic. The topics of one producer share a client.
pub(crate) type ProducerClients = BTreeMap<Topic, Arc<dyn ProducerClient>>;

type CallResult<T> = Result<T, ProducerCallError>;

/// A page of the messages that predate a pair.
#[derive(Debug)]
pub(crate) struct BackfillPage {
    pub(crate) ids: Vec<MessageId>,
    /// `None` on the last page.
    pub(crate) next_cursor: Option<String>,
}

#[derive(Debug)]
pub(crate) struct FoundMessage {
    pub(crate) id: MessageId,
    pub(crate) status: SourceStatus,
}

#[derive(Debug, Default)]
pub(crate) struct SourceCheck {
    /// The problems that the producer found in the topic's source.
    pub(crate) findings: Vec<String>,
    pub(crate) producer_time: Option<Timestamp>,
}

/// One producer's RPCs. Every call has a timeout, and none is retried.
#[async_trait]
pub(crate) trait ProducerClient: Send + Sync {
    /// Has the producer publish `requests` to the pair's queue. There is at most one result for each
    /// request, and none for any other id.
    async fn redeliver_messages(
        &self,
        pair: &Pair,
        requests: &[RedeliveryRequest],
    ) -> CallResult<Vec<RedeliveryResult>>;

    /// Lists the page after `cursor`. `audit_since` is the start of an audit's time range, or `None`
    /// for a sweep.
    async fn list_messages(
        &self,
        topic: &Topic,
        cursor: &str,
        audit_since: Option<Timestamp>,
    ) -> CallResult<SweepPage>;

    /// Returns the pair's start position, as a first page that contains its exceptions.
    async fn join_pair(&self, pair: &Pair, known_since: Timestamp) -> CallResult<SweepPage>;

    /// Stores `settlement` at the producer, and returns the findings about the topic's source.
    async fn settle_pair(&self, pair: &Pair, settlement: Settlement) -> CallResult<Vec<String>>;

    /// Has the producer delete the pair's settlement, so that the pair no longer prevents pruning.
    async fn retire_pair(&self, pair: &Pair) -> CallResult<()>;

    async fn list_backfill_page(
        &self,
        topic: &Topic,
        cursor: &str,
        limit: usize,
    ) -> CallResult<BackfillPage>;

    /// Returns the number of rows that a backfill would list.
    async fn count_backfill_rows(&self, topic: &Topic) -> CallResult<u64>;

    /// Returns the message with the id `id_or_key`, or the newest messages with that key.
    async fn find_messages(
        &self,
        topic: &Topic,
        id_or_key: &MessageId,
    ) -> CallResult<Vec<FoundMessage>>;

    /// Returns a message's body and headers.
    async fn fetch_message(&self, topic: &Topic, id: &MessageId) -> CallResult<FetchResponse>;

    async fn check_source(&self, topic: &Topic) -> CallResult<SourceCheck>;
}

/// Creates a gRPC client for each producer that has a topic. Each connects on first use.
pub(crate) fn create_producer_clients(settings: &Settings) -> Result<ProducerClients, ConfigError> {
    let mut clients = ProducerClients::new();
    for (name, producer) in &settings.producers {
        let mut topics = settings.list_producer_topics(name).peekable();
        if topics.peek().is_some() {
            let client: Arc<dyn ProducerClient> = Arc::new(GrpcProducerClient::new(producer)?);
            clients.extend(topics.map(|topic| (topic.name.clone(), client.clone())));
        }
    }
    Ok(clients)
}
