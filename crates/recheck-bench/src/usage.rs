//! Measures the elapsed time, CPU time, WAL volume and memory of a run, using Linux's `/proc`.

use std::{collections::BTreeMap, fs, process, time::Instant};

use anyhow::{Context, Result};
use recheck_testkit::Process;
use serde::Serialize;

use crate::{
    case::Case,
    environment::{Environment, Servers},
};

const MICROS_PER_CLOCK_TICK: f64 = 10_000.0;

/// The measurements of one run. The field names are the keys of the `--json` output.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Sample {
    /// Messages per second.
    pub(crate) rate: f64,
    pub(crate) cpu_micros_per_message: BTreeMap<&'static str, f64>,
    pub(crate) wal_bytes_per_message: Option<f64>,
    pub(crate) peak_megabytes: BTreeMap<&'static str, f64>,
    /// The latency from the scheduled time of an order's insert to the end of the handler's insert.
    pub(crate) p99_millis: Option<f64>,
}

/// A running Recheck service, and its name in the report.
pub(crate) struct ServiceProcess {
    pub(crate) name: &'static str,
    pub(crate) process: Process,
}

/// The processes that a CPU time covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CpuScope {
    Process,
    /// The process and all its descendants, including those that have exited.
    ProcessTree,
}

/// Measures the CPU time that a process uses after the timer starts.
pub(crate) struct CpuTimer {
    process_id: u32,
    scope: CpuScope,
    initial_micros: f64,
}

impl CpuTimer {
    pub(crate) fn start(process_id: u32, scope: CpuScope) -> Self {
        Self { process_id, scope, initial_micros: read_cpu_micros(process_id, scope) }
    }

    pub(crate) fn read_elapsed_micros(&self) -> f64 {
        read_cpu_micros(self.process_id, self.scope) - self.initial_micros
    }
}

/// A measurement in progress.
pub(crate) struct UsageMeter {
    started_at: Instant,
    initial_wal_position: Option<i64>,
    cpu_timers: BTreeMap<&'static str, CpuTimer>,
}

impl UsageMeter {
    pub(crate) async fn start(
        servers: &Servers,
        environment: &Environment,
        case: &Case,
        services: &[ServiceProcess],
    ) -> Result<Self> {
        fs::write("/proc/self/clear_refs", "5")
            .context("failed to reset the peak RSS through /proc/self/clear_refs")?;
        let mut cpu_timers = BTreeMap::new();
        for ServiceProcess { name, process } in services {
            cpu_timers.insert(*name, CpuTimer::start(process.get_id(), CpuScope::Process));
        }
        cpu_timers.insert("application", CpuTimer::start(process::id(), CpuScope::Process));
        for (name, process_id) in [
            ("broker", servers.rabbitmq.get_process_id()),
            ("database", servers.get_database_process_id(case.engine)),
        ] {
            if let Some(process_id) = process_id {
                cpu_timers.insert(name, CpuTimer::start(process_id, CpuScope::ProcessTree));
            }
        }
        let initial_wal_position = environment.fetch_wal_position().await?;
        Ok(Self { started_at: Instant::now(), initial_wal_position, cpu_timers })
    }

    pub(crate) async fn collect_sample(
        self,
        environment: &Environment,
        message_count: u64,
        latencies_micros: Vec<i64>,
    ) -> Result<Sample> {
        let message_count = message_count as f64;
        let rate = message_count / self.started_at.elapsed().as_secs_f64();
        let p99_millis = compute_p99_millis(latencies_micros);
        let cpu_micros_per_message = self
            .cpu_timers
            .iter()
            .map(|(&name, timer)| (name, timer.read_elapsed_micros() / message_count))
            .collect();
        let wal_bytes_per_message = environment
            .fetch_wal_position()
            .await?
            .zip(self.initial_wal_position)
            .map(|(end, start)| (end - start) as f64 / message_count);
        let peak_megabytes = self
            .cpu_timers
            .iter()
            .filter(|(_, timer)| timer.scope == CpuScope::Process)
            .map(|(&name, timer)| (name, read_peak_megabytes(timer.process_id)))
            .collect();
        Ok(Sample {
            rate,
            cpu_micros_per_message,
            wal_bytes_per_message,
            peak_megabytes,
            p99_millis,
        })
    }
}

/// Excludes the first sixth as warm-up, during which channels open and statements are prepared.
fn compute_p99_millis(mut latencies_micros: Vec<i64>) -> Option<f64> {
    latencies_micros.drain(..latencies_micros.len() / 6);
    latencies_micros.sort_unstable();
    let p99_micros = latencies_micros.get(latencies_micros.len() * 99 / 100)?;
    Some(*p99_micros as f64 / 1000.0)
}

fn read_cpu_micros(process_id: u32, scope: CpuScope) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process_id}/stat")).unwrap_or_default();
    // `utime`, `stime`, `cutime` and `cstime` start at index 11 after the command name.
    let time_fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11);
    let sum_fields = |field_count| {
        let ticks = time_fields.take(field_count).filter_map(|field| field.parse::<f64>().ok());
        ticks.sum::<f64>() * MICROS_PER_CLOCK_TICK
    };
    match scope {
        CpuScope::Process => sum_fields(2),
        CpuScope::ProcessTree => {
            let child_ids = list_child_process_ids(process_id).into_iter();
            sum_fields(4) + child_ids.map(|child_id| read_cpu_micros(child_id, scope)).sum::<f64>()
        }
    }
}

fn list_child_process_ids(parent_id: u32) -> Vec<u32> {
    let path = format!("/proc/{parent_id}/task/{parent_id}/children");
    let child_ids = fs::read_to_string(path).unwrap_or_default();
    child_ids.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

/// Returns the peak resident set size, or NaN if the process has exited.
pub(crate) fn read_peak_megabytes(process_id: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().trim_end_matches(" kB").parse::<f64>().ok()
    });
    kibibytes.unwrap_or(f64::NAN) * 1024.0 / 1e6
}
