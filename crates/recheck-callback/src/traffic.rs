//! Recent samples of each pair's counts, for the charts. Each replica keeps its own, in memory.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Mutex, PoisonError},
};

use recheck_core::Pair;

use crate::{
    model::{PairCounts, SystemStatus, TrafficPoint},
    state::Timestamp,
};

/// 30 minutes at the default sampling interval.
const MAX_SAMPLES_PER_PAIR: usize = 360;

#[derive(Default)]
pub(crate) struct TrafficHistory {
    samples_by_pair: Mutex<BTreeMap<Pair, VecDeque<Sample>>>,
}

struct Sample {
    time: Timestamp,
    backlog: u64,
    counts: PairCounts,
}

/// The times of two consecutive samples.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    start: Timestamp,
    end: Timestamp,
}

/// The traffic of one [`Interval`], summed over pairs.
#[derive(Default)]
struct IntervalTotals {
    backlog: u64,
    confirmed_count: u64,
    redelivered_count: u64,
    /// The number of confirmations that contribute to `total_latency_ms`.
    timed_count: u64,
    total_latency_ms: u64,
}

impl TrafficHistory {
    /// Appends a sample for each configured pair in `status`.
    pub(crate) fn record_status(&self, status: &SystemStatus) {
        let mut samples_by_pair =
            self.samples_by_pair.lock().unwrap_or_else(PoisonError::into_inner);
        for pair_status in status.pairs.iter().filter(|pair_status| pair_status.producer.is_some())
        {
            let samples = samples_by_pair.entry(pair_status.pair.clone()).or_default();
            if samples.len() == MAX_SAMPLES_PER_PAIR {
                samples.pop_front();
            }
            let backlog = pair_status.get_backlog();
            samples.push_back(Sample { time: status.as_of, backlog, counts: pair_status.counts });
        }
    }

    /// Returns one point for each sampling interval, oldest first, summed over the pairs for which
    /// `is_selected` returns `true`.
    pub(crate) fn compute_points(&self, is_selected: impl Fn(&Pair) -> bool) -> Vec<TrafficPoint> {
        let samples_by_pair = self.samples_by_pair.lock().unwrap_or_else(PoisonError::into_inner);
        let mut totals_by_interval: BTreeMap<Interval, IntervalTotals> = BTreeMap::new();
        for (_, samples) in samples_by_pair.iter().filter(|(pair, _)| is_selected(pair)) {
            for (previous, current) in samples.iter().zip(samples.iter().skip(1)) {
                let interval = Interval { start: previous.time, end: current.time };
                totals_by_interval.entry(interval).or_default().add_difference(previous, current);
            }
        }
        totals_by_interval.iter().map(|(interval, totals)| totals.to_point(*interval)).collect()
    }
}

impl IntervalTotals {
    fn add_difference(&mut self, previous: &Sample, current: &Sample) {
        // The subtraction saturates because a rewind decreases `confirmed`.
        let add_increase = |total: &mut u64, get_count: fn(&PairCounts) -> u64| {
            let increase = get_count(&current.counts).saturating_sub(get_count(&previous.counts));
            *total = total.saturating_add(increase);
        };
        self.backlog += current.backlog;
        add_increase(&mut self.confirmed_count, |counts| counts.confirmed);
        add_increase(&mut self.redelivered_count, |counts| counts.redelivered);
        add_increase(&mut self.timed_count, |counts| counts.timed);
        add_increase(&mut self.total_latency_ms, |counts| counts.delay_ms);
    }

    fn to_point(&self, interval: Interval) -> TrafficPoint {
        let seconds = (interval.end - interval.start).as_seconds_f64().max(0.001);
        TrafficPoint {
            at: interval.end,
            throughput: self.confirmed_count as f64 / seconds,
            backlog: self.backlog,
            delay_seconds: (self.timed_count > 0)
                .then(|| self.total_latency_ms as f64 / self.timed_count as f64 / 1000.0),
            redeliveries: self.redelivered_count as f64 / seconds,
        }
    }
}
