//! `recheck rewind`.

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use recheck::standalone::model::{
    CountRequest, RewindRequest, RewindResponse, format_message_count, parse_time,
};
use recheck_core::settings::Settings;

use super::{
    confirmation::ConfirmationOptions,
    pair_target::{ConsumerTarget, PairTarget},
    progress::{ProgressTracker, RateLimit},
};
use crate::client::AdminClient;

#[derive(clap::Args)]
pub(crate) struct RewindArgs {
    #[command(flatten)]
    target: ConsumerTarget,
    /// The time of the backup, or slightly earlier: 2h, or 2030-01-31T09:00:00Z
    #[arg(long, value_parser = parse_time)]
    since: DateTime<Utc>,
    #[command(flatten)]
    rate_limit: RateLimit,
    #[command(flatten)]
    confirmation: ConfirmationOptions,
}

/// Rewinds each selected pair. A pair that fails, for example because its `history` is shorter
/// than `--since` requires, does not prevent the others from being rewound.
pub(super) async fn rewind_pairs(settings: &Settings, args: RewindArgs) -> Result<()> {
    let client = AdminClient::new(settings)?;
    let count_request = CountRequest::Rewind { since: args.since };
    let mut errors = Vec::new();
    for pair in args.target.resolve_pairs(settings)? {
        if pair.confirm_change(&client, count_request, args.confirmation).await?
            && let Err(error) = rewind_pair(&client, &pair, &args).await
        {
            errors.push(error.context(pair.topic));
        }
    }
    warn_about_other_topics(settings, &args.target);
    // The caller prints the last error, and derives the exit status from it.
    let last_error = errors.pop();
    for error in errors {
        eprintln!("error: {error:#}");
    }
    last_error.map_or(Ok(()), Err)
}

async fn rewind_pair(client: &AdminClient, pair: &PairTarget, args: &RewindArgs) -> Result<()> {
    let mut progress = ProgressTracker::new(args.rate_limit, None);
    let mut request =
        RewindRequest { since: args.since, until: None, limit: progress.get_page_size() };
    let effective_since = loop {
        let response: RewindResponse =
            client.post_json(&pair.build_path("rewind"), &request).await?;
        if response.changed == 0 {
            break response.since;
        }
        request.until = Some(response.until);
        progress.record_page(response.changed).await;
    };
    let reopened_count = progress.finish_bar();
    pair.print_result(
        reopened_count,
        &format!("reopened {}", format_message_count(reopened_count)),
    )?;
    ensure!(
        effective_since <= args.since,
        "the ledger keeps no confirmations from before {effective_since}, so earlier messages are \
         not redelivered"
    );
    Ok(())
}

/// A database restore affects all of a consumer's topics, so rewinding only one may be a mistake.
fn warn_about_other_topics(settings: &Settings, target: &ConsumerTarget) {
    let Some(selected_topic) = &target.topic else { return };
    for topic in target.list_configured_topics(settings) {
        if topic != *selected_topic {
            eprintln!("{} also consumes {topic}; omit the topic to rewind all.", target.consumer);
        }
    }
}
