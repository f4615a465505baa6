//! Short chaos runs, and sabotaged runs that verify that the checker reports failures.
//!
//! Each run has a dozen processes, which would starve the system tests of CPU time, so these tests
//! are a separate binary.

use recheck_tests::{Engine, chaos::ChaosOptions};

fn build_default_options() -> ChaosOptions {
    ChaosOptions {
        seed: 1,
        message_count: 20_000,
        min_fault_count: 20,
        engine: Engine::Postgres,
        is_ordered: false,
        sabotage: None,
        stall_timeout_seconds: 90,
        scripted_faults: Vec::new(),
    }
}

mod random_faults {
    use recheck_tests::chaos::{ChaosOptions, run_chaos_test};

    use super::build_default_options;

    #[tokio::test(flavor = "multi_thread")]
    async fn unordered_run_processes_every_message_exactly_once() {
        let report = run_chaos_test(build_default_options()).await;
        assert!(report.is_success() && report.committed_count >= 20_000, "{report:?}");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn ordered_run_keeps_every_key_in_order() {
        let options = ChaosOptions {
            seed: 2,
            message_count: 10_000,
            min_fault_count: 15,
            is_ordered: true,
            ..build_default_options()
        };
        let report = run_chaos_test(options).await;
        assert!(report.is_success() && report.committed_count >= 10_000, "{report:?}");
    }
}

mod sabotage {
    use std::time::Duration;

    use recheck_tests::chaos::{
        ChaosOptions, ChaosReport, Fault, Link, Queue, Sabotage, run_chaos_test,
    };
    use tokio::sync::Mutex;

    use super::build_default_options;

    /// Runs one sabotage test at a time. Beside four other runs on two cores, a restarted broker
    /// gets so little CPU time that it can exceed its start-up timeout.
    async fn run_sabotage_test(options: ChaosOptions) -> ChaosReport {
        static RUN_LOCK: Mutex<()> = Mutex::const_new(());
        let _guard = RUN_LOCK.lock().await;
        run_chaos_test(options).await
    }

    fn build_sabotage_options(sabotage: Sabotage, scripted_faults: Vec<Fault>) -> ChaosOptions {
        ChaosOptions {
            message_count: 4000,
            min_fault_count: scripted_faults.len(),
            sabotage: Some(sabotage),
            stall_timeout_seconds: 10,
            scripted_faults,
            ..build_default_options()
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn checker_detects_lost_messages_when_the_sweep_is_disabled() {
        let faults =
            vec![Fault::Cut(Link::ConsumerBroker, Duration::from_secs(6)), Fault::WipeBroker];
        let report = run_sabotage_test(build_sabotage_options(Sabotage::NoSweep, faults)).await;
        assert!(report.lost_count > 0 && report.duplicate_count == 0, "{report:?}");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn checker_detects_duplicate_effects_when_the_inbox_is_emptied() {
        let faults = vec![
            Fault::Cut(Link::CallbackBroker, Duration::from_secs(5)),
            Fault::Purge(Queue::Status),
        ];
        let report = run_sabotage_test(build_sabotage_options(Sabotage::EmptyInbox, faults)).await;
        assert!(report.duplicate_count > 0 && report.lost_count == 0, "{report:?}");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn checker_detects_reordering_when_the_topics_are_unordered() {
        let faults = vec![
            Fault::Cut(Link::ConsumerBroker, Duration::from_secs(3)),
            Fault::Purge(Queue::Due),
        ];
        let options = ChaosOptions {
            is_ordered: true,
            stall_timeout_seconds: 90,
            ..build_sabotage_options(Sabotage::NoOrder, faults)
        };
        let report = run_sabotage_test(options).await;
        assert!(report.out_of_order_count > 0 && report.lost_count == 0, "{report:?}");
    }
}
