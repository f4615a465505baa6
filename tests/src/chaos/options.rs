//! The command-line options of `make chaos`.

use super::Fault;
use crate::Engine;

/// Runs steady load under a seeded schedule of faults, then checks every effect
#[derive(clap::Parser)]
pub struct ChaosOptions {
    /// Seed that determines the faults and their order
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Number of messages to commit
    #[arg(long = "messages", default_value_t = 1_000_000)]
    pub message_count: i64,
    /// Minimum number of faults to inject; injection continues until the load ends
    #[arg(long = "faults", default_value_t = 200)]
    pub min_fault_count: usize,
    /// Engine of the producer's and the consumers' databases
    #[arg(long, value_enum, default_value_t = Engine::Postgres)]
    pub engine: Engine,
    /// Make both topics ordered, and send all messages as versions of 100 keys per topic
    #[arg(long = "ordered")]
    pub is_ordered: bool,
    /// Disable one mechanism, to verify that the checker reports a failure
    #[arg(long)]
    pub sabotage: Option<Sabotage>,
    /// Seconds without progress after which the remaining messages count as lost
    #[arg(long = "stall-timeout", default_value_t = 120)]
    pub stall_timeout_seconds: u64,
    /// If not empty, these faults replace the seeded schedule.
    #[arg(skip)]
    pub scripted_faults: Vec<Fault>,
}

/// The mechanism that `--sabotage` disables.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Set `sweep_every` to one hour
    NoSweep,
    /// Delete the inbox rows continuously
    EmptyInbox,
    /// With --ordered: send the same load to unordered topics
    NoOrder,
}
