use std::{collections::VecDeque, sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use recheck_core::settings::PairSettings;
use serde_json::{Value, json};

use super::*;
use crate::conformance::TransportFixture;

fn build_pair_settings() -> Arc<PairSettings> {
    let settings = TransportFixture::build_config("memory:", "test").resolve().unwrap();
    settings.pairs.into_values().next().unwrap()
}

fn parse_time(time_of_day: &str) -> DateTime<Utc> {
    format!("2026-03-04T{time_of_day}Z").parse().unwrap()
}

/// The stored JSON of round 7, which started at 05:00:00.
fn build_stored_json(phase: Value) -> Value {
    json!({
        "evidence": "2026-03-04T04:00:00Z",
        "serial": 7,
        "began": "2026-03-04T05:00:00Z",
        "phase": phase,
    })
}

/// Loads `stored`, applies `event` at 05:00:10, and returns the new stored JSON.
fn apply_to_stored(stored: Value, event: DrainEvent<'_>) -> Value {
    let mut state: DrainState = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(&state).unwrap(), stored);
    assert_eq!(state.drained_before, Some(parse_time("04:00:00")));
    assert_eq!(state.round_number, 7);
    QueueDepthDetector.handle_event(&mut state, event, parse_time("05:00:10"));
    serde_json::to_value(&state).unwrap()
}

#[test]
fn golden_stored_phases_load_and_advance() {
    let pair = &*build_pair_settings();
    let build_sample_event = |ready_count| DrainEvent::Sampled {
        pair,
        sample: QueueSample {
            stats: QueueStats { ready_count, consumer_count: 1 },
            round_number: 7,
            sampled_after: parse_time("05:00:09"),
            earliest_due: parse_time("04:30:00"),
        },
    };
    let opening = |sent| json!({"opening": {"left": 40, "sent": sent}});
    let counting = |left| json!({"counting": {"left": left}});
    let settling = |until| json!({"settling": {"until": until}});
    let closing = |sent| json!({"closing": {"sent": sent}});
    let expired = "2026-03-04T05:00:01Z";
    let recent = "2026-03-04T05:00:09Z";
    let now = "2026-03-04T05:00:10Z";
    let future = "2026-03-04T05:00:10.300Z";
    for (phase, event, expected_phase) in [
        (opening(expired), build_sample_event(32), opening(now)),
        (opening(recent), build_sample_event(32), opening(recent)),
        (opening(recent), DrainEvent::MarkerReceived(14), counting(40)),
        (counting(40), DrainEvent::DeliveriesSettled { count: 3 }, counting(37)),
        (counting(40), build_sample_event(0), settling(future)),
        (settling(future), build_sample_event(0), settling(future)),
        (settling(recent), build_sample_event(0), closing(now)),
        (closing(recent), build_sample_event(0), closing(recent)),
        (closing(expired), build_sample_event(0), closing(now)),
    ] {
        let actual = apply_to_stored(build_stored_json(phase), event);
        assert_eq!(actual, build_stored_json(expected_phase));
    }
    let finished =
        apply_to_stored(build_stored_json(closing(recent)), DrainEvent::MarkerReceived(15));
    let mut expected = build_stored_json(json!("idle"));
    expected["evidence"] = expected["began"].clone();
    assert_eq!(finished, expected);
}

#[test]
fn cancelled_round_ignores_its_end_marker() {
    let stored = build_stored_json(json!({"closing": {"sent": "2026-03-04T05:00:09Z"}}));
    let mut state: DrainState = serde_json::from_value(stored).unwrap();
    state.cancel_round();
    for marker in [SYNC_MARKER, 15, 17] {
        let event = DrainEvent::MarkerReceived(marker);
        QueueDepthDetector.handle_event(&mut state, event, parse_time("05:00:10"));
    }
    assert_eq!(state.drained_before, Some(parse_time("04:00:00")));
}

#[derive(Debug, Clone, Copy)]
enum ModelStep {
    Publish(usize),
    Consume(usize),
    Sample,
    ReadReport,
    LoseMarker,
}

/// A FIFO queue whose consumer reports each delivery at once, and the report queue behind it.
struct QueueModel {
    pair: Arc<PairSettings>,
    state: DrainState,
    now: DateTime<Utc>,
    /// The publication time of each ready delivery.
    ready: VecDeque<DateTime<Utc>>,
    /// Each unread report, with the publication time of the delivery that it settles.
    reports: VecDeque<(DrainEvent<'static>, Option<DateTime<Utc>>)>,
}

impl QueueModel {
    fn run_step(&mut self, step: ModelStep) {
        self.now += Duration::from_millis(200);
        match step {
            ModelStep::Publish(count) => self.ready.extend(vec![self.now; count]),
            ModelStep::Consume(count) => {
                let settled = self.ready.drain(..count.min(self.ready.len()));
                let event = DrainEvent::DeliveriesSettled { count: 1 };
                self.reports.extend(settled.map(|published_at| (event, Some(published_at))));
            }
            ModelStep::Sample => self.sample_queue(),
            ModelStep::ReadReport => {
                for (event, _) in self.reports.drain(..self.reports.len().min(8)) {
                    QueueDepthDetector.handle_event(&mut self.state, event, self.now);
                }
            }
            ModelStep::LoseMarker => self.reports.retain(|(_, published)| published.is_some()),
        }
    }

    fn sample_queue(&mut self) {
        let sample = QueueSample {
            stats: QueueStats { ready_count: self.ready.len() as u32, consumer_count: 1 },
            round_number: self.state.round_number,
            sampled_after: self.now,
            earliest_due: DateTime::UNIX_EPOCH,
        };
        let event = DrainEvent::Sampled { sample, pair: &self.pair };
        if let Some(DrainAction::SendMarker(marker)) =
            QueueDepthDetector.handle_event(&mut self.state, event, self.now)
        {
            self.reports.push_back((DrainEvent::MarkerReceived(marker), None));
        }
    }

    fn find_oldest_unreported(&self) -> Option<DateTime<Utc>> {
        let unread = self.reports.iter().filter_map(|(_, published_at)| *published_at);
        unread.chain(self.ready.iter().copied()).min()
    }
}

fn generate_step() -> impl Strategy<Value = ModelStep> {
    prop_oneof![
        3 => (1..20usize).prop_map(ModelStep::Publish),
        4 => (1..20usize).prop_map(ModelStep::Consume),
        6 => Just(ModelStep::Sample),
        6 => Just(ModelStep::ReadReport),
        1 => Just(ModelStep::LoseMarker),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn drain_is_never_detected_early_and_is_detected_under_steady_load(
        steps in vec(generate_step(), 0..150),
    ) {
        let mut model = QueueModel {
            pair: build_pair_settings(),
            state: DrainState::default(),
            now: parse_time("05:00:00"),
            ready: VecDeque::new(),
            reports: VecDeque::new(),
        };
        let random_end = model.now + Duration::from_millis(200) * steps.len() as u32;
        let steady_load =
            [ModelStep::Consume(4), ModelStep::Publish(3), ModelStep::Sample, ModelStep::ReadReport];
        let mut all_steps = steps.into_iter().chain(steady_load.into_iter().cycle().take(4000));
        while model.state.drained_before < Some(random_end) {
            let Some(step) = all_steps.next() else {
                return Err(TestCaseError::fail("no round completed under steady load"));
            };
            model.run_step(step);
            let oldest = model.find_oldest_unreported();
            prop_assert!(oldest.is_none() || oldest > model.state.drained_before);
        }
    }
}
