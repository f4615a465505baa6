//! `recheck audit`.

use std::iter;

use anyhow::Result;
use chrono::{DateTime, Utc};
use recheck::standalone::model::{
    AuditException, AuditQuery, AuditReport, DeliveryState, Severity, parse_time,
};
use recheck_core::{ConfigError, ConsumerName, Topic, settings::Settings};

use super::{
    CommandOutcome, MAX_DETAIL_CHARS, MAX_NAME_CHARS,
    progress::{ProgressTracker, RateLimit},
};
use crate::{
    client::AdminClient,
    output::{
        OutputFormat, colorize_text, escape_for_terminal, format_timestamp, print_line,
        render_table,
    },
};

const MAX_TEXT_EXCEPTIONS: usize = 10;
const MAX_JSON_EXCEPTIONS: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct AuditArgs {
    /// The topic whose source is audited
    topic: Topic,
    /// Audit only this consumer of the topic
    #[arg(long, value_name = "NAME")]
    consumer: Option<ConsumerName>,
    /// Audit only messages written since this time: 24h, or 2030-01-31T09:00:00Z [default: all that the ledger still covers]
    #[arg(long, value_parser = parse_time)]
    since: Option<DateTime<Utc>>,
    /// Audit only messages written until this time
    #[arg(long, value_parser = parse_time)]
    until: Option<DateTime<Utc>>,
    /// Print every unprocessed message as it is found, instead of the most severe ones at the end
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    format: OutputFormat,
}

/// Returns [`CommandOutcome::Finding`] if a message is unaccounted for or the source has findings.
pub(super) async fn audit_topic(settings: &Settings, args: AuditArgs) -> Result<CommandOutcome> {
    if let (Some(since), Some(until)) = (args.since, args.until)
        && until < since
    {
        let problem = format!(
            "{} is earlier than --since, {}",
            format_timestamp(until),
            format_timestamp(since)
        );
        return Err(ConfigError::new("--until", problem).into());
    }
    let report = fetch_all_pages(&AdminClient::new(settings)?, &args).await?;
    if args.list && args.format.json {
        // The output is JSON Lines: one line for each exception, then one for the totals.
        print_line(&serde_json::to_string(&report)?)?;
    } else {
        args.format.print_report(&report, render_report)?;
    }
    Ok(CommandOutcome::from_success(report.is_clean()))
}

/// Merges every page of the audit. With `--list`, exceptions are printed instead of retained.
async fn fetch_all_pages(client: &AdminClient, args: &AuditArgs) -> Result<AuditReport> {
    let max_exceptions = if args.list {
        0
    } else if args.format.json {
        MAX_JSON_EXCEPTIONS
    } else {
        MAX_TEXT_EXCEPTIONS
    };
    let mut query = AuditQuery {
        topic: args.topic.clone(),
        consumer: args.consumer.clone(),
        since: args.since,
        until: args.until,
        cursor: None,
    };
    let mut report = AuditReport::default();
    let mut progress = ProgressTracker::new(RateLimit::default(), None);
    loop {
        let page: AuditReport = client.get_json("audit", &query).await?;
        if args.list {
            for exception in &page.exceptions {
                progress.run_with_bar_hidden(|| print_exception(exception, args.format))?;
            }
        }
        progress.record_page(page.messages).await;
        report.merge_page(page, max_exceptions);
        query.since = report.since;
        query.cursor = report.next.take();
        if query.cursor.is_none() {
            progress.finish_bar();
            return Ok(report);
        }
    }
}

fn print_exception(exception: &AuditException, format: OutputFormat) -> Result<()> {
    let line = if format.json {
        serde_json::to_string(exception)?
    } else {
        build_exception_row(exception).join("\t")
    };
    Ok(print_line(&line)?)
}

fn build_exception_row(exception: &AuditException) -> [String; 4] {
    [
        exception.consumer.to_string(),
        colorize_text(&exception.state.to_string(), exception.state.get_severity()),
        exception.committed_at.map(format_timestamp).unwrap_or_default(),
        escape_for_terminal(exception.id.as_str(), MAX_NAME_CHARS),
    ]
}

fn render_report(report: &AuditReport) -> String {
    let mut sections = vec![render_totals(report)];
    if !report.exceptions.is_empty() {
        sections.push(render_exceptions(report));
    }
    for finding in &report.findings {
        let finding = escape_for_terminal(finding, MAX_DETAIL_CHARS);
        sections.push(colorize_text(&finding, Severity::Error) + "\n");
    }
    let since = report.since.map_or("the beginning".to_owned(), format_timestamp);
    let summary = report.summarize_result();
    sections.push(format!("Since {since}: {}", colorize_text(&summary.text, summary.severity)));
    sections.join("\n")
}

fn render_totals(report: &AuditReport) -> String {
    let state_headings = AuditReport::STATES.map(|state| state.to_label().to_uppercase());
    let rows = report.consumers.iter().map(|(consumer, counts)| {
        let cells = AuditReport::STATES.map(|state| match counts.get(&state) {
            Some(count) => colorize_text(&count.to_string(), state.get_severity()),
            None => "0".to_owned(),
        });
        iter::once(consumer.to_string()).chain(cells)
    });
    render_table(iter::once("CONSUMER".to_owned()).chain(state_headings), rows)
}

fn render_exceptions(report: &AuditReport) -> String {
    let rows = report.exceptions.iter().map(build_exception_row);
    let mut text = render_table(["CONSUMER", "STATE", "COMMITTED", "ID"], rows);
    let exception_count: u64 = AuditReport::STATES
        .into_iter()
        .filter(|state| *state >= DeliveryState::OnItsWay)
        .map(|state| report.count_in_state(state))
        .sum();
    let omitted_count = exception_count - report.exceptions.len() as u64;
    if omitted_count > 0 {
        text += &format!("… and {omitted_count} more; --list prints them all.\n");
    }
    text
}
