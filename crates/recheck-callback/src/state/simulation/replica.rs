//! A replica of the callback service.
//!
//! It drives the same [`RepairMachine`] and [`SweepMachine`] as the workers, one action per step,
//! so it can crash or stall between any two calls to the ledger, the broker or the producer.

use rand::RngExt;
use recheck_transport::{
    QueueStats,
    drain::{QueueDepthDetector, SYNC_MARKER},
};

use super::{broker::requeue_front, world::World};
use crate::state::{
    DiscoveredMessage, HeldEntrySnapshot, RepairAction, RepairEvent, RepairMachine, ReportEvent,
    SweepAction, SweepEvent, SweepMachine, Timestamp, order::OrderPlan,
};

const REPORT_PREFETCH: usize = 16;

pub(super) struct CallbackReplica {
    pub(super) unacknowledged_reports: Vec<ReportEvent>,
    replica_id: String,
    unavailable_until: Timestamp,
    repair_machine: RepairMachine,
    /// The result of the last repair action, which the machine has not received yet.
    next_repair_event: Option<RepairEvent>,
    sweep_machine: SweepMachine,
    next_sweep_event: Option<SweepEvent>,
    sweep_sleeps_until: Timestamp,
    /// A plan from a snapshot that may be stale by the time that it is applied.
    order_plan: Option<OrderPlan>,
}

impl CallbackReplica {
    pub(super) fn new(world: &mut World) -> Self {
        Self {
            unacknowledged_reports: Vec::new(),
            replica_id: world.rng.random::<u64>().to_string(),
            unavailable_until: world.now,
            repair_machine: RepairMachine::new(&world.settings),
            next_repair_event: None,
            sweep_machine: SweepMachine::default(),
            next_sweep_event: None,
            sweep_sleeps_until: world.now,
            order_plan: None,
        }
    }

    pub(super) fn run_step(&mut self, world: &mut World) {
        let workers = [
            Self::consume_reports,
            Self::consume_tickets,
            Self::advance_repair,
            Self::advance_sweep,
            Self::advance_order_recovery,
        ];
        for advance_worker in workers {
            if world.now < self.unavailable_until {
                return;
            } else if world.should_crash() {
                return self.simulate_crash(world);
            } else if !world.should_stall() {
                advance_worker(self, world);
            }
        }
    }

    /// Stops as on `SIGTERM`, which lets the current repair pass finish.
    pub(super) fn simulate_shutdown(&mut self, world: &mut World) {
        while self.next_repair_event.is_some() {
            self.advance_repair(world);
        }
        self.simulate_crash(world);
    }

    fn simulate_crash(&mut self, world: &mut World) {
        requeue_front(&mut world.broker.report_queue, self.unacknowledged_reports.drain(..));
        *self = Self { unavailable_until: world.pick_future_time(), ..Self::new(world) };
    }

    fn consume_reports(&mut self, world: &mut World) {
        let reports = &mut self.unacknowledged_reports;
        let queue = &mut world.broker.report_queue;
        reports.extend(queue.drain(..queue.len().min(REPORT_PREFETCH)));
        if reports.is_empty() || world.should_stall() {
            return;
        }
        let ids = reports.iter().filter_map(ReportEvent::get_message_id);
        world.ledger.update_pair(world.now, ids, |changes| {
            changes.apply_report_events(reports, Some(&world.settings), &QueueDepthDetector);
        });
        if world.should_crash() {
            return self.simulate_crash(world);
        }
        self.unacknowledged_reports.clear();
    }

    fn consume_tickets(&mut self, world: &mut World) {
        let queue = &mut world.broker.ticket_queue;
        while let Some(ticket) = queue.pop_front_if(|ticket| ticket.due_time <= world.now) {
            let messages = [DiscoveredMessage::new(ticket.id.clone(), None)];
            world.ledger.update_pair(world.now, [&ticket.id], |changes| {
                changes.record_discovered_messages(&messages, &world.settings);
            });
        }
    }

    fn advance_repair(&mut self, world: &mut World) {
        let event = self.next_repair_event.take().unwrap_or(RepairEvent::PassStarted);
        let action = self.repair_machine.handle_event(event);
        self.next_repair_event = perform_repair_action(action, &self.replica_id, world);
    }

    fn advance_sweep(&mut self, world: &mut World) {
        if world.now < self.sweep_sleeps_until {
            return;
        }
        let event = self.next_sweep_event.take().unwrap_or(SweepEvent::PassStarted);
        let action = self.sweep_machine.handle_event(event);
        if let SweepAction::Sleep(delay) = action {
            self.sweep_sleeps_until = world.now + delay;
        }
        self.next_sweep_event = perform_sweep_action(action, world);
    }

    fn advance_order_recovery(&mut self, world: &mut World) {
        let pair_state = &world.ledger.pair_state;
        if let Some(plan) = self.order_plan.take() {
            let ids = plan.releases.iter().map(|release| &release.id);
            world.ledger.update_pair(world.now, ids, |changes| {
                changes.release_held_entries(&plan.releases);
            });
        } else if pair_state.counts.held > 0 && world.rng.random_bool(0.2) {
            let snapshot = HeldEntrySnapshot {
                entries: world.ledger.entries.clone(),
                swept_to: pair_state.sweep.complete_to,
                now: world.now,
            };
            self.order_plan = Some(snapshot.plan_releases(&world.settings));
        }
    }
}

/// Returns the action's result, or `None` at the end of the pass.
fn perform_repair_action(
    action: RepairAction,
    replica_id: &str,
    world: &mut World,
) -> Option<RepairEvent> {
    let World { now, ref settings, ref mut ledger, ref mut broker, .. } = *world;
    Some(match action {
        RepairAction::LoadSummary => {
            RepairEvent::SummaryLoaded(Some(ledger.load_summary(now).into()))
        }
        // The simulated consumers read the pause state from the ledger.
        RepairAction::SetPauseFlag { .. } => RepairEvent::PauseFlagUpdated,
        RepairAction::SampleQueue => RepairEvent::QueueSampled(QueueStats {
            ready_count: broker.work_queue.len() as u32,
            consumer_count: world.subscribed_consumer_count,
        }),
        RepairAction::ApplySample(sample) => {
            RepairEvent::SampleApplied(ledger.update_pair(now, [], |changes| {
                changes.apply_queue_sample(sample, settings, &QueueDepthDetector)
            }))
        }
        RepairAction::SendMarker(marker) => {
            broker.report_queue.push_back(ReportEvent::DrainMarker(marker));
            RepairEvent::MarkerSent
        }
        RepairAction::LeaseDueEntries => {
            let ids = ledger.list_redeliverable_ids(now);
            RepairEvent::EntriesLeased(
                ledger.update_pair(now, &ids, |changes| {
                    changes.lease_due_entries(replica_id, settings)
                }),
            )
        }
        RepairAction::RequestRedelivery(requests) => {
            RepairEvent::ProducerResponded(world.redeliver_messages(requests))
        }
        RepairAction::RecordResults { results, error } => {
            ledger.update_pair(now, results.iter().map(|result| &result.request.id), |changes| {
                changes.apply_redelivery_results(replica_id, &results, settings);
                changes.set_producer_error(error.as_ref());
            });
            RepairEvent::ResultsRecorded
        }
        RepairAction::EndPass(_) => return None,
    })
}

/// Returns the action's result, or `None` at the end of the pass.
fn perform_sweep_action(action: SweepAction, world: &mut World) -> Option<SweepEvent> {
    let World { now, ref settings, ref mut ledger, ref mut broker, .. } = *world;
    Some(match action {
        SweepAction::ClaimSweep => {
            SweepEvent::ClaimAttempted(
                ledger.update_pair(now, [], |changes| changes.claim_sweep(settings)),
            )
        }
        SweepAction::SendSyncMarker => {
            broker.report_queue.push_back(ReportEvent::DrainMarker(SYNC_MARKER));
            SweepEvent::MarkerSent
        }
        SweepAction::Sleep(_) => SweepEvent::SleepEnded,
        SweepAction::JoinPair { .. } => SweepEvent::PageReceived(world.join_pair()),
        SweepAction::ListPage { cursor } => SweepEvent::PageReceived(world.list_messages(&cursor)),
        SweepAction::ApplyPage { from_cursor, page } => {
            let ids = page.messages.iter().map(|message| &message.id);
            let has_advanced = ledger.update_pair(now, ids, |changes| {
                changes.apply_sweep_page(from_cursor.as_deref(), &page, settings)
            });
            SweepEvent::PageApplied { has_advanced }
        }
        SweepAction::LoadSettlement => SweepEvent::SettlementLoaded(ledger.load_settlement()),
        SweepAction::SettlePair(_) | SweepAction::CheckSource => {
            SweepEvent::FindingsReceived(world.check_producer_available().map(|()| Vec::new()))
        }
        SweepAction::RecordError(error) => {
            ledger.update_pair(now, [], |changes| changes.set_producer_error(Some(&error)));
            SweepEvent::ErrorRecorded
        }
        SweepAction::FinishSweep { source_findings, is_settled } => {
            ledger
                .update_pair(now, [], |changes| changes.finish_sweep(&source_findings, is_settled));
            SweepEvent::SweepFinished
        }
        SweepAction::EndPass(_) => return None,
    })
}
