//! The CLI, with valid and invalid input.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use recheck_testkit::{Process, Signal, allocate_port, generate_unique_name};
use recheck_tests::*;

use crate::BILLING;

#[tokio::test]
async fn init_writes_a_configuration_that_setup_accepts() {
    let system = TestSystem::new().await;
    execute_sql(&system.shop_pool, "ALTER TABLE orders ADD amount integer").await;
    execute_sql(&system.billing_pool, "CREATE TABLE invoices (order_id text, body text)").await;
    system.run_successful_command("init --config new/recheck.toml").await;
    let shop_token_path = system.get_path("new/secrets/shop.token");
    let callback_token_path = system.get_path("new/secrets/callback.token");
    assert_ne!(fs::read(&shop_token_path).unwrap(), fs::read(callback_token_path).unwrap());
    assert_eq!(fs::metadata(shop_token_path).unwrap().permissions().mode() & 0o777, 0o600);

    let setup_text = system.run_successful_command("setup --config new/recheck.toml").await;
    assert!(setup_text.contains("queues are ready"), "{setup_text}");
    system.assert_command_fails("init --config new/recheck.toml", 2, "the file exists").await;
}

#[tokio::test]
async fn each_usage_error_prints_one_line_with_its_config_key_and_a_hint() {
    let mut system = TestSystem::new().await;
    for (arguments, exit_code, expected) in [
        (PRODUCER, 2, "topics.orders.table: on table \"orders\", Recheck's triggers are missing"),
        ("producer shpo", 2, "no such producer; the configuration has shop"),
        ("status --config absent.toml", 2, "write one with `recheck init`"),
        ("status", 1, "start `recheck callback`"),
    ] {
        system.assert_command_fails(arguments, exit_code, expected).await;
    }
    assert_setup_rejects_invalid_urls(&mut system).await;
    assert_setup_rejects_invalid_config_values(&system).await;
}

/// Also asserts that no error message reveals the URL's password.
async fn assert_setup_rejects_invalid_urls(system: &mut TestSystem) {
    let closed_port = allocate_port();
    let build_unreachable_url = |scheme| format!("{scheme}://user:hunter2@127.0.0.1:{closed_port}");
    let wrong_password_url = system.env["SHOP_DB"].replace("//postgres:", "//postgres:x");
    for (variable, invalid_url, exit_code, expected) in [
        ("AMQP_URL", build_unreachable_url("amqp"), 1, "broker.url: cannot connect to 127.0.0.1:"),
        ("SHOP_DB", build_unreachable_url("postgres"), 1, "check that the server runs"),
        ("SHOP_DB", wrong_password_url, 1, "correct the user and password"),
        (
            "SHOP_DB",
            build_unreachable_url("mongodb"),
            2,
            "producers.shop.database: not a database's URL",
        ),
    ] {
        let valid_url = system.env.insert(variable, invalid_url).unwrap();
        let output = system.run_command("setup").await;
        assert_eq!(output.exit_code, Some(exit_code), "{output:?}");
        assert!(output.stderr.contains(expected), "expected {expected:?}: {output:?}");
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        system.env.insert(variable, valid_url);
    }
}

async fn assert_setup_rejects_invalid_config_values(system: &TestSystem) {
    let config_path = system.get_path("recheck.toml");
    let valid_config = fs::read_to_string(&config_path).unwrap();
    for (valid_text, invalid_text, expected) in [
        ("sweep_every", "sweep_evry", "topics.orders.sweep_evry: unknown field"),
        ("500ms", "soon", r#"topics.orders.sweep_every: "soon" is not a duration"#),
        (
            "SHOP_DB",
            "UNSET_DB",
            "producers.shop.database: the environment variable UNSET_DB is not set",
        ),
        (r#"table = "orders""#, r#"table = "odrers""#, "the database has no table \"odrers\""),
        (r#""sku""#, r#""skew""#, "has no column \"skew\"; choose from id, sku, revision, note"),
        (r#"key = "id""#, r#"key = "sku""#, "topics.orders.key: no unique index"),
        ("INTO effects", "INTO affects", "topics.orders.to.billing.sql: "),
    ] {
        fs::write(&config_path, valid_config.replace(valid_text, invalid_text)).unwrap();
        system.assert_command_fails("setup", 2, expected).await;
    }
}

#[tokio::test]
async fn parked_messages_are_grouped_paged_replayed_and_discarded() {
    // The name puts a terminal escape sequence into the error text, which the CLI must escape.
    const CONSTRAINT: &str = "CONSTRAINT \"no\x1b[31m\"";
    let system = TestSystem::new().await;
    let add_constraint = format!("ALTER TABLE effects ADD {CONSTRAINT} CHECK (id::integer > 45)");
    execute_sql(&system.billing_pool, &add_constraint).await;
    let _services = system.start_all_services().await;
    system.insert_orders(50).await;
    system.wait_for_count(BILLING, Counter::Parked, 45).await;

    let last_page = system.list_parked("--page 3 --since 1h").await;
    assert_eq!(last_page.total, 45);
    assert_eq!(last_page.messages.len(), 5);
    let text = system.run_successful_command("parked list").await;
    assert!(text.contains("orders/billing  permanent  45") && !text.contains('\x1b'), "{text}");
    assert_eq!(system.list_parked("--reason exhausted").await.total, 0);
    system.assert_command_fails("parked list --topic order", 2, "no pair has topic order").await;
    let output = system.run_command("parked discard").await;
    assert_eq!(output.exit_code, Some(2), "discard must require a filter or --all");
    let text = system.run_successful_command("parked discard --all --dry-run").await;
    assert_eq!(text, "Would discard 45 messages.\n");
    assert_eq!(system.run_bulk_change("parked discard --id 7").await.changed, 1);

    let replay = system.run_bulk_change("parked replay --all --rate 100").await;
    assert_eq!(replay.changed, 44, "a message that is parked again must not be replayed twice");
    system.wait_for_count(BILLING, Counter::Redelivered, 44).await;
    system.wait_for_count(BILLING, Counter::Parked, 44).await;
    execute_sql(&system.billing_pool, &format!("ALTER TABLE effects DROP {CONSTRAINT}")).await;
    system.run_successful_command("parked replay --topic orders").await;
    system.assert_processed_once(BILLING, 49).await;
    assert_eq!(system.get_counts(BILLING, [Counter::Parked, Counter::Closed]).await, [0, 1]);
}

#[tokio::test]
async fn demo_runs_on_existing_servers_and_drops_its_schemas() {
    let system = TestSystem::new().await;
    let arguments = format!(
        "demo --amqp-url {} --database-url {}",
        system.env["AMQP_URL"], system.env["SHOP_DB"]
    );
    let text = system.run_successful_command(&arguments).await;
    assert!(text.contains("4000       1000") && text.contains("exactly once"), "{text}");
    let count_schemas = "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'recheck%'";
    assert_eq!(fetch_scalar(&system.shop_pool, count_schemas).await, 0);
}

/// Counts the processes whose working directory is inside `directory`.
fn count_processes_in(directory: &Path) -> usize {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path().join("cwd")).ok())
        .filter(|working_directory| working_directory.starts_with(directory))
        .count()
}

async fn assert_demo_cleans_up_after(signal: Signal) {
    let system = TestSystem::new().await;
    let temp_directory = std::env::temp_dir().join(generate_unique_name("demo"));
    fs::create_dir(&temp_directory).unwrap();
    let log_path = system.get_path("demo.log");
    let mut command = system.build_command(&["demo"]);
    let mut demo = Process::spawn(command.env("TMPDIR", &temp_directory), &log_path).unwrap();
    let has_reached_step_two = async || fs::read_to_string(&log_path).unwrap().contains("\n2. ");
    demo.wait_until_ready("step 2 of the demo", has_reached_step_two).await.unwrap();
    assert!(count_processes_in(&temp_directory) > 0);

    demo.send_signal(signal);
    assert!(!demo.wait_for_exit(Duration::from_secs(30)).await.unwrap().success());
    // `remove_dir` succeeds only on an empty directory.
    wait_until("the demo's processes and files to be removed", async || {
        count_processes_in(&temp_directory) == 0 && fs::remove_dir(&temp_directory).is_ok()
    })
    .await;
}

#[tokio::test]
async fn demo_leaves_no_process_or_file_after_sigint() {
    assert_demo_cleans_up_after(Signal::SIGINT).await;
}

#[tokio::test]
async fn demo_leaves_no_process_or_file_after_sigkill() {
    assert_demo_cleans_up_after(Signal::SIGKILL).await;
}

#[tokio::test]
async fn setup_skips_embedded_services_and_prints_their_migrations() {
    let mut system = TestSystem::new().await;
    for key in ["producers.shop.database", "consumers.billing", "topics.orders.to.billing.sql"] {
        system.remove_config_key(key);
    }
    let setup_text = system.run_successful_command("setup").await;
    assert!(setup_text.contains("Producer shop: skipped"), "{setup_text}");
    execute_sql(&system.shop_pool, &system.run_successful_command("setup --print").await).await;
    assert_eq!(fetch_scalar(&system.shop_pool, "SELECT count(*) FROM recheck_inbox").await, 0);

    system.merge_config("topics.orders.columns = ['id', 'note']");
    assert!(system.create_producer_builder().start().await.is_err());
    let trigger_sql = system.run_successful_command("setup --print --producer shop --topics").await;
    execute_sql(&system.shop_pool, &trigger_sql).await;
    system.create_producer_builder().start().await.unwrap();
}
