//! `recheck show`.

use std::io::{Write, stdout};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use recheck::standalone::model::{
    ConsumerStatus, MessageBody, MessageQuery, MessageSearchResult, Severity,
};
use recheck_core::{MessageId, Topic, settings::Settings};

use super::{CommandOutcome, MAX_DETAIL_CHARS, MAX_NAME_CHARS};
use crate::{
    client::AdminClient,
    output::{OutputFormat, colorize_text, escape_for_terminal, print_line},
};

const MAX_LAST_ERROR_CHARS: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct ShowArgs {
    /// The message's topic
    topic: Topic,
    /// The message's id, or a key to show all of its versions
    #[arg(allow_negative_numbers = true)]
    id: MessageId,
    /// Print the message's body instead, read from the source
    #[arg(long)]
    body: bool,
    #[command(flatten)]
    format: OutputFormat,
}

/// Returns [`CommandOutcome::Finding`] if the message does not exist.
pub(super) async fn show_message(settings: &Settings, args: ShowArgs) -> Result<CommandOutcome> {
    let client = AdminClient::new(settings)?;
    let query = MessageQuery { topic: args.topic, id: args.id };
    if args.body {
        print_body(client.get_json("body", &query).await?, args.format)?;
        return Ok(CommandOutcome::Success);
    }
    let result: MessageSearchResult = client.get_json("message", &query).await?;
    args.format.print_report(&result, render_search_result)?;
    Ok(CommandOutcome::from_success(result.exists()))
}

/// Escapes control characters if stdout is a terminal, and otherwise writes the exact bytes.
fn print_body(body: MessageBody, format: OutputFormat) -> Result<()> {
    if format.json {
        return Ok(print_line(&serde_json::to_string_pretty(&body)?)?);
    }
    let bytes = match body.text {
        Some(text) => text.into_bytes(),
        None => BASE64_STANDARD.decode(body.base64.unwrap_or_default())?,
    };
    if console::user_attended() {
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> =
            text.lines().map(|line| escape_for_terminal(line, usize::MAX)).collect();
        return Ok(print_line(&lines.join("\n"))?);
    }
    Ok(stdout().write_all(&bytes)?)
}

fn render_search_result(result: &MessageSearchResult) -> String {
    let mut text = String::new();
    if let Some(error) = &result.source_error {
        let warning = "The source is unavailable, so this result uses only the ledger.";
        let error = escape_for_terminal(error, MAX_DETAIL_CHARS);
        text += &format!("{} {error}\n\n", colorize_text(warning, Severity::Warning));
    }
    for message in result.list_messages() {
        let id = escape_for_terminal(message.id.as_str(), MAX_NAME_CHARS);
        text += &format!("{} {}\n", result.topic, console::style(id).bold());
        for (consumer, status) in &message.consumers {
            let state = colorize_text(&status.state.to_label(), status.state.get_severity());
            text += &format!("  {consumer}: {state}. {}\n", status.summary);
            text += &render_timeline(status);
        }
        if message.consumers.is_empty() {
            text += "  The topic has no consumers.\n";
        }
        text.push('\n');
    }
    text
}

/// Renders one line for each event, followed by the last error if no event includes all of it.
fn render_timeline(status: &ConsumerStatus) -> String {
    let mut text = String::new();
    for event in &status.timeline {
        let time = event.at.format("%FT%T%.3fZ");
        let padded_step = format!("{:11}", event.step.to_string());
        let step = colorize_text(&padded_step, event.step.get_severity());
        let detail = escape_for_terminal(&event.detail, MAX_DETAIL_CHARS);
        text += format!("    {time}  {step}  {detail}").trim_end();
        text.push('\n');
    }
    if let Some(error) = &status.error
        && !status.timeline.iter().any(|event| event.detail.ends_with(error))
    {
        text += &format!("    Last error: {}\n", escape_for_terminal(error, MAX_LAST_ERROR_CHARS));
    }
    text
}
