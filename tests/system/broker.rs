//! Malformed and dead-lettered deliveries from other RabbitMQ clients.

use futures_util::StreamExt;
use lapin::{
    BasicProperties,
    options::BasicRejectOptions,
    types::{AMQPValue, FieldTable},
};
use recheck_tests::*;
use serde_json::json;

use crate::{BILLING, WORK_QUEUE};

const MALFORMED_BODY: &[u8] = b"\xff\0malformed";

#[tokio::test]
async fn malformed_deliveries_are_stored_as_dead_letters_and_do_not_block_their_queue() {
    let system = TestSystem::new().await;
    let _services = system.start_all_services().await;
    let mut headers = FieldTable::default();
    headers.insert("recheck-attempt".into(), AMQPValue::Boolean(true));
    let invalid_properties =
        BasicProperties::default().with_message_id("7".into()).with_headers(headers);
    for queue in [WORK_QUEUE, "status", "delay.1000", "due", "dead"] {
        system.publish_raw(queue, BasicProperties::default(), MALFORMED_BODY).await;
        system.publish_raw(queue, invalid_properties.clone(), MALFORMED_BODY).await;
    }
    system.wait_for_dead_letters(10).await;

    let dead_letters = system.list_parked("").await.dead_letters;
    let header_error = "header recheck-attempt has the wrong type";
    assert!(
        dead_letters.iter().any(|letter| letter.error.contains(header_error)),
        "{dead_letters:?}"
    );
    for dead_letter in dead_letters {
        let url = format!("{}/api/dead-letters/{}", system.env["CALLBACK_URL"], dead_letter.number);
        let response =
            get_http_client().get(&url).bearer_auth(CALLBACK_TOKEN).send().await.unwrap();
        assert_eq!(response.bytes().await.unwrap(), MALFORMED_BODY);
        let response =
            get_http_client().delete(&url).bearer_auth(CALLBACK_TOKEN).send().await.unwrap();
        assert_eq!(response.status(), 200);
    }
    system.publish_json("due", json!({"topic": "orders", "ids": ["not a number"]})).await;
    system.insert_orders(1).await;
    system.assert_processed_once(BILLING, 1).await;
    assert_eq!(system.wait_for_parked_message(BILLING).await.id, "not a number");
}

#[tokio::test]
async fn message_rejected_by_a_third_party_consumer_is_parked_by_id() {
    let system = TestSystem::new().await;
    let _services = system.start_without_consumer().await;
    system.insert_orders(1).await;
    let channel = system.open_channel().await;
    let queue_name = system.get_queue_name(WORK_QUEUE).into();
    let mut consumer = channel
        .basic_consume(queue_name, "".into(), Default::default(), Default::default())
        .await
        .unwrap();
    let delivery = consumer.next().await.unwrap().unwrap();
    delivery.reject(BasicRejectOptions { requeue: false }).await.unwrap();

    let parked = system.wait_for_parked_message(BILLING).await;
    assert_eq!(parked.id, "1");
    assert_eq!(parked.reason, Reason::DeadLettered);
    assert_eq!(parked.error, "the broker dead-lettered it: rejected");
    assert_eq!(system.run_json_command::<SystemStatus>("status").await.dead_letters, 0);
}
