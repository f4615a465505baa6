//! A pair's stored sweep progress, and the ledger transactions of a sweep.

use std::time::Duration;

use chrono::TimeDelta;
use recheck_core::settings::PairSettings;
use serde::{Deserialize, Serialize};

use super::SweepPage;
use crate::state::{FindingSource, PairChangeSet, Timestamp};

/// The delay before an unfinished sweep is resumed.
const RESUME_DELAY: Duration = Duration::from_secs(2);
const UNSETTLED_FINDING: &str =
    "the outbox cannot be pruned because too many messages are pending or parked";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SweepState {
    /// `None` until the producer has returned the pair's start position.
    #[serde(rename = "cursor")]
    pub(crate) cursor: Option<String>,
    /// Every message that committed before this time has an entry, or had one that was pruned.
    #[serde(rename = "complete_to")]
    pub(crate) complete_to: Option<Timestamp>,
    /// The earliest time at which any service is known to have had the pair in its configuration.
    #[serde(rename = "known_since")]
    pub(crate) known_since: Option<Timestamp>,
    /// Whether all reports that were queued before this ledger registered the pair have been read.
    #[serde(rename = "in_sync")]
    pub(in crate::state) has_read_earlier_reports: bool,
    /// When a sweep was last claimed, advanced or finished.
    #[serde(rename = "last_step")]
    pub(in crate::state) last_progress_at: Timestamp,
    /// Whether the next sweep is due after `sweep_every` instead of [`RESUME_DELAY`].
    #[serde(rename = "finished")]
    pub(in crate::state) is_finished: bool,
    #[serde(rename = "began")]
    pub(in crate::state) started_at: Timestamp,
    #[serde(rename = "last_whole")]
    pub(in crate::state) last_completed: Option<CompletedSweep>,
}

/// A sweep that reached the end of the source. Stored as `[started_at, finished_at]`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "[Timestamp; 2]", into = "[Timestamp; 2]")]
pub(in crate::state) struct CompletedSweep {
    pub(in crate::state) started_at: Timestamp,
    pub(in crate::state) finished_at: Timestamp,
}

/// The result of [`PairChangeSet::claim_sweep`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SweepClaim {
    /// No sweep is due. Try again after this delay.
    NotDue(Duration),
    /// A report with a consumer's start time may still be queued, so a marker must pass through the
    /// report queue before the pair's start position is determined.
    NeedsSync,
    /// The sweep is claimed, and the producer must first return the pair's start position.
    Join { known_since: Timestamp },
    /// The sweep is claimed, and continues from `cursor`.
    List { cursor: String },
}

impl SweepState {
    /// Returns the time since a sweep last reached the end of the source.
    pub(crate) fn get_age(&self, now: Timestamp) -> TimeDelta {
        let finished_at = self.last_completed.map(|sweep| sweep.finished_at);
        now - finished_at.or(self.known_since).unwrap_or(now)
    }

    /// Returns how far `complete_to` is behind the start of the last completed sweep. That is the
    /// relay's lag, because only the relay's position limits a sweep.
    pub(crate) fn get_relay_lag(&self) -> TimeDelta {
        let fallback = self.known_since.filter(|_| self.is_at_source_start());
        match (self.last_completed, self.complete_to.or(fallback)) {
            (Some(sweep), Some(swept_to)) => (sweep.started_at - swept_to).max(TimeDelta::zero()),
            _ => TimeDelta::zero(),
        }
    }

    /// Sets `known_since` to `time`, unless it is earlier already.
    pub(in crate::state) fn lower_known_since(&mut self, time: Timestamp) {
        self.known_since = Some(self.known_since.map_or(time, |current| current.min(time)));
    }

    /// Makes the next sweep due within [`RESUME_DELAY`].
    pub(in crate::state) fn request_early_sweep(&mut self) {
        self.is_finished = false;
    }

    /// The cursor stays empty until the topic's relay has started.
    fn is_at_source_start(&self) -> bool {
        self.cursor.as_deref() == Some("")
    }
}

impl PairChangeSet {
    /// Records that this replica's configuration has the pair. A retired pair's sweep is reset.
    pub(crate) fn register_pair(&mut self) {
        if std::mem::take(&mut self.pair_state.is_retired) {
            self.pair_state.sweep = SweepState::default();
        }
        self.pair_state.sweep.lower_known_since(self.now);
    }

    /// Claims the sweep if it is due. Two replicas' sweeps can still overlap, in which case the
    /// compare-and-set in [`Self::advance_sweep_cursor`] ends one of them.
    pub(crate) fn claim_sweep(&mut self, settings: &PairSettings) -> SweepClaim {
        let sweep_every = settings.topic.sweep_every;
        if self.pair_state.is_retired {
            return SweepClaim::NotDue(sweep_every);
        }
        let sweep = &mut self.pair_state.sweep;
        let interval = if sweep.is_finished { sweep_every } else { sweep_every.min(RESUME_DELAY) };
        let delay = (sweep.last_progress_at + interval - self.now).to_std().unwrap_or_default();
        // A delay above `interval` means that the clock has stepped backwards.
        if !delay.is_zero() && delay <= interval {
            // The order worker may request an early sweep in the meantime.
            let max_delay = if settings.topic.ordered { RESUME_DELAY } else { delay };
            return SweepClaim::NotDue(delay.min(max_delay));
        }
        if !sweep.has_read_earlier_reports {
            return SweepClaim::NeedsSync;
        }
        sweep.started_at = self.now;
        sweep.last_progress_at = self.now;
        sweep.is_finished = false;
        match &sweep.cursor {
            Some(cursor) => SweepClaim::List { cursor: cursor.clone() },
            None => SweepClaim::Join { known_since: sweep.known_since.unwrap_or(self.now) },
        }
    }

    /// Advances the cursor and creates the entries of `page` in the same transaction. Returns
    /// `false`, and changes nothing, if the stored cursor is no longer `from_cursor`.
    pub(crate) fn apply_sweep_page(
        &mut self,
        from_cursor: Option<&str>,
        page: &SweepPage,
        settings: &PairSettings,
    ) -> bool {
        let has_advanced = self.advance_sweep_cursor(from_cursor, &page.cursor, page.complete_to);
        if has_advanced {
            self.record_discovered_messages(&page.messages, settings);
        }
        has_advanced
    }

    /// Sets the cursor to `to_cursor` if it equals `from_cursor` and the pair is not retired.
    pub(crate) fn advance_sweep_cursor(
        &mut self,
        from_cursor: Option<&str>,
        to_cursor: &str,
        complete_to: Option<Timestamp>,
    ) -> bool {
        let sweep = &mut self.pair_state.sweep;
        if sweep.cursor.as_deref() != from_cursor || self.pair_state.is_retired {
            return false;
        }
        sweep.cursor = Some(to_cursor.to_owned());
        sweep.last_progress_at = self.now;
        sweep.complete_to = complete_to.or(sweep.complete_to);
        true
    }

    /// Records a completed sweep, and returns whether `source_findings` differ from the stored ones.
    pub(crate) fn finish_sweep(&mut self, source_findings: &[String], is_settled: bool) -> bool {
        self.set_producer_error(None);
        let findings = &mut self.pair_state.findings;
        let have_findings_changed = findings.get(FindingSource::Source) != source_findings;
        findings.set(FindingSource::Source, source_findings.to_vec());
        let settling_finding = (!is_settled).then(|| UNSETTLED_FINDING.to_owned());
        findings.set(FindingSource::Settling, settling_finding.into_iter().collect());

        let sweep = &mut self.pair_state.sweep;
        sweep.last_completed =
            Some(CompletedSweep { started_at: sweep.started_at, finished_at: self.now });
        sweep.last_progress_at = self.now;
        // A sweep that ran before the relay started is repeated after `RESUME_DELAY`.
        sweep.is_finished = !sweep.is_at_source_start();
        have_findings_changed
    }
}

impl From<[Timestamp; 2]> for CompletedSweep {
    fn from([started_at, finished_at]: [Timestamp; 2]) -> Self {
        Self { started_at, finished_at }
    }
}

impl From<CompletedSweep> for [Timestamp; 2] {
    fn from(sweep: CompletedSweep) -> Self {
        [sweep.started_at, sweep.finished_at]
    }
}
