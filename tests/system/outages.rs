//! Recovery from database and broker outages.

use std::time::Duration;

use recheck_testkit::{
    PostgresServer, Proxy, RabbitMqServer, get_shared_postgres, get_shared_rabbitmq,
};
use recheck_tests::*;
use tokio::time::timeout;

use crate::{BILLING, WORK_QUEUE, fixtures::*};

/// A retry budget that a one-second outage would exhaust, if outages consumed attempts.
const MINIMAL_RETRY_BUDGET: &str =
    r#"topics.orders.to.billing = { max_attempts = 1, unanswered_after = "1s" }"#;
/// Twice the `shutdown_timeout` of the base configuration.
const MAX_SHUTDOWN_DURATION: Duration = Duration::from_secs(8);

async fn create_system_on_broker(broker: &RabbitMqServer) -> TestSystem {
    let postgres = get_shared_postgres().await;
    let mut system = TestSystem::with_servers(&broker.get_url(), postgres, postgres).await;
    system.merge_config(MINIMAL_RETRY_BUDGET);
    system
}

#[tokio::test]
async fn outage_of_each_database_longer_than_the_retry_budget_parks_nothing() {
    let (mut shop_server, mut billing_server, mut ledger_server) =
        tokio::try_join!(PostgresServer::start(), PostgresServer::start(), PostgresServer::start())
            .unwrap();
    let broker_url = get_shared_rabbitmq().await.get_url();
    let mut system = TestSystem::with_servers(&broker_url, &shop_server, &billing_server).await;
    system.merge_config(MINIMAL_RETRY_BUDGET);
    system.use_postgres_ledger(&ledger_server).await;
    let mut services = system.start_all_services().await;

    let servers = [&mut billing_server, &mut ledger_server, &mut shop_server];
    for (outage_count, server) in (1..).zip(servers) {
        system.insert_orders(3000).await;
        server.crash();
        sleep_seconds(4.0).await;
        server.restart().await.unwrap();
        system.assert_processed_once(BILLING, outage_count * 3000).await;
    }
    assert_eq!(system.get_counts(BILLING, [Counter::Parked, Counter::Pending]).await, [0, 0]);
    assert!(services.iter_mut().all(|service| service.get_exit_status().is_none()));
}

#[tokio::test]
async fn every_task_resumes_after_its_database_session_is_terminated() {
    let mut system = TestSystem::new().await;
    system.merge_config(MINIMAL_RETRY_BUDGET);
    let ledger_pool = system.use_postgres_ledger(get_shared_postgres().await).await;
    let [_producer, consumer, _callback] = system.start_all_services().await;
    let terminate_sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()";
    for _ in 0..10 {
        system.insert_orders(200).await;
        for pool in [&system.shop_pool, &system.billing_pool, &ledger_pool] {
            execute_sql(pool, terminate_sql).await;
        }
        sleep_seconds(0.1).await;
    }
    system.assert_processed_once(BILLING, 2000).await;

    consumer.stop().await;
    system.insert_orders(5).await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    let _consumer = system.start_service(CONSUMER).await;
    system.assert_processed_once(BILLING, 2005).await;
}

#[tokio::test]
async fn services_start_before_their_servers_and_wait_for_them() {
    let mut system = TestSystem::new().await;
    system.use_postgres_ledger(get_shared_postgres().await).await;
    system.run_setup().await;
    let mut proxies = Vec::new();
    for url_variable in ["AMQP_URL", "SHOP_DB", "BILLING_DB", "LEDGER_URL"] {
        let proxy = Proxy::start(&system.env[url_variable]).await.unwrap();
        proxy.drop_connections();
        system.env.insert(url_variable, proxy.get_url().to_owned());
        proxies.push(proxy);
    }
    let mut services =
        [PRODUCER, CONSUMER, CALLBACK].map(|arguments| system.prepare_service(arguments).spawn());
    for service in &services {
        wait_until("a connection error in the log", async || {
            service.read_output().contains("check that the server runs")
        })
        .await;
        assert_eq!(service.get_http_status("/healthz").await, Some(200));
        assert_eq!(service.get_http_status("/readyz").await, Some(503));
    }

    proxies.iter().for_each(Proxy::restore_connections);
    let password = system.env["SHOP_DB"].split([':', '@']).nth(2).unwrap();
    for service in &mut services {
        service.wait_until_ready().await;
        assert!(!service.read_output().contains(password), "the log contains the password");
    }
    system.insert_orders(5).await;
    system.assert_processed_once(BILLING, 5).await;
}

#[tokio::test]
async fn broker_data_loss_loses_no_message_and_restarts_no_service() {
    let mut broker = RabbitMqServer::start().await.unwrap();
    let system = create_system_on_broker(&broker).await;
    let _services = system.start_without_consumer().await;
    system.insert_orders(1000).await;
    wait_for_backlog(&system, 1000).await;
    broker.crash();
    system.insert_orders(500).await;
    let _consumer = system.prepare_service(CONSUMER).spawn();
    broker.wipe_data().await.unwrap();

    system.assert_processed_once(BILLING, 1500).await;
    assert_eq!(system.get_count(BILLING, Counter::Parked).await, 0);
}

#[tokio::test]
async fn memory_alarm_does_not_block_commits_shutdown_or_consumption() {
    let broker = RabbitMqServer::start().await.unwrap();
    let system = create_system_on_broker(&broker).await;
    let [producer, callback] = system.start_without_consumer().await;
    system.insert_orders(2000).await;
    wait_for_backlog(&system, 2000).await;
    let raise_alarm_arguments = ["set_vm_memory_high_watermark", "absolute", "1MB"];
    broker.run_command("rabbitmqctl", &raise_alarm_arguments).await.unwrap();
    system.insert_orders(100).await;
    let consumer = system.start_service(CONSUMER).await;
    wait_until("the backlog to drain", async || system.count_effects(BILLING).await.total >= 2000)
        .await;

    let durations: [Duration; 3] =
        tokio::join!(producer.stop(), consumer.stop(), callback.stop()).into();
    assert!(durations.iter().all(|&duration| duration < MAX_SHUTDOWN_DURATION), "{durations:?}");
    let embedded_producer = system.create_producer_builder().start().await.unwrap();
    let mut tx = embedded_producer.begin().await.unwrap();
    execute_sql(&mut *tx, "INSERT INTO orders (id) VALUES (5000)").await;
    tx.send_row("orders", 5000).unwrap();
    let commit_and_shut_down = async {
        tx.commit().await.unwrap();
        embedded_producer.shutdown().await.unwrap();
    };
    timeout(MAX_SHUTDOWN_DURATION, commit_and_shut_down).await.unwrap();

    broker.run_command("rabbitmqctl", &["set_vm_memory_high_watermark", "0.6"]).await.unwrap();
    let _services = system.start_all_services().await;
    system.assert_processed_once(BILLING, 2101).await;
    assert_eq!(system.get_count(BILLING, Counter::Parked).await, 0);
}

#[tokio::test]
async fn each_queue_deleted_under_load_is_redeclared_with_its_binding() {
    let mut system = TestSystem::new().await;
    system.add_sql_sink("orders", "shipping");
    let [_producer, _consumer, callback] = system.start_all_services().await;
    let _shipping = system.start_service("consumer shipping").await;
    let mut order_count = 0;
    for queue in [WORK_QUEUE, "status", "delay.1000", "due", "dead"] {
        system.insert_orders(200).await;
        order_count += 200;
        system.delete_queue(queue).await;
        wait_until(&format!("queue {queue} to be redeclared"), async || {
            system.insert_orders(1).await;
            order_count += 1;
            system.get_queue_stats(queue).await.is_some()
        })
        .await;
    }
    system.delete_exchange().await;
    system.insert_orders(1).await;
    order_count += 1;
    system.assert_processed_once(BILLING, order_count).await;
    system.assert_processed_once("orders/shipping", order_count).await;

    // Without the callback service there are no redeliveries, so these orders need the binding.
    callback.stop().await;
    system.insert_orders(10).await;
    wait_until("the effects of the last 10 orders", async || {
        system.count_effects(BILLING).await.total == order_count + 10
    })
    .await;
}

#[tokio::test]
async fn services_fail_over_to_the_next_broker_url() {
    let mut system = TestSystem::new().await;
    let first_node = Proxy::start(&system.env["AMQP_URL"]).await.unwrap();
    system.merge_config(&format!(r#"broker.url = ["{}", "${{AMQP_URL}}"]"#, first_node.get_url()));
    let _services = system.start_all_services().await;
    first_node.drop_connections();
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 10).await;
}
