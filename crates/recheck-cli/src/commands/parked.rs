//! `recheck parked list`, `recheck parked replay` and `recheck parked discard`.

use std::num::NonZeroU32;

use anyhow::Result;
use chrono::{DateTime, Utc};
use recheck::standalone::model::{
    ActionKind, CauseGroup, CauseId, ChangeResponse, DeadLetter, MessageFilter, ParkedListing,
    ParkedMessage, Reason, format_message_count, parse_time,
};
use recheck_core::{ConsumerName, MessageId, Topic, settings::Settings};
use serde_json::json;

use super::{
    MAX_NAME_CHARS,
    confirmation::ConfirmationOptions,
    progress::{ProgressTracker, RateLimit},
};
use crate::{
    client::AdminClient,
    output::{OutputFormat, escape_for_terminal, format_timestamp, render_table},
};

const MAX_EXAMPLE_CHARS: usize = 300;
const MAX_ERROR_CHARS: usize = 100;

#[derive(clap::Subcommand)]
pub(crate) enum ParkedCommand {
    /// Show the causes of parked messages, and one page of the messages
    #[command(after_help = "Examples:\n  recheck parked list\n  \
        recheck parked list --consumer billing --since 2h --page 2")]
    List(ListArgs),
    /// Redeliver parked messages to their own consumer only, with their attempts reset
    #[command(after_help = "Examples:\n  recheck parked replay --cause 5d41402a --dry-run\n  \
        recheck parked replay --consumer billing --rate 500")]
    Replay(BulkChangeArgs),
    /// Close parked messages without processing them
    #[command(after_help = "Example:\n  recheck parked discard --topic orders --id 4711")]
    Discard(BulkChangeArgs),
}

#[derive(clap::Args)]
struct FilterArgs {
    /// Only messages of this topic
    #[arg(long)]
    topic: Option<Topic>,
    /// Only messages of this consumer
    #[arg(long)]
    consumer: Option<ConsumerName>,
    /// Only the message with this id
    #[arg(long)]
    id: Option<MessageId>,
    /// Only messages parked for this reason, such as exhausted or permanent
    #[arg(long)]
    reason: Option<Reason>,
    /// Only messages with this cause id, as shown by `parked list`
    #[arg(long)]
    cause: Option<CauseId>,
    /// Only messages parked since this time: 2h, or 2030-01-31T09:00:00Z
    #[arg(long, value_parser = parse_time)]
    since: Option<DateTime<Utc>>,
    /// All parked messages
    #[arg(long, conflicts_with_all = ["topic", "consumer", "id", "reason", "cause", "since"])]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// The number of messages per page
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(0..=1000))]
    limit: u32,
    /// The page number, starting at 1
    #[arg(long, default_value = "1")]
    page: NonZeroU32,
    #[command(flatten)]
    format: OutputFormat,
}

// A filter or `--all` is required, so that omitting a flag cannot change every message.
#[derive(clap::Args)]
#[command(mut_group("FilterArgs", |group| group.required(true)))]
pub(crate) struct BulkChangeArgs {
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    confirmation: ConfirmationOptions,
    #[command(flatten)]
    rate_limit: RateLimit,
    #[command(flatten)]
    format: OutputFormat,
}

impl From<FilterArgs> for MessageFilter {
    fn from(FilterArgs { topic, consumer, id, reason, cause, since, all: _ }: FilterArgs) -> Self {
        Self { topic, consumer, id, reason, cause, since, ..Self::default() }
    }
}

pub(super) async fn run_parked_command(settings: &Settings, command: ParkedCommand) -> Result<()> {
    let client = AdminClient::new(settings)?;
    match command {
        ParkedCommand::List(args) => list_parked_messages(&client, args).await,
        ParkedCommand::Replay(args) => apply_bulk_change(&client, ActionKind::Replay, args).await,
        ParkedCommand::Discard(args) => apply_bulk_change(&client, ActionKind::Discard, args).await,
    }
}

async fn list_parked_messages(client: &AdminClient, args: ListArgs) -> Result<()> {
    let offset = u64::from(args.page.get() - 1) * u64::from(args.limit);
    let filter =
        MessageFilter { limit: Some(args.limit), skip: Some(offset), ..args.filter.into() };
    let listing = client.get_json("parked", &filter).await?;
    Ok(args.format.print_report(&listing, render_listing)?)
}

/// Replays or discards the matching messages. `action` must be `Replay` or `Discard`.
async fn apply_bulk_change(
    client: &AdminClient,
    action: ActionKind,
    mut args: BulkChangeArgs,
) -> Result<()> {
    let filter = MessageFilter { limit: Some(0), ..args.filter.into() };
    let ParkedListing { total, as_of, .. } = client.get_json("parked", &filter).await?;
    if total == 0 {
        args.confirmation.skip_prompt();
    }
    let description = format!("{action} {}", format_message_count(total));
    if !args.confirmation.confirm_action(&description, total, args.format)? {
        return Ok(());
    }
    let mut progress = ProgressTracker::new(args.rate_limit, Some(total));
    // `until` excludes messages that fail and are parked again, so the loop terminates.
    let filter = MessageFilter { limit: progress.get_page_size(), until: Some(as_of), ..filter };
    let path = format!("parked/{action}");
    while let ChangeResponse { changed: changed @ 1.. } = client.post_json(&path, &filter).await? {
        progress.record_page(changed).await;
    }
    let changed_count = progress.finish_bar();
    let report = json!({"matched": total, "changed": changed_count});
    let summary = format!("{} {action}ed.", format_message_count(changed_count));
    Ok(args.format.print_report(&report, |_| summary)?)
}

fn render_listing(listing: &ParkedListing) -> String {
    let mut sections = Vec::new();
    if let Some(largest_group) = listing.causes.iter().max_by_key(|group| group.count) {
        sections.push(render_causes(&listing.causes));
        sections.push(render_messages(&listing.messages));
        sections.push(format!(
            "{} of {} shown. After fixing the cause, run: recheck parked replay --cause {}\n",
            listing.messages.len(),
            listing.total,
            largest_group.cause
        ));
    }
    if !listing.dead_letters.is_empty() {
        sections.push(render_dead_letters(&listing.dead_letters));
    }
    if sections.is_empty() { "Nothing is parked.".to_owned() } else { sections.join("\n") }
}

fn render_causes(groups: &[CauseGroup]) -> String {
    let rows = groups.iter().map(|group| {
        [
            group.pair.to_string(),
            group.reason.to_string(),
            group.count.to_string(),
            group.cause.to_string(),
            escape_for_terminal(&group.example, MAX_EXAMPLE_CHARS),
        ]
    });
    render_table(["PAIR", "REASON", "COUNT", "CAUSE", "EXAMPLE"], rows)
}

fn render_messages(messages: &[ParkedMessage]) -> String {
    let rows = messages.iter().map(|message| {
        [
            message.pair.to_string(),
            escape_for_terminal(message.id.as_str(), MAX_NAME_CHARS),
            format_timestamp(message.parked_at),
            message.attempts.to_string(),
            escape_for_terminal(&message.error, MAX_ERROR_CHARS),
        ]
    });
    render_table(["PAIR", "ID", "PARKED", "ATTEMPTS", "ERROR"], rows)
}

fn render_dead_letters(dead_letters: &[DeadLetter]) -> String {
    let rows = dead_letters.iter().map(|dead_letter| {
        [
            dead_letter.number.to_string(),
            escape_for_terminal(&dead_letter.queue, MAX_NAME_CHARS),
            format_timestamp(dead_letter.at),
            dead_letter.bytes.to_string(),
            escape_for_terminal(&dead_letter.error, MAX_ERROR_CHARS),
        ]
    });
    render_table(["DEAD LETTER", "QUEUE", "PARKED", "BYTES", "ERROR"], rows)
}
