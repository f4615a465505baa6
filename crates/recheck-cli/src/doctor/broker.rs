//! Checks the broker's topology.

use recheck::standalone::create_transport;
use recheck_core::Settings;

use super::checks::{Check, collect_checks};

pub(super) async fn check_broker(settings: &Settings) -> Vec<Check> {
    collect_checks("broker", async |checks| {
        let report = create_transport(settings, "doctor")?.check_topology().await?;
        for finding in report.findings {
            checks.add_finding(finding);
        }
        if !report.missing_queues.is_empty() {
            let names = report.missing_queues.join(", ");
            checks
                .add_finding(format!("queues are missing: {names}; run `recheck setup --broker`"));
        }
        checks.add_success(format!("its {} queues are as configured", report.queue_count));
        Ok(())
    })
    .await
}
