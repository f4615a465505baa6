//! Fault injection.

use rand::{RngExt, seq::IndexedRandom};

use super::{
    broker::SimulatedBroker, consumer::SimulatedConsumer, replica::CallbackReplica, world::World,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultProfile {
    /// Loss, duplication, stalls and crashes are possible at every step.
    AllFaults,
    /// Services are slow or shut down gracefully, and nothing is lost.
    OutagesOnly,
    NoFaults,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    StopConsumer,
    StopReplica,
    StopProducer,
    TogglePause,
    PurgeWorkQueue,
    PurgeReportQueue,
    PurgeTicketQueue,
    DuplicateReports,
    ReverseReports,
    ClearReorderBuffer,
    CrashConsumer,
    Rewind,
    Backfill,
    WipeBroker,
}

impl Fault {
    /// Every variant, with the outages first.
    const ALL: [Self; 14] = [
        Self::StopConsumer,
        Self::StopReplica,
        Self::StopProducer,
        Self::TogglePause,
        Self::PurgeWorkQueue,
        Self::PurgeReportQueue,
        Self::PurgeTicketQueue,
        Self::DuplicateReports,
        Self::ReverseReports,
        Self::ClearReorderBuffer,
        Self::CrashConsumer,
        Self::Rewind,
        Self::Backfill,
        Self::WipeBroker,
    ];
    const OUTAGE_COUNT: usize = 4;
}

impl World {
    /// Returns `true` with `probability` under [`FaultProfile::AllFaults`], and never otherwise.
    pub(super) fn roll_fault(&mut self, probability: f64) -> bool {
        self.fault_profile == FaultProfile::AllFaults && self.rng.random_bool(probability)
    }

    pub(super) fn should_crash(&mut self) -> bool {
        self.roll_fault(0.004)
    }

    pub(super) fn should_stall(&mut self) -> bool {
        self.roll_fault(0.3)
    }

    /// Injects one random fault of the current profile, in 4% of the calls.
    pub(super) fn inject_fault(
        &mut self,
        consumers: &mut [SimulatedConsumer],
        replicas: &mut [CallbackReplica],
    ) {
        let candidates = match self.fault_profile {
            FaultProfile::AllFaults => &Fault::ALL[..],
            FaultProfile::OutagesOnly => &Fault::ALL[..Fault::OUTAGE_COUNT],
            FaultProfile::NoFaults => &[],
        };
        if self.rng.random_bool(0.04)
            && let Some(&fault) = candidates.choose(&mut self.rng)
        {
            self.apply_fault(fault, consumers, replicas);
            if std::env::var_os("SEED").is_some() {
                println!("{}: {fault:?}; {:?}", self.now, self.ledger.pair_state);
            }
        }
    }

    fn apply_fault(
        &mut self,
        fault: Fault,
        consumers: &mut [SimulatedConsumer],
        replicas: &mut [CallbackReplica],
    ) {
        let consumer_index = self.rng.random_range(0..consumers.len());
        let replica_index = self.rng.random_range(0..replicas.len());
        let reports = &mut self.broker.report_queue;
        match fault {
            Fault::StopConsumer => consumers[consumer_index].simulate_shutdown(self),
            Fault::StopReplica => replicas[replica_index].simulate_shutdown(self),
            Fault::StopProducer => self.producer.unavailable_until = self.pick_future_time(),
            Fault::TogglePause => self.toggle_pause(),
            Fault::PurgeWorkQueue => self.broker.work_queue.clear(),
            Fault::PurgeReportQueue => reports.clear(),
            Fault::PurgeTicketQueue => self.broker.ticket_queue.clear(),
            Fault::DuplicateReports => reports.extend(reports.clone()),
            Fault::ReverseReports => reports.make_contiguous().reverse(),
            Fault::ClearReorderBuffer => self.inbox.reorder_buffer.clear(),
            Fault::CrashConsumer => consumers[consumer_index].simulate_crash(self),
            Fault::Rewind => self.rewind_recent_confirmations(),
            Fault::Backfill => self.backfill_page(),
            Fault::WipeBroker => {
                self.broker = SimulatedBroker::default();
                consumers.iter_mut().for_each(|consumer| consumer.in_flight.clear());
                replicas.iter_mut().for_each(|replica| replica.unacknowledged_reports.clear());
            }
        }
    }
}
