//! The gRPC service that the callback service calls.

mod convert;

use std::{collections::BTreeMap, sync::Arc};

use chrono::DateTime;
use recheck_core::{Envelope, MessageId, Pair, Topic, limits, sanitize_error_text};
use recheck_proto::{
    self as proto, decode_time, encode_time,
    producer_service_server::{ProducerService, ProducerServiceServer},
};
use recheck_runtime::{Clock, ConcurrencyLimiter, Tokens};
use tonic::{
    Request, Response, Status,
    service::{Routes, interceptor::InterceptedService},
};

use self::convert::{
    check_id_count, clamp_page_size, decode_publish_request, encode_error, encode_found,
    encode_listed, encode_publish_result, encode_source_error, parse_name,
};
use crate::{
    checkpoint::CheckpointStore,
    outbox::OutboxStore,
    publish::Dispatcher,
    source::{Cursor, Loaded},
};

type RpcResult<T> = Result<Response<T>, Status>;

pub(crate) struct GrpcService {
    pub(crate) dispatchers: BTreeMap<Topic, Arc<Dispatcher>>,
    /// One entry for each table topic and each outbox topic.
    pub(crate) outboxes: BTreeMap<Topic, Arc<dyn OutboxStore>>,
    pub(crate) checkpoints: Arc<dyn CheckpointStore>,
    pub(crate) maintenance_limiter: ConcurrencyLimiter,
    pub(crate) clock: Clock,
}

impl GrpcService {
    /// Routes this service and reflection, which require one of `tokens`, and the standard health
    /// service, which does not.
    pub(crate) async fn into_router(self, tokens: Tokens) -> axum::Router {
        let authenticate = move |request: Request<()>| {
            if tokens.is_authorized(request.metadata().as_ref()) {
                Ok(request)
            } else {
                Err(Status::unauthenticated("the producer's token is missing or wrong"))
            }
        };
        let (health_reporter, health_service) = tonic_health::server::health_reporter();
        health_reporter.set_serving::<ProducerServiceServer<Self>>().await;
        let service = ProducerServiceServer::new(self).max_decoding_message_size(limits::RPC_BYTES);
        let reflection_service = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .build_v1()
            .expect("the file descriptor sets are generated at build time and are valid");
        Routes::new(health_service)
            .add_service(InterceptedService::new(service, authenticate.clone()))
            .add_service(InterceptedService::new(reflection_service, authenticate))
            .into_axum_router()
    }

    fn get_dispatcher(&self, topic: &str) -> Result<&Dispatcher, Status> {
        match self.dispatchers.get(topic) {
            Some(dispatcher) => Ok(dispatcher),
            None => Err(Status::not_found(format!("this producer has no topic {topic:.60}"))),
        }
    }
}

/// `consumer` is not checked against the configuration, which may be older than the caller's.
fn parse_pair(dispatcher: &Dispatcher, consumer: &str) -> Result<Pair, Status> {
    Ok(Pair { topic: dispatcher.topic.name.clone(), consumer: parse_name(consumer)? })
}

#[tonic::async_trait]
impl ProducerService for GrpcService {
    async fn redeliver(
        &self,
        request: Request<proto::RedeliverRequest>,
    ) -> RpcResult<proto::RedeliverResponse> {
        let request = request.into_inner();
        let dispatcher = self.get_dispatcher(&request.topic)?;
        let consumer = parse_name(&request.consumer)?;
        check_id_count(request.messages.len(), limits::BATCH_IDS)?;
        let requests =
            request.messages.iter().map(decode_publish_request).collect::<Result<_, _>>()?;
        let results =
            dispatcher.redeliver_messages(&consumer, requests).await.map_err(encode_error)?;
        let answers = results.into_iter().map(encode_publish_result).collect();
        Ok(Response::new(proto::RedeliverResponse { answers }))
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> RpcResult<proto::ListResponse> {
        let request = request.into_inner();
        let source = &self.get_dispatcher(&request.topic)?.source;
        let limit = clamp_page_size(request.limit);
        let after = Cursor(request.cursor);
        let list_page = match request.audit_since.and_then(DateTime::from_timestamp_millis) {
            Some(since) => source.list_since(since, &after, limit),
            None => source.list(&after, limit),
        };
        let page = self
            .maintenance_limiter
            .run_with_permit(list_page)
            .await
            .map_err(encode_source_error)?;
        Ok(Response::new(proto::ListResponse {
            messages: page.messages.into_iter().map(encode_listed).collect(),
            cursor: page.cursor.0,
            more: page.more,
            complete_to: encode_time(page.complete_to),
        }))
    }

    async fn join(&self, request: Request<proto::JoinRequest>) -> RpcResult<proto::JoinResponse> {
        let request = request.into_inner();
        let dispatcher = self.get_dispatcher(&request.topic)?;
        let pair = parse_pair(dispatcher, &request.consumer)?;
        let Dispatcher { topic, source, .. } = dispatcher;
        let end_cursor = source.end().await.map_err(encode_source_error)?;
        let mut consumers = topic.consumers.clone();
        // Sorted, so that concurrent registrations lock their rows in the same order.
        if let Err(index) = consumers.binary_search(&pair.consumer) {
            consumers.insert(index, pair.consumer.clone());
        }
        self.checkpoints
            .register_consumers(topic, &consumers, &end_cursor)
            .await
            .map_err(encode_error)?;

        let checkpoint = self.checkpoints.load_checkpoint(&pair).await.map_err(encode_error)?;
        let Cursor(cursor) = match decode_time(request.known_since) {
            Some(since) if !checkpoint.is_settled => {
                source.reach_back(checkpoint.cursor, since).map_err(encode_source_error)?
            }
            _ => checkpoint.cursor,
        };
        Ok(Response::new(proto::JoinResponse { cursor, exceptions: checkpoint.exceptions }))
    }

    async fn settle(
        &self,
        request: Request<proto::SettleRequest>,
    ) -> RpcResult<proto::SettleResponse> {
        let request = request.into_inner();
        let dispatcher = self.get_dispatcher(&request.topic)?;
        let pair = parse_pair(dispatcher, &request.consumer)?;
        check_id_count(request.exceptions.len(), limits::EXCEPTIONS)?;
        request.exceptions.iter().try_for_each(|id| parse_name::<MessageId>(id).map(drop))?;
        let cursor = Cursor(request.cursor);
        let save_and_check = async {
            self.checkpoints.save_checkpoint(&pair, &cursor, &request.exceptions).await?;
            dispatcher.source.findings().await
        };
        let findings = self
            .maintenance_limiter
            .run_with_permit(save_and_check)
            .await
            .map_err(encode_source_error)?;
        Ok(Response::new(proto::SettleResponse { findings }))
    }

    async fn backfill(
        &self,
        request: Request<proto::BackfillRequest>,
    ) -> RpcResult<proto::BackfillResponse> {
        let request = request.into_inner();
        let topic = &self.get_dispatcher(&request.topic)?.topic.name;
        let outbox = self.outboxes.get(topic).ok_or_else(|| {
            Status::failed_precondition(format!(
                "topic {topic} has a custom source, which cannot be backfilled"
            ))
        })?;
        if request.count {
            let total = outbox.count_backfill_rows().await.map_err(encode_error)?;
            return Ok(Response::new(proto::BackfillResponse { total, ..Default::default() }));
        }
        let limit = clamp_page_size(request.limit);
        let page = outbox.list_backfill_page(&request.cursor, limit).await.map_err(encode_error)?;
        Ok(Response::new(proto::BackfillResponse {
            ids: page.ids.iter().map(ToString::to_string).collect(),
            cursor: page.next_cursor.unwrap_or_default(),
            total: 0,
        }))
    }

    async fn retire(
        &self,
        request: Request<proto::RetireRequest>,
    ) -> RpcResult<proto::RetireResponse> {
        let request = request.into_inner();
        let dispatcher = self.get_dispatcher(&request.topic)?;
        let pair = parse_pair(dispatcher, &request.consumer)?;
        if dispatcher.topic.has_consumer(pair.consumer.as_str()) {
            return Err(Status::failed_precondition(format!(
                "the producer still has {pair} configured; restart it with the new configuration"
            )));
        }
        self.checkpoints.delete_checkpoint(&pair).await.map_err(encode_error)?;
        Ok(Response::new(proto::RetireResponse {}))
    }

    async fn find(&self, request: Request<proto::FindRequest>) -> RpcResult<proto::FindResponse> {
        let request = request.into_inner();
        let source = &self.get_dispatcher(&request.topic)?.source;
        let id_or_key = parse_name(&request.id_or_key)?;
        let matches = source.find(&id_or_key).await.map_err(encode_source_error)?;
        let messages = matches.into_iter().map(encode_found).collect();
        Ok(Response::new(proto::FindResponse { messages }))
    }

    async fn fetch(
        &self,
        request: Request<proto::FetchRequest>,
    ) -> RpcResult<proto::FetchResponse> {
        let request = request.into_inner();
        let source = &self.get_dispatcher(&request.topic)?.source;
        let id = parse_name(&request.id)?;
        match source.load(&[id]).await.map_err(encode_source_error)?.pop() {
            Some(Loaded::Message(Envelope { body, headers, publish_error: None, .. })) => {
                let headers = headers.into_iter().collect();
                Ok(Response::new(proto::FetchResponse { body: body.into(), headers }))
            }
            Some(
                Loaded::Message(Envelope { publish_error: Some(error), .. })
                | Loaded::Unpublishable(_, error),
            ) => Err(Status::not_found(sanitize_error_text(&error))),
            Some(Loaded::Deferred(_)) | None => {
                Err(Status::not_found("the source has no such message, or it is not due yet"))
            }
        }
    }

    async fn check(
        &self,
        request: Request<proto::CheckRequest>,
    ) -> RpcResult<proto::CheckResponse> {
        let source = &self.get_dispatcher(&request.get_ref().topic)?.source;
        let findings = source.findings().await.map_err(encode_source_error)?;
        Ok(Response::new(proto::CheckResponse { findings, now: encode_time(self.clock.now()) }))
    }
}
