//! The control flow of one pair's sweep loop.
//!
//! The driver performs each action and returns its result as the next event. If the ledger or the
//! broker fails, it abandons the pass and later sends [`SweepEvent::PassStarted`] again. A page's
//! entries commit together with its cursor, so a pass may be abandoned after any action.
//!
//! Waiting for a sweep to become due is part of the pass. Ending the pass instead would count as a
//! success, and would reset the retry backoff of a sweep that keeps failing.

use std::{mem, time::Duration};

use super::{Settlement, SweepClaim, SweepPage};
use crate::state::{ProducerCallError, Timestamp};

/// The bounds of the exponential delay between two sync markers.
const INITIAL_SYNC_DELAY: Duration = Duration::from_millis(50);
const MAX_SYNC_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) enum SweepEvent {
    /// Valid in any phase. It discards the previous pass.
    PassStarted,
    ClaimAttempted(SweepClaim),
    MarkerSent,
    SleepEnded,
    /// The result of [`SweepAction::JoinPair`] or [`SweepAction::ListPage`].
    PageReceived(Result<SweepPage, ProducerCallError>),
    /// `has_advanced` is `false` if another replica moved the cursor first.
    PageApplied {
        has_advanced: bool,
    },
    /// The settlement is `None` if the pair cannot be settled now.
    SettlementLoaded(Option<Settlement>),
    /// The result of [`SweepAction::SettlePair`] or [`SweepAction::CheckSource`].
    FindingsReceived(Result<Vec<String>, ProducerCallError>),
    ErrorRecorded,
    SweepFinished,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SweepAction {
    /// Run `claim_sweep` in a ledger transaction.
    ClaimSweep,
    /// Send the sync marker through the report queue.
    SendSyncMarker,
    Sleep(Duration),
    /// Request the pair's start position and exceptions from the producer.
    JoinPair {
        known_since: Timestamp,
    },
    /// Request the page after `cursor` from the producer.
    ListPage {
        cursor: String,
    },
    /// Run `apply_sweep_page` in a ledger transaction.
    ApplyPage {
        from_cursor: Option<String>,
        page: SweepPage,
    },
    LoadSettlement,
    /// Send the settlement to the producer, which responds with its source's findings.
    SettlePair(Settlement),
    /// Request only the source's findings from the producer.
    CheckSource,
    /// Run `set_producer_error` in a ledger transaction.
    RecordError(ProducerCallError),
    /// Run `finish_sweep` in a ledger transaction.
    FinishSweep {
        source_findings: Vec<String>,
        is_settled: bool,
    },
    EndPass(Result<(), ProducerCallError>),
}

#[derive(Debug, Default)]
pub(crate) struct SweepMachine {
    phase: Phase,
    /// The delay after the next sync marker.
    sync_delay: Duration,
}

/// The action whose result is awaited, with the data that later actions need.
#[derive(Debug, Default)]
enum Phase {
    #[default]
    Idle,
    Claiming,
    SendingMarker,
    Sleeping,
    AwaitingPage {
        from_cursor: Option<String>,
    },
    /// `next_cursor` is `None` for the last page.
    ApplyingPage {
        next_cursor: Option<String>,
    },
    LoadingSettlement,
    AwaitingFindings {
        is_settled: bool,
    },
    RecordingError(ProducerCallError),
    Finishing,
}

impl SweepMachine {
    /// Returns the next action.
    ///
    /// # Panics
    ///
    /// If `event` is neither [`SweepEvent::PassStarted`] nor the result of the previous action.
    pub(crate) fn handle_event(&mut self, event: SweepEvent) -> SweepAction {
        use SweepEvent as Event;
        match (mem::take(&mut self.phase), event) {
            (_, Event::PassStarted) => {
                self.sync_delay = INITIAL_SYNC_DELAY;
                self.enter_phase(Phase::Claiming, SweepAction::ClaimSweep)
            }
            (Phase::Claiming, Event::ClaimAttempted(claim)) => self.handle_claim(claim),
            (Phase::SendingMarker, Event::MarkerSent) => self.wait_for_marker(),
            (Phase::Sleeping, Event::SleepEnded) => {
                self.enter_phase(Phase::Claiming, SweepAction::ClaimSweep)
            }
            (Phase::AwaitingPage { from_cursor }, Event::PageReceived(Ok(page))) => {
                let next_cursor = page.has_more.then(|| page.cursor.clone());
                let action = SweepAction::ApplyPage { from_cursor, page };
                self.enter_phase(Phase::ApplyingPage { next_cursor }, action)
            }
            (Phase::ApplyingPage { .. }, Event::PageApplied { has_advanced: false })
            | (Phase::Finishing, Event::SweepFinished) => SweepAction::EndPass(Ok(())),
            (Phase::ApplyingPage { next_cursor }, Event::PageApplied { .. }) => match next_cursor {
                Some(cursor) => self.request_page(cursor),
                None => self.enter_phase(Phase::LoadingSettlement, SweepAction::LoadSettlement),
            },
            (Phase::LoadingSettlement, Event::SettlementLoaded(settlement)) => {
                let phase = Phase::AwaitingFindings { is_settled: settlement.is_some() };
                let action = settlement.map_or(SweepAction::CheckSource, SweepAction::SettlePair);
                self.enter_phase(phase, action)
            }
            (Phase::AwaitingFindings { is_settled }, Event::FindingsReceived(Ok(findings))) => {
                let action = SweepAction::FinishSweep { source_findings: findings, is_settled };
                self.enter_phase(Phase::Finishing, action)
            }
            (Phase::AwaitingPage { .. }, Event::PageReceived(Err(error)))
            | (Phase::AwaitingFindings { .. }, Event::FindingsReceived(Err(error))) => {
                let action = SweepAction::RecordError(error.clone());
                self.enter_phase(Phase::RecordingError(error), action)
            }
            (Phase::RecordingError(error), Event::ErrorRecorded) => {
                SweepAction::EndPass(Err(error))
            }
            (phase, event) => unreachable!("sweep event {event:?} is invalid in phase {phase:?}"),
        }
    }

    fn handle_claim(&mut self, claim: SweepClaim) -> SweepAction {
        match claim {
            SweepClaim::NotDue(delay) => {
                self.enter_phase(Phase::Sleeping, SweepAction::Sleep(delay))
            }
            SweepClaim::NeedsSync => {
                self.enter_phase(Phase::SendingMarker, SweepAction::SendSyncMarker)
            }
            SweepClaim::Join { known_since } => {
                let phase = Phase::AwaitingPage { from_cursor: None };
                self.enter_phase(phase, SweepAction::JoinPair { known_since })
            }
            SweepClaim::List { cursor } => self.request_page(cursor),
        }
    }

    fn wait_for_marker(&mut self) -> SweepAction {
        let delay = self.sync_delay;
        self.sync_delay = (2 * delay).min(MAX_SYNC_DELAY);
        self.enter_phase(Phase::Sleeping, SweepAction::Sleep(delay))
    }

    fn request_page(&mut self, cursor: String) -> SweepAction {
        let phase = Phase::AwaitingPage { from_cursor: Some(cursor.clone()) };
        self.enter_phase(phase, SweepAction::ListPage { cursor })
    }

    fn enter_phase(&mut self, phase: Phase, action: SweepAction) -> SweepAction {
        self.phase = phase;
        action
    }
}
