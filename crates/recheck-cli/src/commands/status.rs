//! `recheck status`.

use std::time::Duration;

use anyhow::Result;
use console::Term;
use recheck::standalone::model::{PairStatus, Severity, SystemStatus, format_duration};
use recheck_core::{format_error_chain, settings::Settings};

use super::MAX_DETAIL_CHARS;
use crate::{
    client::AdminClient,
    output::{
        OutputFormat, colorize_text, escape_for_terminal, format_timestamp, print_line,
        render_table,
    },
};

const COLUMN_HEADINGS: [&str; 10] = [
    "TOPIC",
    "CONSUMER",
    "HEALTH",
    "CONFIRMED",
    "PENDING",
    "PARKED",
    "CLOSED",
    "REDELIVERED",
    "DEPTH",
    "OLDEST",
];
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// Refresh every two seconds; with --json, print one line per refresh
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) async fn show_status(settings: &Settings, args: StatusArgs) -> Result<()> {
    let client = AdminClient::new(settings)?;
    if args.watch {
        return watch_status(&client, args.format).await;
    }
    Ok(args.format.print_report(&client.get_status().await?, render_status)?)
}

/// Prints the status periodically. A failed request is printed and retried, so that the command
/// continues across a restart of the callback service.
async fn watch_status(client: &AdminClient, format: OutputFormat) -> Result<()> {
    let terminal = Term::stdout();
    loop {
        let result = client.get_status().await;
        if terminal.is_term() && !format.json {
            terminal.clear_screen()?;
        }
        match result {
            Ok(status) if format.json => print_line(&serde_json::to_string(&status)?)?,
            Ok(status) => {
                let timestamp = format_timestamp(status.as_of);
                print_line(&format!("{timestamp}\n{}", render_status(&status)))?;
            }
            Err(error) => eprintln!("error: {}", format_error_chain(&*error)),
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn render_status(status: &SystemStatus) -> String {
    let mut text = render_table(COLUMN_HEADINGS, status.pairs.iter().map(build_pair_row));
    for pair_status in &status.pairs {
        for note in list_pair_notes(pair_status) {
            text += &format!("\n{}: {note}", pair_status.pair);
        }
    }
    if let Some(error) = &status.webhook_error {
        let error = escape_for_terminal(error, MAX_DETAIL_CHARS);
        text += &format!("\nFailed to deliver alerts to alerts.url: {error}");
    }
    for alert in &status.alerts {
        let label = format!("ALERT since {}:", format_timestamp(alert.since));
        let summary = escape_for_terminal(&alert.summary, MAX_DETAIL_CHARS);
        text += &format!("\n{} {summary} {}", colorize_text(&label, Severity::Error), alert.remedy);
    }
    text
}

fn build_pair_row(status: &PairStatus) -> [String; 10] {
    let health = status.get_health();
    [
        status.pair.topic.to_string(),
        status.pair.consumer.to_string(),
        colorize_text(&health.text, health.severity),
        status.counts.confirmed.to_string(),
        status.counts.pending.to_string(),
        status.counts.parked.to_string(),
        status.counts.closed.to_string(),
        status.counts.redelivered.to_string(),
        status.depth.map_or("-".to_owned(), |depth| depth.to_string()),
        status.oldest_pending_seconds.map_or("-".to_owned(), format_duration),
    ]
}

/// Returns the pair's non-zero counts that have no column, followed by its findings.
fn list_pair_notes(status: &PairStatus) -> impl Iterator<Item = String> {
    let counts = [
        (status.counts.held, "held for a predecessor"),
        (status.counts.expired, "expired"),
        (status.counts.shed, "shed"),
        (status.counts.would_redeliver, "would have been redelivered"),
    ];
    let count_notes = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!("{count} {label}"));
    let findings =
        status.findings.iter().map(|finding| escape_for_terminal(finding, MAX_DETAIL_CHARS));
    count_notes.chain(findings)
}
