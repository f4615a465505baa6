//! The recorded scenario. It leaves a message in every state that is stored.
//!
//! | Message | Final state |
//! |---|---|
//! | orders 1 to 3 | confirmed |
//! | order 4, payment `a` | parked |
//! | payment `b` | held until `a` is processed |
//! | order 5 | lost by the broker and pending, with its row deleted |
//! | order 6 | processed, with its confirmation and its ticket still queued |
//! | order 7 | in its work queue |
//! | order 8 | after the relay's cursor |
//! | reminders `soon` and `late` | delayed |
//! | a malformed report | a dead letter |

use lapin::BasicProperties;

use crate::{CONSUMER, Counter, QueueStats, TestSystem, wait_until};

const ORDERS: &str = "orders/billing";
const PAYMENTS: &str = "payments/billing";
const WORK_QUEUE: &str = "work.orders.billing";

// Existing recordings contain this constraint's name in their error texts.
const ADD_CONSTRAINT_SQL: &str =
    "ALTER TABLE effects ADD CONSTRAINT fussy CHECK (id NOT IN ('4', 'a'))";
const DROP_CONSTRAINT_SQL: &str = "ALTER TABLE effects DROP CONSTRAINT fussy";
const INSERT_REMINDERS_SQL: &str = "
    INSERT INTO recheck_outbox (topic, id, payload, deliver_at)
    VALUES ('reminders', 'soon', '{}', '2020-01-01'), ('reminders', 'late', '{}', '2999-01-01')";

pub(super) async fn run_scenario(system: &TestSystem) {
    system.billing_db.execute(ADD_CONSTRAINT_SQL).await;
    let [producer, consumer, callback] = system.start_all_services().await;
    create_confirmed_parked_and_held_messages(system).await;
    system.run_successful_command("resume orders --consumer billing").await;

    consumer.stop().await;
    insert_order(system, 5).await;
    system.wait_and_purge_queue(WORK_QUEUE, 1).await;
    system.wait_for_count(ORDERS, Counter::Pending, 1).await;
    system.shop_db.execute("DELETE FROM orders WHERE id = 5").await;
    callback.stop().await;

    let consumer = system.start_service(CONSUMER).await;
    insert_order(system, 6).await;
    wait_until("the effect of order 6", async || system.count_effects(ORDERS).await.total == 4)
        .await;
    consumer.stop().await;

    insert_order(system, 7).await;
    let expected_stats = Some(QueueStats { message_count: 1, consumer_count: 0 });
    wait_until("order 7 to be queued", async || {
        system.get_queue_stats(WORK_QUEUE).await == expected_stats
    })
    .await;
    producer.stop().await;
    wait_until("a ticket in the due queue", async || {
        system.get_queue_stats("due").await.is_some_and(|stats| stats.message_count > 0)
    })
    .await;

    insert_order(system, 8).await;
    system.shop_db.execute(INSERT_REMINDERS_SQL).await;
    system.billing_db.execute(DROP_CONSTRAINT_SQL).await;
}

async fn create_confirmed_parked_and_held_messages(system: &TestSystem) {
    system.insert_orders(4).await;
    let key_column = system.shop_db.select_dialect_sql("key", "`key`");
    for id in ["a", "b"] {
        let sql = format!(
            "INSERT INTO recheck_outbox (topic, id, payload, {key_column})
             VALUES ('payments', '{id}', '{{}}', 'k')"
        );
        system.shop_db.execute(&sql).await;
    }
    system.publish_raw("status", BasicProperties::default(), b"junk").await;
    system.assert_processed_once(ORDERS, 3).await;
    system.wait_for_count(ORDERS, Counter::Parked, 1).await;
    system.wait_for_count(PAYMENTS, Counter::Parked, 1).await;
    system.wait_for_count(PAYMENTS, Counter::Held, 1).await;
}

async fn insert_order(system: &TestSystem, id: u32) {
    system.shop_db.execute(&format!("INSERT INTO orders (id, sku) VALUES ({id}, 'é{id}')")).await;
}
