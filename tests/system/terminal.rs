//! The CLI's interactive behaviour: confirmation prompts, colours, `--watch` and shell completion.

use std::process::Command;

use recheck_testkit::Process;
use recheck_tests::*;

use crate::BILLING;

#[tokio::test]
async fn bulk_changes_print_a_count_and_prompt_only_on_a_terminal() {
    let system = TestSystem::new().await;
    execute_sql(&system.billing_pool, "ALTER TABLE effects ADD CHECK (id::integer > 3)").await;
    let _services = system.start_all_services().await;
    system.insert_orders(10).await;
    system.wait_for_count(BILLING, Counter::Parked, 3).await;
    system.assert_processed_once(BILLING, 7).await;

    for (arguments, expected_prompt) in [
        ("parked discard --all", "This will discard 3 messages."),
        (
            "rewind orders --consumer billing --since 1h",
            "This will send orders/billing 7 messages again.",
        ),
        ("backfill orders --consumer billing", "This will send orders/billing up to 10 messages."),
    ] {
        let output = system.run_on_terminal(arguments, "n").await;
        assert_eq!(output.exit_code, Some(1), "{output:?}");
        assert!(
            output.has_confirmation_prompt() && output.stdout.contains(expected_prompt),
            "{output:?}"
        );
    }
    let text = system.run_successful_command("actions").await;
    assert_eq!(text, "No operator has done anything yet.\n");
    let output = system.run_on_terminal("parked discard --id 1", "y").await;
    assert!(output.stdout.contains("1 message discarded"), "{output:?}");
    let output = system.run_on_terminal("parked discard --id 2 --yes", "n").await;
    assert!(!output.has_confirmation_prompt(), "{output:?}");
    assert_eq!(system.get_counts(BILLING, [Counter::Parked, Counter::Closed]).await, [1, 2]);

    assert!(system.run_on_terminal("status", "").await.stdout.contains("\x1b[31m"));
    assert!(!system.run_successful_command("status").await.contains('\x1b'));
}

#[tokio::test]
async fn status_watch_continues_after_an_outage() {
    let system = TestSystem::new().await;
    let mut command = system.build_command(&["status", "--watch", "--json"]);
    let watch = Process::spawn(&mut command, &system.get_path("watch.log")).unwrap();
    wait_until("a connection error", async || watch.read_output().contains("cannot reach")).await;
    let _services = system.start_all_services().await;
    system.insert_orders(4).await;
    wait_until("an updated status", async || watch.read_output().contains(r#""confirmed":4,"#))
        .await;
}

#[tokio::test]
async fn help_has_examples_and_bash_completes_the_commands() {
    let system = TestSystem::new().await;
    let help_text = system.run_successful_command("parked replay --help").await;
    assert!(help_text.contains("Examples:\n  recheck parked replay"), "{help_text}");
    let completion_script = system.run_successful_command("completions bash").await;
    let test_script = format!(
        "{completion_script}
        COMP_WORDS=(recheck parked re) COMP_CWORD=2; _recheck recheck re parked; echo $COMPREPLY"
    );
    let output = Command::new("bash").args(["-c", &test_script]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "replay\n");
    assert_eq!(system.run_json_command::<SetupReport>("setup").await.ready.len(), 3);
}
