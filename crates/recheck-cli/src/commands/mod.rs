//! The operator commands, which inspect and change a running system through the admin API.

mod actions;
mod audit;
mod backfill;
mod confirmation;
mod pair_target;
mod pairs;
mod parked;
mod progress;
mod rewind;
mod show;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use recheck_core::settings::Settings;

use self::pair_target::ConsumerTarget;

/// The maximum number of characters printed of a finding, an alert or a timeline detail.
const MAX_DETAIL_CHARS: usize = 400;
/// The maximum number of characters printed of a message id or a queue name.
const MAX_NAME_CHARS: usize = 255;

#[derive(clap::Subcommand)]
pub(crate) enum OperatorCommand {
    /// Show the confirmed, pending and parked counts of each pair
    #[command(after_help = "Example:\n  recheck status --watch")]
    Status(status::StatusArgs),
    /// Show one message's status and timeline for each consumer; exit with 1 if it does not exist
    #[command(after_help = "Examples:\n  recheck show orders 4711\n  \
        recheck show orders 4711 --body > order.json")]
    Show(show::ShowArgs),
    /// Compare a topic's source with the ledger; exit with 1 if any message is unaccounted for
    #[command(after_help = "Examples:\n  recheck audit orders --since 24h\n  \
        recheck audit orders --consumer billing --list")]
    Audit(audit::AuditArgs),
    /// List, replay or discard parked messages
    #[command(subcommand)]
    Parked(parked::ParkedCommand),
    /// Stop delivery to a consumer; its messages stay queued and use no attempts
    #[command(after_help = "Example:\n  recheck pause orders --consumer billing")]
    Pause(ConsumerTarget),
    /// Resume delivery to a paused consumer
    #[command(after_help = "Example:\n  recheck resume orders --consumer billing")]
    Resume(ConsumerTarget),
    /// Redeliver the messages that a consumer confirmed since a time, after a database restore
    #[command(
        after_help = "Example:\n  recheck rewind --consumer billing --since 2030-01-31T03:00:00Z"
    )]
    Rewind(rewind::RewindArgs),
    /// Send a pair the rows that predate it; run it again to resume after an interruption
    #[command(after_help = "Example:\n  recheck backfill orders --consumer search --rate 1000")]
    Backfill(backfill::BackfillArgs),
    /// Retire a pair that was removed from the configuration, and delete its queue
    #[command(after_help = "Example:\n  recheck retire orders --consumer billing")]
    Retire(pairs::RetireArgs),
    /// Show the log of operator actions
    Actions(actions::ActionsArgs),
}

/// The result of a command that completed without an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommandOutcome {
    /// Exit status 0.
    Success,
    /// The command's report contains a problem. Exit status 1.
    Finding,
}

impl CommandOutcome {
    pub(crate) fn from_success(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Finding }
    }
}

impl From<CommandOutcome> for ExitCode {
    fn from(outcome: CommandOutcome) -> Self {
        match outcome {
            CommandOutcome::Success => Self::SUCCESS,
            CommandOutcome::Finding => Self::from(1),
        }
    }
}

pub(crate) async fn run_operator_command(
    settings: &Settings,
    command: OperatorCommand,
) -> Result<CommandOutcome> {
    match command {
        OperatorCommand::Show(args) => return show::show_message(settings, args).await,
        OperatorCommand::Audit(args) => return audit::audit_topic(settings, args).await,
        OperatorCommand::Status(args) => status::show_status(settings, args).await?,
        OperatorCommand::Parked(command) => parked::run_parked_command(settings, command).await?,
        OperatorCommand::Pause(target) => pairs::pause_pairs(settings, &target).await?,
        OperatorCommand::Resume(target) => pairs::resume_pairs(settings, &target).await?,
        OperatorCommand::Rewind(args) => rewind::rewind_pairs(settings, args).await?,
        OperatorCommand::Backfill(args) => backfill::backfill_pair(settings, args).await?,
        OperatorCommand::Retire(args) => pairs::retire_pair(settings, args).await?,
        OperatorCommand::Actions(args) => actions::list_actions(settings, args).await?,
    }
    Ok(CommandOutcome::Success)
}
