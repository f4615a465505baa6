//! `recheck doctor`.

use recheck_tests::*;

use crate::WORK_QUEUE;

/// Runs `recheck doctor`, and asserts that it exits with code 1.
async fn run_failing_doctor(system: &TestSystem) -> DoctorReport {
    let output = system.run_json_check::<DoctorReport>("doctor").await;
    assert_eq!(output.exit_code, 1, "{output:#?}");
    output.body
}

#[track_caller]
fn assert_has_finding(report: &DoctorReport, subject: &str, expected_fragment: &str) {
    let has_finding = report.checks.iter().any(|check| {
        check.outcome == CheckOutcome::Finding
            && check.subject == subject
            && check.detail.contains(expected_fragment)
    });
    assert!(has_finding, "no finding for {subject} contains {expected_fragment:?}: {report:#?}");
}

async fn assert_doctor_reports(system: &TestSystem, subject: &str, expected_fragment: &str) {
    assert_has_finding(&run_failing_doctor(system).await, subject, expected_fragment);
}

#[tokio::test]
async fn doctor_reports_each_fault_with_a_hint_and_changes_nothing() {
    let mut system = TestSystem::new().await;
    system.use_postgres_ledger(get_shared_servers().await.postgres).await;
    // The second run would find fewer faults if the first had set anything up.
    for _ in 0..2 {
        let report = run_failing_doctor(&system).await;
        assert_has_finding(&report, "broker", "run `recheck setup --broker`");
        for subject in ["database of shop", "database of billing", "ledger"] {
            assert_has_finding(&report, subject, "run `recheck setup`");
        }
        assert_has_finding(&report, "callback service", "start `recheck callback`");
    }
    assert_eq!(system.get_queue_stats(WORK_QUEUE).await, None);

    let [_producer, consumer, _callback] = system.start_all_services().await;
    let text = system.run_successful_command("doctor").await;
    assert!(text.contains("Findings: 0. Skipped: 0."), "{text}");
    assert!(text.contains("callback.token is short"), "{text}");
    assert!(!text.contains(CALLBACK_TOKEN), "{text}");

    consumer.stop().await;
    assert_doctor_reports(&system, "consumers", "orders/billing has no consumer").await;
    assert_doctor_reports_database_faults(&system).await;
    assert_doctor_reports_config_faults(&mut system).await;
}

async fn assert_doctor_reports_database_faults(system: &TestSystem) {
    execute_sql(&system.shop_pool, "ALTER TABLE orders DISABLE TRIGGER ALL").await;
    assert_doctor_reports(system, "database of shop", "triggers are missing, disabled").await;
    execute_sql(&system.billing_pool, "ALTER TABLE effects RENAME TO affects").await;
    assert_doctor_reports(system, "database of billing", "topics.orders.to.billing.sql").await;
    let disable_durability = "DO $$ BEGIN \
        EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); \
        END $$";
    execute_sql(&system.billing_pool, disable_durability).await;
    assert_doctor_reports(system, "database of billing", "a crash can undo its commits").await;
}

async fn assert_doctor_reports_config_faults(system: &mut TestSystem) {
    system.merge_config("topics.orders.to.billing.max_queue_size = '1 MiB'");
    assert_doctor_reports(system, "broker", "x-max-length-bytes").await;
    system.add_sql_sink("orders", "shipping");
    assert_doctor_reports(
        system,
        "callback service",
        "it does not know orders/shipping; restart it",
    )
    .await;
    system.merge_config("producers.shop.url = '127.0.0.1:7401'");
    assert_doctor_reports(system, "addresses", "producers.shop.url: not an HTTP URL").await;
    system.merge_config("callback.token = 'invalid-token'");
    assert_doctor_reports(system, "callback service", "the token is missing or wrong").await;
}

#[tokio::test]
async fn doctor_reports_an_invalid_producer_token_and_clock_skew_and_skips_unset_variables() {
    let mut system = TestSystem::new().await;
    system.run_setup().await;
    let _services = tokio::join!(system.start_service(PRODUCER), system.start_service(CONSUMER));
    system.merge_config("producers.shop.token = 'stale'");
    let _callback = system.start_service(CALLBACK).await;
    assert_doctor_reports(&system, "producer shop", "token is missing or wrong").await;

    // With `public` first in the search path, this function shadows the built-in one.
    let create_skewed_clock =
        "CREATE FUNCTION clock_timestamp() RETURNS timestamptz RETURN now() - interval '90.5 s'";
    execute_sql(&system.billing_pool, create_skewed_clock).await;
    *system.env.get_mut("BILLING_DB").unwrap() += "?options[search_path]=public,pg_catalog";
    assert_doctor_reports(
        &system,
        "database of billing",
        "its clock is 1m 30s behind this host's; run NTP",
    )
    .await;

    system.env.remove("SHOP_DB");
    let output = system.run_command("doctor").await;
    assert!(output.stdout.contains("Skipped: 1."), "{output:?}");
}
