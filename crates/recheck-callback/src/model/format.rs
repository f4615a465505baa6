//! Parsing and formatting of human-readable times, durations and counts.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

/// The error returned by [`parse_time`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected a duration before now, such as 2h, or a timestamp with a time zone, such as \
     2030-01-31T09:00:00+01:00"
)]
pub struct ParseTimeError;

/// Parses an RFC 3339 timestamp, or a duration such as `2h` that is subtracted from now.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>, ParseTimeError> {
    parse_relative_time(text).or_else(|| text.parse().ok()).ok_or(ParseTimeError)
}

fn parse_relative_time(text: &str) -> Option<DateTime<Utc>> {
    let duration = humantime::parse_duration(text).ok()?;
    Utc::now().checked_sub_signed(TimeDelta::from_std(duration).ok()?)
}

/// Formats `seconds` in its two largest units, such as `3m 20s`. A negative value becomes zero.
pub fn format_duration(seconds: f64) -> String {
    let duration = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let total = duration.as_secs();
    match (total / 86_400, total / 3600 % 24, total / 60 % 60, total % 60) {
        (0, 0, 0, 0) => format!("{}ms", duration.as_millis()),
        (0, 0, 0, ..10) => format!("{:.1}s", duration.as_secs_f64()),
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m {seconds}s"),
        (0, hours, minutes, _) => format!("{hours}h {minutes}m"),
        (days, hours, ..) => format!("{days}d {hours}h"),
    }
}

/// Formats `count` with thousands separators.
pub fn format_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

/// Formats `count` with its noun, such as `1 message` or `80,000 messages`.
pub fn format_message_count(count: u64) -> String {
    format!("{} message{}", format_count(count), if count == 1 { "" } else { "s" })
}
