//! The gRPC implementation of [`ProducerClient`].
//!
//! The server may be a user's own implementation, so every response is validated, and only the RPCs
//! `Redeliver` and `List` are required.

use std::{collections::HashMap, error::Error, time::Duration};

use async_trait::async_trait;
use recheck_core::{
    ConfigError, MessageId, Pair, ProducerName, Topic, format_error_chain, limits,
    sanitize_error_text, settings::ProducerSettings,
};
use recheck_proto::{self as proto, decode_time, producer_service_client::ProducerServiceClient};
use recheck_runtime::Tokens;
use tonic::{
    Code, Extensions, Request, Response, Status,
    codegen::http::{HeaderMap, header::AUTHORIZATION},
    metadata::MetadataMap,
    transport::Channel,
};

use super::{
    BackfillPage, CallResult, FoundMessage, ProducerClient, SourceCheck, endpoint::build_endpoint,
};
use crate::state::{
    DiscoveredMessage, ProducerCallError, ProducerErrorKind, RedeliveryRequest, RedeliveryResult,
    Settlement, SourceStatus, SweepPage, Timestamp,
};

/// Includes the time to connect, which tonic's own timeout does not.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than [`CALL_TIMEOUT`], so that an unresponsive producer does not delay the part of a
/// message's status that comes from the ledger.
const FIND_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SOURCE_FINDINGS: usize = 20;

pub(super) struct GrpcProducerClient {
    producer: ProducerName,
    stub: ProducerServiceClient<Channel>,
    tokens: Tokens,
}

/// The timeout and the error context of one RPC.
struct CallContext<'a> {
    producer: &'a ProducerName,
    operation: String,
    timeout: Duration,
}

impl GrpcProducerClient {
    pub(super) fn new(settings: &ProducerSettings) -> Result<Self, ConfigError> {
        let channel = build_endpoint(settings)?.connect_lazy();
        Ok(Self {
            producer: settings.name.clone(),
            stub: ProducerServiceClient::new(channel).max_decoding_message_size(limits::RPC_BYTES),
            tokens: Tokens::load(&settings.token)?,
        })
    }

    fn authorize_request<T>(&self, message: T) -> Request<T> {
        let headers =
            HeaderMap::from_iter([(AUTHORIZATION, self.tokens.get_authorization_header())]);
        Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), message)
    }

    fn create_context(&self, operation: String) -> CallContext<'_> {
        CallContext { producer: &self.producer, operation, timeout: CALL_TIMEOUT }
    }
}

impl CallContext<'_> {
    async fn run_call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> CallResult<T> {
        let result = tokio::time::timeout(self.timeout, call).await.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!("no response within {:?}", self.timeout)))
        });
        result.map(Response::into_inner).map_err(|status| self.convert_status(&status))
    }

    /// Like [`Self::run_call`], but returns an empty response if the RPC is not implemented.
    async fn run_optional_call<T: Default>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> CallResult<T> {
        match self.run_call(call).await {
            Err(error) if error.kind == ProducerErrorKind::Unimplemented => Ok(T::default()),
            result => result,
        }
    }

    fn parse_id(&self, text: &str) -> CallResult<MessageId> {
        text.parse().map_err(|error| {
            self.convert_status(&Status::internal(format!(
                "the response has an invalid id: {error}"
            )))
        })
    }

    fn convert_status(&self, status: &Status) -> ProducerCallError {
        let kind = match status.code() {
            Code::NotFound => ProducerErrorKind::NotFound,
            Code::Unimplemented => ProducerErrorKind::Unimplemented,
            _ => ProducerErrorKind::Other,
        };
        // Only a connection error has a source.
        let cause = match status.source() {
            Some(source) => {
                format!("{}; check that the producer runs there", format_error_chain(source))
            }
            None if kind == ProducerErrorKind::Unimplemented => {
                "the producer does not implement this RPC".to_owned()
            }
            None => status.message().to_owned(),
        };
        ProducerCallError {
            producer: self.producer.clone(),
            operation: self.operation.clone(),
            cause: sanitize_error_text(&cause),
            kind,
        }
    }
}

#[async_trait]
impl ProducerClient for GrpcProducerClient {
    async fn redeliver_messages(
        &self,
        pair: &Pair,
        requests: &[RedeliveryRequest],
    ) -> CallResult<Vec<RedeliveryResult>> {
        let context = self.create_context(format!("redeliver messages to {pair}"));
        let request = self.authorize_request(proto::RedeliverRequest {
            topic: pair.topic.to_string(),
            consumer: pair.consumer.to_string(),
            messages: requests.iter().map(encode_redelivery_request).collect(),
        });
        let response = context.run_call(self.stub.clone().redeliver(request)).await?;
        Ok(match_results_to_requests(response.answers, requests))
    }

    async fn list_messages(
        &self,
        topic: &Topic,
        cursor: &str,
        audit_since: Option<Timestamp>,
    ) -> CallResult<SweepPage> {
        let context = self.create_context(format!("list the messages of topic {topic}"));
        let request = self.authorize_request(proto::ListRequest {
            topic: topic.to_string(),
            cursor: cursor.to_owned(),
            limit: limits::BATCH_IDS as u32,
            audit_since: audit_since.map(|since| since.timestamp_millis()),
        });
        let response = context.run_call(self.stub.clone().list(request)).await?;
        let messages = response.messages.into_iter().map(|listed| {
            Ok(DiscoveredMessage {
                id: context.parse_id(&listed.id)?,
                created_at: decode_time(listed.created_at),
                publish_error: Some(listed.fault).filter(|error| !error.is_empty()),
                half_ticket: None,
            })
        });
        Ok(SweepPage {
            messages: messages.collect::<CallResult<_>>()?,
            cursor: response.cursor,
            has_more: response.more,
            complete_to: decode_time(response.complete_to),
        })
    }

    async fn join_pair(&self, pair: &Pair, known_since: Timestamp) -> CallResult<SweepPage> {
        let context = self.create_context(format!("get the start position of {pair}"));
        let request = self.authorize_request(proto::JoinRequest {
            topic: pair.topic.to_string(),
            consumer: pair.consumer.to_string(),
            known_since: known_since.timestamp_millis(),
        });
        let response = context.run_optional_call(self.stub.clone().join(request)).await?;
        let ids = response.exceptions.iter().map(|id| context.parse_id(id));
        let messages =
            ids.map(|id| Ok(DiscoveredMessage::new(id?, None))).collect::<CallResult<_>>()?;
        Ok(SweepPage { messages, cursor: response.cursor, has_more: true, complete_to: None })
    }

    async fn settle_pair(&self, pair: &Pair, settlement: Settlement) -> CallResult<Vec<String>> {
        let context = self.create_context(format!("settle {pair}"));
        let request = self.authorize_request(proto::SettleRequest {
            topic: pair.topic.to_string(),
            consumer: pair.consumer.to_string(),
            cursor: settlement.cursor,
            exceptions: settlement.exception_ids,
        });
        let response = context.run_optional_call(self.stub.clone().settle(request)).await?;
        Ok(sanitize_findings(&response.findings))
    }

    async fn retire_pair(&self, pair: &Pair) -> CallResult<()> {
        let context = self.create_context(format!("retire {pair}"));
        let request = self.authorize_request(proto::RetireRequest {
            topic: pair.topic.to_string(),
            consumer: pair.consumer.to_string(),
        });
        context.run_optional_call(self.stub.clone().retire(request)).await.map(drop)
    }

    async fn list_backfill_page(
        &self,
        topic: &Topic,
        cursor: &str,
        limit: usize,
    ) -> CallResult<BackfillPage> {
        let context = self.create_context(format!("backfill topic {topic}"));
        let request = self.authorize_request(proto::BackfillRequest {
            topic: topic.to_string(),
            cursor: cursor.to_owned(),
            limit: limit as u32,
            count: false,
        });
        let response = context.run_call(self.stub.clone().backfill(request)).await?;
        Ok(BackfillPage {
            ids: response.ids.iter().map(|id| context.parse_id(id)).collect::<CallResult<_>>()?,
            next_cursor: Some(response.cursor).filter(|cursor| !cursor.is_empty()),
        })
    }

    async fn count_backfill_rows(&self, topic: &Topic) -> CallResult<u64> {
        let context = self.create_context(format!("count the rows of topic {topic}"));
        let request = self.authorize_request(proto::BackfillRequest {
            topic: topic.to_string(),
            count: true,
            ..Default::default()
        });
        Ok(context.run_call(self.stub.clone().backfill(request)).await?.total)
    }

    async fn find_messages(
        &self,
        topic: &Topic,
        id_or_key: &MessageId,
    ) -> CallResult<Vec<FoundMessage>> {
        let mut context =
            self.create_context(format!("find message {id_or_key:?} of topic {topic}"));
        context.timeout = FIND_TIMEOUT;
        let request = self.authorize_request(proto::FindRequest {
            topic: topic.to_string(),
            id_or_key: id_or_key.to_string(),
        });
        let response = context.run_call(self.stub.clone().find(request)).await?;
        let messages = response.messages.iter().take(limits::VERSIONS).map(|found| {
            Ok(FoundMessage {
                id: context.parse_id(&found.id)?,
                status: decode_source_status(found),
            })
        });
        messages.collect()
    }

    async fn fetch_message(
        &self,
        topic: &Topic,
        id: &MessageId,
    ) -> CallResult<proto::FetchResponse> {
        let context = self.create_context(format!("fetch message {id:?} of topic {topic}"));
        let request = self.authorize_request(proto::FetchRequest {
            topic: topic.to_string(),
            id: id.to_string(),
        });
        context.run_call(self.stub.clone().fetch(request)).await
    }

    async fn check_source(&self, topic: &Topic) -> CallResult<SourceCheck> {
        let context = self.create_context(format!("check the source of topic {topic}"));
        let request = self.authorize_request(proto::CheckRequest { topic: topic.to_string() });
        let response = context.run_optional_call(self.stub.clone().check(request)).await?;
        Ok(SourceCheck {
            findings: sanitize_findings(&response.findings),
            producer_time: decode_time(response.now),
        })
    }
}

fn encode_redelivery_request(request: &RedeliveryRequest) -> proto::Wanted {
    proto::Wanted {
        id: request.id.to_string(),
        attempt: request.attempt,
        unchained: request.ignore_predecessor,
        discarded: request.is_discarded,
        prepared_at: request.prepared_at_micros,
    }
}

/// Drops the answers that have no outcome, repeat an id, or have an id that was not requested.
fn match_results_to_requests(
    answers: Vec<proto::Answer>,
    requests: &[RedeliveryRequest],
) -> Vec<RedeliveryResult> {
    let mut unmatched: HashMap<_, _> =
        requests.iter().map(|request| (request.id.as_str(), request)).collect();
    let results = answers.into_iter().filter_map(|answer| {
        let request = unmatched.remove(answer.id.as_str())?.clone();
        Some(RedeliveryResult { request, outcome: answer.outcome(), detail: answer.detail })
    });
    results.filter(|result| result.outcome != proto::Outcome::Unspecified).collect()
}

fn decode_source_status(found: &proto::Found) -> SourceStatus {
    match (decode_time(found.created_at), decode_time(found.deliver_at)) {
        (created_at, Some(deliver_at)) => SourceStatus::Delayed { created_at, deliver_at },
        (None, None) => SourceStatus::NotAMessage,
        (created_at, None) => SourceStatus::Committed { created_at },
    }
}

fn sanitize_findings(findings: &[String]) -> Vec<String> {
    findings.iter().take(MAX_SOURCE_FINDINGS).map(|finding| sanitize_error_text(finding)).collect()
}
