//! Builds a message's timeline from its stored history and its current state.

use super::{EntryState, LedgerEntry, Timestamp, history::HistoryEvent};
use crate::model::{TimelineEvent, TimelineStep};

const RECHECK_DETAIL: &str = "no confirmation";

/// Returns the events of a message, oldest first. `created_at` comes from the source.
pub(super) fn build_timeline(
    entry: Option<&LedgerEntry>,
    created_at: Option<Timestamp>,
    now: Timestamp,
) -> Vec<TimelineEvent> {
    let mut timeline = Vec::new();
    if let Some(at) = created_at {
        timeline.push(TimelineEvent { at, step: TimelineStep::Committed, detail: String::new() });
    }
    if let Some(entry) = entry {
        timeline.extend(expand_history(&entry.history.events));
        timeline.extend(derive_state_events(entry, now));
    }
    timeline
}

fn expand_history(events: &[HistoryEvent]) -> Vec<TimelineEvent> {
    let mut timeline = Vec::with_capacity(events.len());
    // A repeated error is stored only with its last occurrence, so iterate in reverse.
    let mut error = "";
    for HistoryEvent { time_millis, step, attempt, detail } in events.iter().rev() {
        if *step == TimelineStep::Failed && !detail.is_empty() {
            error = detail;
        }
        let detail = match step {
            TimelineStep::Failed => format!("attempt {attempt}: {error}"),
            TimelineStep::Redelivered => format!("attempt {attempt}"),
            TimelineStep::Rechecked => RECHECK_DETAIL.to_owned(),
            _ => detail.clone(),
        };
        let at = Timestamp::from_timestamp_millis(*time_millis).unwrap_or_default();
        timeline.push(TimelineEvent { at, step: *step, detail });
    }
    timeline.reverse();
    // A redelivery is recorded after the producer responds, which may be after its failure report.
    timeline.sort_by_key(|event| event.at);
    timeline
}

/// Returns the events that are implied by the entry's state and therefore not stored.
fn derive_state_events(entry: &LedgerEntry, now: Timestamp) -> Vec<TimelineEvent> {
    let mut events = Vec::new();
    let mut add_event =
        |step, detail| events.push(TimelineEvent { at: entry.state_time, step, detail });
    if let Some(step) = entry.get_final_step() {
        add_event(step, entry.format_reason());
    }
    if let Some(predecessor_id) = &entry.history.predecessor_id {
        add_event(TimelineStep::Held, format!("until {predecessor_id}"));
    }
    if entry.state == EntryState::Unanswered && entry.state_time <= now {
        add_event(TimelineStep::Rechecked, RECHECK_DETAIL.to_owned());
    }
    events
}
