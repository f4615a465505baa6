//! Reports medians and ratios, as a Markdown table and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{case::Case, usage::Sample};

const PROCESS_NAMES: [&str; 6] =
    ["application", "producer", "consumer", "callback", "broker", "database"];

/// A case and its samples, one per round.
pub(crate) struct CaseResult {
    pub(crate) case: Case,
    pub(crate) samples: Vec<Sample>,
}

impl CaseResult {
    pub(crate) fn new(case: Case) -> Self {
        Self { case, samples: Vec::new() }
    }

    pub(crate) fn get_median_rate(&self) -> f64 {
        compute_median(self.samples.iter().map(|sample| sample.rate))
    }

    pub(crate) fn to_json(&self, suite_results: &[Self]) -> Value {
        json!({
            "contender": self.case.name,
            "against": self.compute_ratios(suite_results),
            "runs": self.samples,
        })
    }

    /// Returns an empty string if no sample has the value.
    fn format_median(&self, get_value: impl Fn(&Sample) -> Option<f64>) -> String {
        let median = compute_median(self.samples.iter().filter_map(get_value));
        if median.is_nan() { String::new() } else { format!("{median:.0}") }
    }

    /// Returns the median ratio of this case's rate to that of each baseline. Only samples of the
    /// same round are compared, because a machine's speed drifts between rounds.
    fn compute_ratios(&self, suite_results: &[Self]) -> BTreeMap<&str, f64> {
        let compute_ratio = |baseline: &Self| {
            let rounds = self.samples.iter().zip(&baseline.samples);
            compute_median(rounds.map(|(sample, baseline)| sample.rate / baseline.rate))
        };
        suite_results
            .iter()
            .filter(|result| self.case.baseline_names.contains(&result.case.name))
            .map(|baseline| (baseline.case.name, compute_ratio(baseline)))
            .collect()
    }

    fn format_cells(&self, suite_results: &[Self]) -> Vec<String> {
        let ratios = self.compute_ratios(suite_results);
        let ratios: Vec<_> =
            ratios.iter().map(|(name, ratio)| format!("{ratio:.2}x {name}")).collect();
        let cpu_times = PROCESS_NAMES.map(|name| {
            self.format_median(|sample| sample.cpu_micros_per_message.get(name).copied())
        });
        let mut memory_peaks = Vec::from(
            PROCESS_NAMES
                .map(|name| self.format_median(|sample| sample.peak_megabytes.get(name).copied())),
        );
        memory_peaks.retain(|peak| !peak.is_empty());
        let p99_latency = self.case.target_rate.map(|_| {
            let median = compute_median(self.samples.iter().filter_map(|sample| sample.p99_millis));
            format!("{median:.1}")
        });

        let rate = self.format_median(|sample| Some(sample.rate));
        let mut cells = vec![self.case.name.to_owned(), rate, ratios.join("; ")];
        cells.extend(cpu_times);
        cells.push(self.format_median(|sample| sample.wal_bytes_per_message));
        cells.push(memory_peaks.join(", "));
        cells.push(p99_latency.unwrap_or_default());
        cells
    }
}

/// Returns the upper median, or NaN if `values` is empty.
pub(crate) fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Prints a Markdown table without its empty columns, followed by a blank line.
pub(crate) fn print_table(results: &[CaseResult]) {
    let mut header = Vec::from(["Contender", "A second", "Against"].map(str::to_owned));
    header.extend(PROCESS_NAMES.map(|name| format!("{name}, µs")));
    header.extend(["WAL, B", "Peak MB", "p99, ms"].map(str::to_owned));
    let separator = vec!["---".to_owned(); header.len()];
    let rows: Vec<_> = results.iter().map(|result| result.format_cells(results)).collect();
    let used_columns: Vec<_> = (0..header.len())
        .filter(|&column| rows.iter().any(|row| !row[column].is_empty()))
        .collect();
    if !rows.is_empty() {
        for row in [&header, &separator].into_iter().chain(&rows) {
            let cells: Vec<_> = used_columns.iter().map(|&column| row[column].as_str()).collect();
            println!("| {} |", cells.join(" | "));
        }
    }
    println!();
}
