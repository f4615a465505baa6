//! `recheck audit`, which compares a source with the ledger.

use std::collections::BTreeMap;

use chrono::Utc;
use recheck_tests::{
    DeliveryState::{Confirmed, Earlier, Parked, Pending, Pruned},
    *,
};

use crate::BILLING;

/// Builds the expected `consumers` field from rows of consumer, state and message count.
fn build_state_counts(rows: &[(&str, DeliveryState, i64)]) -> StateCountsByConsumer {
    let mut counts: StateCountsByConsumer = BTreeMap::new();
    for &(consumer, state, message_count) in rows {
        counts.entry(consumer.to_owned()).or_default().insert(state, message_count);
    }
    counts
}

#[tokio::test]
async fn audit_accounts_for_every_row_and_finds_missing_ledger_entries() {
    let mut system = TestSystem::new().await;
    let ledger_pool = system.use_postgres_ledger(get_shared_servers().await.postgres).await;
    execute_sql(&system.billing_pool, "ALTER TABLE effects ADD CHECK (id <> '7')").await;
    let _services = system.start_all_services().await;
    system.insert_orders(10_500).await;
    execute_sql(&system.shop_pool, "DELETE FROM orders WHERE id % 100 = 0").await;
    let cutoff = Utc::now().to_rfc3339();
    sleep_seconds(0.01).await;
    system.insert_orders(30).await;
    system.assert_processed_once(BILLING, 10_529).await;

    let report = system.run_audit("orders").await;
    assert_eq!(report.messages, 10_530);
    let expected = build_state_counts(&[("billing", Confirmed, 10_529), ("billing", Parked, 1)]);
    assert_eq!(report.consumers, expected);
    assert_eq!(report.exceptions[0].id, "7");
    assert_eq!(system.run_audit(&format!("orders --since {cutoff}")).await.messages, 30);
    assert_eq!(system.run_audit(&format!("orders --until {cutoff}")).await.messages, 10_500);
    system.assert_command_fails("audit orders --consumer biling", 2, "there is no pair").await;

    // Once its ticket and the sweep have passed a message, only an audit can detect a lost entry.
    sleep_seconds(3.0).await;
    execute_sql(&ledger_pool, "DELETE FROM recheck_ledger WHERE id IN ('100', '10400')").await;
    let output = system.run_command("audit orders --list").await;
    let unaccounted_ids: Vec<_> = output
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("billing\tunaccounted\t")?.split('\t').nth(1))
        .collect();
    assert_eq!(output.exit_code, Some(1), "{output:?}");
    assert_eq!(unaccounted_ids, ["100", "10400"], "{output:?}");
    assert!(output.stdout.contains("Unaccounted for: 2 messages"), "{output:?}");
}

#[tokio::test]
async fn audit_does_not_report_pruned_messages_or_those_before_a_new_pair_as_lost() {
    let mut system = TestSystem::new().await;
    let services = system.start_all_services().await;
    system.insert_orders(20).await;
    system.assert_processed_once(BILLING, 20).await;
    drop(services);
    system.add_sql_sink("orders", "shipping");
    system.merge_config("topics.orders.history = '2s'");
    let _services = system.start_all_services().await;
    system.insert_orders(5).await;

    let expected = build_state_counts(&[
        ("billing", Pruned, 25),
        ("shipping", Earlier, 20),
        ("shipping", Pending, 5),
    ]);
    let is_expected =
        |output: &CommandOutput| output.parse_json::<AuditReport>().consumers == expected;
    system.wait_for_command("audit orders --since 1h --json", "pruned entries", is_expected).await;
    let report = system.run_audit("orders --consumer billing").await;
    assert_eq!(report.messages, 0, "the default range must exclude pruned messages");

    execute_sql(&system.billing_pool, "ALTER TABLE effects ADD CHECK (id <> '26')").await;
    for counter in [Counter::Parked, Counter::Confirmed] {
        let previous_count = system.get_count(BILLING, counter).await;
        system.insert_orders(1).await;
        system.wait_for_count(BILLING, counter, previous_count + 1).await;
    }
    // The parked message is older than the pruned range, and must still be reported.
    let expected = build_state_counts(&[("billing", Pruned, 26), ("billing", Parked, 1)]);
    system
        .wait_for_command("audit orders --consumer billing --json", "the parked entry", |output| {
            assert_eq!(output.exit_code, Some(0), "{output:?}");
            output.parse_json::<AuditReport>().consumers == expected
        })
        .await;

    execute_sql(&system.shop_pool, "ALTER TABLE orders DISABLE TRIGGER ALL").await;
    let output = system.run_command("audit orders").await;
    assert_eq!(output.exit_code, Some(1), "{output:?}");
    assert!(output.stdout.contains("triggers are missing, disabled"), "{output:?}");
}
