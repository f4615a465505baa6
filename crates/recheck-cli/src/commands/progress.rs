//! The rate limit and the progress bar of commands that process messages page by page.

use std::{num::NonZeroU32, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep_until};

/// With a rate limit, each second's quota is split into this many pages, to avoid bursts.
const PAGES_PER_SECOND: u32 = 10;

#[derive(Clone, Copy, Default, clap::Args)]
pub(super) struct RateLimit {
    /// The maximum number of messages per second
    #[arg(long)]
    rate: Option<NonZeroU32>,
}

/// Counts processed messages, displays the count, and enforces a [`RateLimit`].
pub(super) struct ProgressTracker {
    messages_per_second: Option<NonZeroU32>,
    bar: ProgressBar,
    page_started_at: Instant,
}

impl ProgressTracker {
    /// Displays a bar if `total_count` is known, and otherwise a spinner.
    pub(super) fn new(limit: RateLimit, total_count: Option<u64>) -> Self {
        Self {
            messages_per_second: limit.rate,
            bar: total_count.map_or_else(create_spinner, ProgressBar::new),
            page_started_at: Instant::now(),
        }
    }

    /// Returns the `limit` for each request, or `None` for the server's default.
    pub(super) fn get_page_size(&self) -> Option<u32> {
        self.messages_per_second.map(|rate| rate.get().div_ceil(PAGES_PER_SECOND))
    }

    /// Adds `message_count` to the total, and sleeps until the rate limit permits the next page.
    pub(super) async fn record_page(&mut self, message_count: u64) {
        self.bar.inc(message_count);
        if let Some(rate) = self.messages_per_second {
            sleep_until(self.page_started_at + Duration::from_secs(message_count) / rate.get())
                .await;
            self.page_started_at = Instant::now();
        }
    }

    /// Hides the bar while `print` runs, so that their output does not interleave.
    pub(super) fn run_with_bar_hidden<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// Removes the bar from the terminal, and returns the total number of messages.
    pub(super) fn finish_bar(self) -> u64 {
        let message_count = self.bar.position();
        self.bar.finish_and_clear();
        message_count
    }
}

fn create_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {human_pos} messages");
    ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
}
