//! `recheck pause`, `recheck resume` and `recheck retire`.

use anyhow::Result;
use recheck::standalone::model::{ChangeResponse, CountRequest, format_message_count};
use recheck_core::settings::Settings;

use super::{
    confirmation::ConfirmationOptions,
    pair_target::{ConsumerTarget, PairTarget},
};
use crate::client::AdminClient;

#[derive(clap::Args)]
pub(crate) struct RetireArgs {
    #[command(flatten)]
    target: PairTarget,
    #[command(flatten)]
    confirmation: ConfirmationOptions,
}

pub(super) async fn pause_pairs(settings: &Settings, target: &ConsumerTarget) -> Result<()> {
    post_to_each_pair(settings, target, "pause", "paused").await
}

pub(super) async fn resume_pairs(settings: &Settings, target: &ConsumerTarget) -> Result<()> {
    post_to_each_pair(settings, target, "resume", "resumed").await
}

pub(super) async fn retire_pair(settings: &Settings, args: RetireArgs) -> Result<()> {
    let client = AdminClient::new(settings)?;
    if !args.target.confirm_change(&client, CountRequest::Retire, args.confirmation).await? {
        return Ok(());
    }
    let path = args.target.build_path("retire");
    let mut closed_count = 0;
    while let ChangeResponse { changed: changed @ 1.. } = client.post_json(&path, &()).await? {
        closed_count += changed;
    }
    let summary = format!("retired, and closed {}", format_message_count(closed_count));
    args.target.print_result(closed_count, &summary)
}

/// Requests `operation` on each pair of `target`, and prints `summary` after each.
async fn post_to_each_pair(
    settings: &Settings,
    target: &ConsumerTarget,
    operation: &str,
    summary: &str,
) -> Result<()> {
    let client = AdminClient::new(settings)?;
    for pair in target.resolve_pairs(settings)? {
        let ChangeResponse { changed } = client.post_json(&pair.build_path(operation), &()).await?;
        pair.print_result(changed, summary)?;
    }
    Ok(())
}
