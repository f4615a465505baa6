//! Measures how fast the three standalone services recover purged and parked messages.

use std::time::Instant;

use anyhow::Result;
use recheck_proto::{Failure, Report};
use recheck_rabbitmq::RabbitMqTransport;
use recheck_transport::PublisherFactory;

use crate::{
    case::{Case, ConsumerKind, ProducerKind},
    environment::{Environment, Servers},
    report::compute_median,
    workload::DEFAULT_NOTE_BYTES,
};

const MESSAGE_COUNT: u64 = 100_000;
const FAILURES_PER_REPORT: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scenario {
    /// The consumer drains a backlog. The other scenarios are compared with this one.
    Drain,
    /// The queue is purged, and the callback service has the messages redelivered.
    Redeliver,
    /// The messages are parked, and then replayed.
    Replay,
}

impl Scenario {
    const ALL: [Self; 3] = [Self::Drain, Self::Redeliver, Self::Replay];

    fn get_label(self) -> &'static str {
        match self {
            Self::Drain => "queued, and drained",
            Self::Redeliver => "purged, from the first redelivery",
            Self::Replay => "parked, and replayed",
        }
    }
}

/// Creates an environment for `recheck producer` and an `sql` sink, and runs `recheck setup`.
pub(crate) async fn create_standalone_environment(servers: &Servers) -> Result<Environment> {
    let case = Case::new("", ProducerKind::Standalone, ConsumerKind::SqlSink, &[]);
    let environment = Environment::new(servers, &case).await?;
    environment.run_command("setup").await?;
    Ok(environment)
}

/// Each round runs every scenario in one environment, with [`MESSAGE_COUNT`] messages each.
pub(crate) async fn run_suite(servers: &Servers, round_count: u8) -> Result<()> {
    let mut seconds_by_scenario = Scenario::ALL.map(|_| Vec::new());
    for _ in 0..round_count {
        let environment = create_standalone_environment(servers).await?;
        let transport = environment.create_transport("bench")?;
        let services =
            [environment.spawn_service("producer shop")?, environment.spawn_service("callback")?];
        let mut order_count = 0;
        for (scenario, seconds) in Scenario::ALL.into_iter().zip(&mut seconds_by_scenario) {
            seconds.push(measure_scenario(&environment, &transport, scenario, order_count).await?);
            order_count += MESSAGE_COUNT;
        }
        drop(services);
        environment.verify_and_clean_up(order_count, order_count).await?;
    }
    println!("| 100,000 messages | Seconds | Against draining |\n|---|---:|---:|");
    let [drain_seconds, ..] = &seconds_by_scenario;
    for (scenario, seconds) in Scenario::ALL.into_iter().zip(&seconds_by_scenario) {
        let median_seconds = compute_median(seconds.iter().copied());
        let ratios = drain_seconds.iter().zip(seconds).map(|(drain, seconds)| drain / seconds);
        println!(
            "| {} | {median_seconds:.1} | {:.2}x |",
            scenario.get_label(),
            compute_median(ratios)
        );
    }
    Ok(())
}

/// Returns the duration in seconds. `previous_count` orders are already confirmed.
async fn measure_scenario(
    environment: &Environment,
    transport: &RabbitMqTransport,
    scenario: Scenario,
    previous_count: u64,
) -> Result<f64> {
    let first_id = previous_count + 1;
    let total_count = previous_count + MESSAGE_COUNT;
    environment.insert_orders(first_id..=total_count, DEFAULT_NOTE_BYTES).await?;
    environment
        .wait_for_all_pairs(|pair| {
            pair.depth >= Some(MESSAGE_COUNT as u32) && pair.counts.pending == MESSAGE_COUNT
        })
        .await?;
    if scenario != Scenario::Drain {
        transport.purge_pair_queue(&environment.get_first_pair()?.pair).await?;
    }
    if scenario == Scenario::Replay {
        report_permanent_failures(transport, first_id).await?;
        environment.wait_for_counts(|counts| counts.parked == MESSAGE_COUNT).await?;
    }
    let consumer = environment.spawn_service("consumer billing")?;
    environment
        .wait_for_all_pairs(|pair| {
            pair.replicas > Some(0) || pair.counts.confirmed > previous_count
        })
        .await?;
    if scenario == Scenario::Redeliver {
        environment.wait_for_counts(|counts| counts.redelivered > 0).await?;
    }

    let started_at = Instant::now();
    if scenario == Scenario::Replay {
        environment.run_command("parked replay --all").await?;
    }
    environment.wait_for_counts(|counts| counts.confirmed >= total_count).await?;
    let seconds = started_at.elapsed().as_secs_f64();
    consumer.terminate().await?;
    Ok(seconds)
}

/// Makes the callback service park [`MESSAGE_COUNT`] messages, starting at `first_id`.
async fn report_permanent_failures(transport: &RabbitMqTransport, first_id: u64) -> Result<()> {
    let publisher = transport.create_report_publisher();
    let build_failure = |id: u64| Failure {
        id: id.to_string(),
        error: "the card was declined".to_owned(),
        permanent: true,
        ..Failure::default()
    };
    for start_id in (first_id..first_id + MESSAGE_COUNT).step_by(FAILURES_PER_REPORT as usize) {
        let report = Report {
            topic: "orders".into(),
            consumer: "billing".into(),
            failures: (start_id..start_id + FAILURES_PER_REPORT).map(build_failure).collect(),
            ..Report::default()
        };
        publisher.send_report(&report).await?;
    }
    Ok(())
}
