//! The dry run and the confirmation prompt that precede a bulk change.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::output::OutputFormat;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct ConfirmationOptions {
    /// Print the number of affected messages, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip the confirmation prompt, which is shown only on a terminal
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

impl ConfirmationOptions {
    /// Returns whether a dry run or a prompt will display the number of affected messages.
    pub(super) fn is_count_required(self) -> bool {
        self.dry_run || self.is_interactive()
    }

    /// Disables the prompt, as `--yes` does.
    pub(super) fn skip_prompt(&mut self) {
        self.yes = true;
    }

    /// Returns whether to perform the action, which is `false` for a dry run. Fails if the user
    /// declines. `action_description` is a verb phrase such as "replay 7 messages".
    pub(super) fn confirm_action(
        self,
        action_description: &str,
        matched_count: u64,
        format: OutputFormat,
    ) -> Result<bool> {
        if self.dry_run {
            let report = json!({"matched": matched_count, "changed": 0});
            format.print_report(&report, |_| format!("Would {action_description}."))?;
            return Ok(false);
        }
        if self.is_interactive() {
            let is_confirmed = dialoguer::Confirm::new()
                .with_prompt(format!("This will {action_description}. Go ahead?"))
                .default(false)
                .wait_for_newline(true)
                .interact()?;
            ensure!(is_confirmed, "cancelled at the confirmation prompt; nothing was changed");
        }
        Ok(true)
    }

    fn is_interactive(self) -> bool {
        !self.yes && stdin().is_terminal() && stderr().is_terminal()
    }
}
