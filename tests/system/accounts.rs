//! The privileges in `deploy/accounts` are sufficient for tables created by `recheck setup --print`.

use recheck_tests::*;
use sqlx::PgPool;

use crate::{BILLING, WORK_QUEUE};

pub(crate) const ACCOUNTS_DIRECTORY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/accounts");

/// Replaces the credentials in `url` with `user` and the password `secret`.
pub(crate) fn replace_url_user(url: &str, user: &str) -> String {
    let (scheme, _) = url.split_once(':').unwrap();
    let (_, host_and_path) = url.rsplit_once('@').unwrap();
    format!("{scheme}://{user}:secret@{host_and_path}")
}

struct DatabaseAccount {
    /// Names the role `recheck_{service}` and the script `deploy/accounts/{service}.sql`.
    service: &'static str,
    setup_flags: &'static str,
    url_variable: &'static str,
    /// Privileges on the application's own objects, which the script does not grant.
    application_privileges: &'static [&'static str],
}

const PRODUCER_ACCOUNT: DatabaseAccount = DatabaseAccount {
    service: "producer",
    setup_flags: "--producer shop",
    url_variable: "SHOP_DB",
    application_privileges: &["SELECT ON orders"],
};
const CONSUMER_ACCOUNT: DatabaseAccount = DatabaseAccount {
    service: "consumer",
    setup_flags: "--consumer billing",
    url_variable: "BILLING_DB",
    application_privileges: &["INSERT ON effects", "USAGE ON effects_n_seq"],
};
const CALLBACK_ACCOUNT: DatabaseAccount = DatabaseAccount {
    service: "callback",
    setup_flags: "--callback",
    url_variable: "LEDGER_URL",
    application_privileges: &["USAGE ON SCHEMA public"],
};

/// Creates the service's tables and role through `admin_pool`, and makes the service use the role.
async fn create_database_account(
    system: &mut TestSystem,
    admin_pool: PgPool,
    account: DatabaseAccount,
) {
    let role = format!("recheck_{}", account.service);
    let schema_sql =
        system.run_successful_command(&format!("setup --print {}", account.setup_flags)).await;
    execute_sql(&admin_pool, &schema_sql).await;
    execute_sql(&admin_pool, &format!("CREATE ROLE {role} LOGIN PASSWORD 'secret'")).await;
    for privilege in account.application_privileges {
        execute_sql(&admin_pool, &format!("GRANT {privilege} TO {role}")).await;
    }
    let script_path = format!("{ACCOUNTS_DIRECTORY}/{}.sql", account.service);
    execute_sql(&admin_pool, &std::fs::read_to_string(script_path).unwrap()).await;
    let url = replace_url_user(&system.env[account.url_variable], &role);
    system.env.insert(account.url_variable, url);
}

async fn create_broker_accounts(namespace: &str) {
    let rabbitmq = get_shared_servers().await.rabbitmq;
    for user in ["shop", "billing", "callback"] {
        rabbitmq.run_command("rabbitmqctl", &["add_user", user, "secret"]).await.unwrap();
    }
    rabbitmq.run_command(&format!("{ACCOUNTS_DIRECTORY}/broker"), &[namespace]).await.unwrap();
}

async fn start_service_as(system: &TestSystem, arguments: &str, broker_user: &str) -> Service {
    let amqp_url = replace_url_user(&system.env["AMQP_URL"], broker_user);
    system.prepare_service(arguments).with_env("AMQP_URL", &amqp_url).start().await
}

async fn wait_for_empty_table(pool: &PgPool, table: &str) {
    let count_sql = format!("SELECT count(*) FROM {table}");
    wait_until(&format!("{table} to be pruned"), async || {
        fetch_scalar(pool, &count_sql).await == 0
    })
    .await;
}

#[tokio::test]
async fn least_privilege_accounts_deliver_repair_park_and_prune() {
    let mut system = TestSystem::new().await;
    let ledger_pool = system.use_postgres_ledger(get_shared_servers().await.postgres).await;
    system.merge_config("producers.shop.clock_margin = '100ms'");
    system.merge_config("topics.orders = { keep = '100ms', history = '2s' }");
    for (admin_pool, account) in [
        (system.shop_pool.clone(), PRODUCER_ACCOUNT),
        (system.billing_pool.clone(), CONSUMER_ACCOUNT),
        (ledger_pool.clone(), CALLBACK_ACCOUNT),
    ] {
        create_database_account(&mut system, admin_pool, account).await;
    }
    create_broker_accounts(&system.namespace).await;

    system.insert_orders(5).await;
    let producer = start_service_as(&system, PRODUCER, "shop").await;
    let callback = start_service_as(&system, CALLBACK, "callback").await;
    execute_sql(&system.shop_pool, "DELETE FROM orders").await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    system.wait_for_count(BILLING, Counter::Pending, 5).await;
    system.delete_queue(WORK_QUEUE).await;
    let consumer = start_service_as(&system, CONSUMER, "billing").await;
    system.publish_raw(WORK_QUEUE, Default::default(), b"malformed").await;

    system.assert_processed_once(BILLING, 5).await;
    system.wait_for_dead_letters(1).await;
    wait_for_empty_table(&system.shop_pool, "recheck_outbox").await;
    wait_for_empty_table(&ledger_pool, "recheck_ledger").await;
    for log in [producer, consumer, callback].map(|service| service.read_output()) {
        assert!(!log.contains("permission denied") && !log.contains("ACCESS"), "{log}");
    }
}
