//! `recheck backfill`.

use std::time::Duration;

use anyhow::Result;
use recheck::standalone::model::{
    BackfillRequest, BackfillResponse, CountRequest, format_message_count,
};
use recheck_core::settings::Settings;

use super::{
    confirmation::ConfirmationOptions,
    pair_target::PairTarget,
    progress::{ProgressTracker, RateLimit},
};
use crate::client::AdminClient;

/// The delay before the next request while the callback service applies backpressure.
const BACKPRESSURE_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct BackfillArgs {
    #[command(flatten)]
    target: PairTarget,
    /// Backfill even if the pair is older than dedup_window, which processes old messages again
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    rate_limit: RateLimit,
    #[command(flatten)]
    confirmation: ConfirmationOptions,
}

pub(super) async fn backfill_pair(settings: &Settings, args: BackfillArgs) -> Result<()> {
    let client = AdminClient::new(settings)?;
    if !args.target.confirm_change(&client, CountRequest::Backfill, args.confirmation).await? {
        return Ok(());
    }
    let mut progress = ProgressTracker::new(args.rate_limit, None);
    let path = args.target.build_path("backfill");
    let request = BackfillRequest { force: args.force, limit: progress.get_page_size() };
    let mut queued_count = 0;
    loop {
        let response: BackfillResponse = client.post_json(&path, &request).await?;
        queued_count += response.changed;
        if !response.more {
            break;
        }
        if response.listed == 0 {
            // The consumer has not yet processed enough of the earlier pages.
            tokio::time::sleep(BACKPRESSURE_DELAY).await;
        }
        progress.record_page(response.changed).await;
    }
    progress.finish_bar();
    let summary = format!("backfilled {}", format_message_count(queued_count));
    args.target.print_result(queued_count, &summary)
}
