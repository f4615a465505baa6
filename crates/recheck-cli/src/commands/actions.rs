//! `recheck actions`.

use anyhow::Result;
use recheck::standalone::model::{ActionLogEntry, ActionLogQuery};
use recheck_core::settings::Settings;

use super::MAX_DETAIL_CHARS;
use crate::{
    client::AdminClient,
    output::{OutputFormat, escape_for_terminal, format_timestamp, render_table},
};

const MAX_CALLER_NAME_CHARS: usize = 80;

#[derive(clap::Args)]
pub(crate) struct ActionsArgs {
    /// The maximum number of actions to show
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    /// Show only actions with a lower number
    #[arg(long, value_name = "NUMBER")]
    before: Option<i64>,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) async fn list_actions(settings: &Settings, args: ActionsArgs) -> Result<()> {
    let query = ActionLogQuery { before: args.before, limit: Some(args.limit) };
    let entries: Vec<ActionLogEntry> =
        AdminClient::new(settings)?.get_json("actions", &query).await?;
    Ok(args.format.print_report(&entries, |entries| render_action_log(entries))?)
}

fn render_action_log(entries: &[ActionLogEntry]) -> String {
    if entries.is_empty() {
        return "No operator has done anything yet.".to_owned();
    }
    let rows = entries.iter().map(|entry| {
        [
            entry.number.to_string(),
            format_timestamp(entry.at),
            escape_for_terminal(&entry.by, MAX_CALLER_NAME_CHARS),
            entry.action.to_string(),
            entry.changed.to_string(),
            escape_for_terminal(&entry.target, MAX_DETAIL_CHARS),
        ]
    });
    render_table(["NUMBER", "WHEN", "WHO", "ACTION", "CHANGED", "TARGET"], rows)
}
