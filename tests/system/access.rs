//! The admin API's OpenAPI document, its read-write and read-only tokens, and the action log.

use std::collections::BTreeMap;

use recheck_tests::*;
use reqwest::{Method, Response, StatusCode};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::BILLING;

const READ_TOKEN: &str = "read-token";

#[derive(Deserialize)]
struct OpenApiDocument {
    /// The operations by path and then by lowercase HTTP method.
    paths: BTreeMap<String, BTreeMap<String, Operation>>,
    components: Components,
}

#[derive(Deserialize)]
struct Operation {
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, IgnoredAny>,
}

async fn send_request(system: &TestSystem, token: &str, method: &str, path: &str) -> Response {
    let method: Method = method.to_uppercase().parse().unwrap();
    let url = format!("{}{path}", system.env["CALLBACK_URL"]);
    let request = get_http_client().request(method, url).bearer_auth(token);
    request.json(&json!({"action": "retire"})).send().await.unwrap()
}

/// Fetches the OpenAPI document, and asserts that it equals the output of `recheck openapi` and
/// that every schema reference in it resolves.
async fn fetch_openapi_document(system: &TestSystem) -> OpenApiDocument {
    let response = send_request(system, READ_TOKEN, "get", "/api/openapi.json").await;
    let served_json: Value = response.json().await.unwrap();
    let printed_text = system.run_successful_command("openapi").await;
    assert_eq!(served_json, serde_json::from_str::<Value>(&printed_text).unwrap());

    let document = OpenApiDocument::deserialize(&served_json).unwrap();
    for reference in served_json.to_string().split("#/components/schemas/").skip(1) {
        let (schema_name, _) = reference.split_once('"').unwrap();
        assert!(document.components.schemas.contains_key(schema_name), "no schema {schema_name}");
    }
    document
}

async fn assert_token_permissions(
    system: &TestSystem,
    method: &str,
    path: &str,
    operation: &Operation,
) {
    let response = send_request(system, "invalid-token", method, path).await;
    assert_eq!(response.status(), StatusCode::UNAUTHORIZED, "{method} {path}");
    response.json::<ErrorResponse>().await.unwrap();

    let response = send_request(system, READ_TOKEN, method, path).await;
    let status = response.status();
    let is_write_operation = operation.tags[0] == "operate";
    assert_eq!(status == StatusCode::FORBIDDEN, is_write_operation, "{method} {path}: {status}");
    assert_ne!(status, StatusCode::NOT_FOUND, "{method} {path}");
    if status == StatusCode::OK {
        response.json::<IgnoredAny>().await.unwrap();
    } else {
        response.json::<ErrorResponse>().await.unwrap();
    }
}

#[tokio::test]
async fn every_operation_requires_a_token_and_the_read_token_cannot_write() {
    let mut system = TestSystem::new().await;
    system.merge_config(&format!("callback.read_token = '{READ_TOKEN}'"));
    let _services = system.start_all_services().await;

    let mut operation_count = 0;
    for (path_template, operations) in fetch_openapi_document(&system).await.paths {
        let path = path_template.replace("{topic}/{consumer}", BILLING).replace("{number}", "1");
        for (method, operation) in &operations {
            assert_token_permissions(&system, method, &path, operation).await;
            operation_count += 1;
        }
    }
    assert_eq!(operation_count, 18);
    let response = send_request(&system, READ_TOKEN, "get", "/api/actions").await;
    assert_eq!(response.json::<Vec<Action>>().await.unwrap(), []);

    system.merge_config("callback.token = '${UNSET_VARIABLE}'");
    system.run_successful_command("status").await;
    system
        .assert_command_fails("pause orders --consumer billing", 1, "this token is read-only")
        .await;
    system.merge_config(&format!("callback.token = '{READ_TOKEN}'"));
    let expected_error = "callback.read_token: must differ from callback.token";
    system.assert_command_fails(CALLBACK, 2, expected_error).await;
}

#[tokio::test]
async fn parked_messages_are_grouped_by_cause_and_each_action_is_logged_once() {
    let mut system = TestSystem::new().await;
    system.env.insert("USER", "åsa".to_owned());
    execute_sql(
        &system.billing_pool,
        "ALTER TABLE effects ADD CONSTRAINT min_id CHECK (id::integer > 1200)",
    )
    .await;
    system.merge_config(r#"topics.orders.to.billing.sql = "INSERT INTO effects SELECT 'orders', 'billing', $1, substr($2::json->>'sku', 5)::integer""#);
    let services = system.start_all_services().await;
    system.insert_orders(1200).await;
    execute_sql(&system.shop_pool, "INSERT INTO orders (sku) VALUES ('sku-one'), ('sku-two')")
        .await;
    system.wait_for_count(BILLING, Counter::Parked, 1202).await;
    let [constraint_cause, cast_cause] = system.list_parked("").await.causes.try_into().unwrap();
    assert_eq!(constraint_cause.count, 1200);
    assert_eq!(cast_cause.count, 2);

    execute_sql(&system.billing_pool, "ALTER TABLE effects DROP CONSTRAINT min_id").await;
    for arguments in [
        "pause orders --consumer billing",
        &format!("parked replay --cause {}", constraint_cause.id),
        "parked discard --all --dry-run",
        &format!("parked discard --cause {}", cast_cause.id),
        "resume orders --consumer billing",
    ] {
        system.run_successful_command(arguments).await;
    }
    system.assert_processed_once(BILLING, 1200).await;
    system.run_successful_command("rewind orders --consumer billing --since 1h").await;
    system.run_successful_command("backfill orders --consumer billing").await;
    drop(services);

    let _callback = system.start_service(CALLBACK).await;
    let mut actions = system.list_actions().await;
    actions.reverse();
    let changes: Vec<_> = actions.iter().map(|action| (action.kind, action.changed)).collect();
    let expected_changes = [
        (ActionKind::Pause, 1),
        (ActionKind::Replay, 1200),
        (ActionKind::Discard, 2),
        (ActionKind::Resume, 1),
        (ActionKind::Rewind, 1200),
        (ActionKind::Backfill, 0),
    ];
    assert_eq!(changes, expected_changes);
    let replay = &actions[1];
    assert_eq!(replay.by, "åsa (command)");
    assert_eq!(replay.target, format!("cause {}", constraint_cause.id));
}
