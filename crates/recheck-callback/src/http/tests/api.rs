use axum::http::{Request, StatusCode, header};
use recheck_transport::PauseFlags;
use serde::de::DeserializeOwned;

use super::{OPERATOR_TOKEN, READ_TOKEN, TestResponse, TestServer};
use crate::model::{
    ActionKind, ActionLogEntry, BackfillResponse, ChangeResponse, ErrorBody, MessageSearchResult,
    PairCondition, ParkedListing, SystemStatus,
};

impl TestServer {
    /// Sends `call`, which has the form `METHOD PATH [JSON]` with `PATH` relative to `/api/`.
    async fn call_api(&self, token: &str, call: &str) -> TestResponse {
        let mut fields = call.splitn(3, ' ');
        let request = Request::builder()
            .method(fields.next().unwrap())
            .uri(format!("/api/{}", fields.next().unwrap()))
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(fields.next().unwrap_or("{}").to_owned());
        self.send_request(request.unwrap()).await
    }

    pub(super) async fn fetch_json<T: DeserializeOwned>(&self, call: &str) -> T {
        let response = self.call_api(OPERATOR_TOKEN, call).await;
        assert_eq!(response.status, StatusCode::OK, "{call}: {}", response.body);
        serde_json::from_str(&response.body).unwrap()
    }

    async fn assert_api_error(&self, token: &str, call: &str, expected_status: StatusCode) {
        let response = self.call_api(token, call).await;
        assert_eq!(response.status, expected_status, "{call}: {}", response.body);
        let ErrorBody { error } = serde_json::from_str(&response.body).unwrap();
        assert!(!error.is_empty(), "{call}: the error message is empty");
    }
}

#[tokio::test]
async fn rejected_requests_have_the_expected_status_and_a_json_body() {
    let server = TestServer::start().await;
    for (call, expected_status) in [
        ("GET message?topic=unknown&id=1", StatusCode::NOT_FOUND),
        ("GET body?topic=unknown&id=1", StatusCode::NOT_FOUND),
        ("GET parked?consumer=unknown", StatusCode::NOT_FOUND),
        ("GET dead-letters/1", StatusCode::NOT_FOUND),
        ("DELETE dead-letters/1", StatusCode::NOT_FOUND),
        ("POST pairs/orders/unknown/pause", StatusCode::NOT_FOUND),
        ("POST pairs/orders/unknown/retire", StatusCode::NOT_FOUND),
        ("GET unknown", StatusCode::NOT_FOUND),
        ("GET parked?unknown=1", StatusCode::BAD_REQUEST),
        (
            r#"POST pairs/orders/billing/rewind {"since":"2999-01-01T00:00:00Z"}"#,
            StatusCode::BAD_REQUEST,
        ),
        ("GET body?topic=orders&id=1", StatusCode::CONFLICT),
        ("GET audit?topic=payments", StatusCode::CONFLICT),
        ("POST pairs/accounts/billing/backfill", StatusCode::CONFLICT),
        ("POST pairs/orders/billing/retire", StatusCode::CONFLICT),
    ] {
        server.assert_api_error(OPERATOR_TOKEN, call, expected_status).await;
    }
}

#[tokio::test]
async fn every_operate_call_requires_the_operator_token() {
    let server = TestServer::start().await;
    let document = crate::http::build_openapi_document();
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = template
            .trim_start_matches("/api/")
            .replace("{topic}/{consumer}", "orders/billing")
            .replace("{number}", "1");
        for (method, operation) in operations.as_object().unwrap() {
            let call = format!("{} {path}", method.to_uppercase());
            server.assert_api_error("invalid-token", &call, StatusCode::UNAUTHORIZED).await;
            let is_forbidden =
                server.call_api(READ_TOKEN, &call).await.status == StatusCode::FORBIDDEN;
            assert_eq!(is_forbidden, operation["tags"][0] == "operate", "{call}");
        }
    }
}

#[tokio::test]
async fn unavailable_dependency_fails_only_the_calls_that_require_it() {
    let server = TestServer::start().await;
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;

    server.transport.set_available(false);
    let status: SystemStatus = server.fetch_json("GET status").await;
    assert!(status.pairs.iter().all(|pair| pair.depth.is_none()));
    server.assert_api_error(OPERATOR_TOKEN, "POST pairs/orders/billing/pause", unavailable).await;

    server.producer.set_available(false);
    let result: MessageSearchResult = server.fetch_json("GET message?topic=orders&id=1").await;
    assert!(result.source_error.is_some());
    server.assert_api_error(OPERATOR_TOKEN, "GET audit?topic=orders", unavailable).await;

    server.ledger.set_unavailable(true);
    server.assert_api_error(OPERATOR_TOKEN, "GET status", unavailable).await;
}

#[tokio::test]
async fn pause_updates_the_ledger_the_broker_flag_and_the_action_log() {
    let server = TestServer::start().await;
    let response: ChangeResponse = server.fetch_json("POST pairs/orders/billing/pause").await;
    assert_eq!(response.changed, 1);
    assert!(server.transport.is_paused(&server.pair).await.unwrap());

    let status: SystemStatus = server.fetch_json("GET status").await;
    let pair_status = status.pairs.iter().find(|status| status.pair == server.pair).unwrap();
    assert_eq!(pair_status.condition, PairCondition::Paused);

    let entries: Vec<ActionLogEntry> = server.fetch_json("GET actions").await;
    assert_eq!(entries.len(), 1);
    assert_eq!(entries[0].action, ActionKind::Pause);
    assert_eq!(entries[0].target, "orders/billing");
    assert_eq!(entries[0].by, "API");
}

#[tokio::test]
async fn replay_changes_at_most_limit_messages_per_call() {
    let server = TestServer::start().await;
    for id in ["1", "2", "3"] {
        server.park_message(id, "invalid order").await;
    }
    for expected_count in [2, 1, 0] {
        let response: ChangeResponse = server.fetch_json(r#"POST parked/replay {"limit":2}"#).await;
        assert_eq!(response.changed, expected_count);
    }
    assert_eq!(server.fetch_json::<ParkedListing>("GET parked").await.total, 0);
}

#[tokio::test]
async fn backfill_resumes_from_the_stored_cursor() {
    let server = TestServer::start().await;
    for id in ["1", "2", "3"] {
        server.producer.commit_message(id);
    }
    let call = r#"POST pairs/orders/billing/backfill {"limit":2}"#;
    let first_page: BackfillResponse = server.fetch_json(call).await;
    assert_eq!((first_page.listed, first_page.changed, first_page.more), (2, 2, true));
    let last_page: BackfillResponse = server.fetch_json(call).await;
    assert_eq!((last_page.listed, last_page.changed, last_page.more), (1, 1, false));
}
