//! Compares the effects with the committed messages. It reads only the application's `committed`
//! and `effects` tables, and uses none of Recheck's code.

use std::{collections::HashMap, fmt};

use super::{SAMPLING_PAIR, list_pairs};
use crate::TestDatabase;

/// The result of a chaos run.
#[derive(Debug, Default)]
pub struct ChaosReport {
    pub committed_count: i64,
    pub effect_count: usize,
    pub fault_count: usize,
    pub redelivered_count: i64,
    /// Committed messages without an effect, counted once for each consumer that lacks one.
    pub lost_count: usize,
    /// Effects of a message after its first effect.
    pub duplicate_count: usize,
    /// Effects whose id was never committed, or whose body differs from the committed body.
    pub unexpected_count: usize,
    /// In an ordered run, effects that follow a later version of their key.
    pub out_of_order_count: i64,
    pub parked_count: i64,
}

impl ChaosReport {
    /// Returns whether every guarantee held.
    pub fn is_success(&self) -> bool {
        self.lost_count == 0
            && self.duplicate_count == 0
            && self.unexpected_count == 0
            && self.out_of_order_count == 0
            && self.parked_count == 0
    }
}

/// The output of `make chaos`. Its labels are the column names in `docs/guarantees.md`.
impl fmt::Display for ChaosReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Verdict")
            .field("committed", &self.committed_count)
            .field("effects", &self.effect_count)
            .field("faults", &self.fault_count)
            .field("redelivered", &self.redelivered_count)
            .field("lost", &self.lost_count)
            .field("doubled", &self.duplicate_count)
            .field("invented", &self.unexpected_count)
            .field("misordered", &self.out_of_order_count)
            .field("parked", &self.parked_count)
            .finish()
    }
}

/// Returns the number of effects that all pairs would have if none shed messages.
pub(super) async fn count_expected_effects(shop_db: &TestDatabase) -> i64 {
    let mut expected_count = 0;
    for pair in list_pairs() {
        let (topic, _) = pair.split_once('/').unwrap();
        let sql = format!("SELECT count(*) FROM committed WHERE topic = '{topic}'");
        expected_count += shop_db.fetch_scalar(&sql).await;
    }
    expected_count
}

/// Counts the lost, duplicate and unexpected effects. The sampling pair must lack exactly
/// `shed_count` effects; any difference counts as lost.
pub(super) async fn check_effects(
    shop_db: &TestDatabase,
    consumer_db: &TestDatabase,
    shed_count: i64,
) -> ChaosReport {
    let mut report = ChaosReport {
        committed_count: shop_db.fetch_scalar("SELECT count(*) FROM committed").await,
        ..ChaosReport::default()
    };
    for pair in list_pairs() {
        let (topic, consumer) = pair.split_once('/').unwrap();
        let messages_sql = format!("SELECT id, body FROM committed WHERE topic = '{topic}'");
        let effects_sql = format!(
            "SELECT id, body FROM effects WHERE topic = '{topic}' AND consumer = '{consumer}'"
        );
        let messages = shop_db.fetch_rows(&messages_sql).await;
        let effects = consumer_db.fetch_rows(&effects_sql).await;
        let mut effect_counts: HashMap<String, usize> =
            messages.into_iter().map(|message| (message, 0)).collect();
        for effect in &effects {
            *effect_counts.get_mut(effect).unwrap_or(&mut report.unexpected_count) += 1;
        }
        let missing_count = effect_counts.values().filter(|&&count| count == 0).count();
        let expected_missing_count =
            if pair == SAMPLING_PAIR { shed_count.unsigned_abs() as usize } else { 0 };
        report.effect_count += effects.len();
        report.lost_count += missing_count.abs_diff(expected_missing_count);
        report.duplicate_count +=
            effect_counts.values().map(|count| count.saturating_sub(1)).sum::<usize>();
    }
    report
}

/// Counts the effects that directly follow a later version of their key. Every id in `effects`
/// must have the form `key:version`.
pub async fn count_out_of_order_effects(consumer_db: &TestDatabase) -> i64 {
    let effects =
        consumer_db.fetch_rows("SELECT topic, consumer, id FROM effects ORDER BY n").await;
    let mut last_versions = HashMap::new();
    let mut out_of_order_count = 0;
    for effect in &effects {
        let (pair_and_key, version) = effect.rsplit_once(':').unwrap();
        let version: i64 = version.parse().unwrap();
        if last_versions.insert(pair_and_key, version) > Some(version) {
            out_of_order_count += 1;
        }
    }
    out_of_order_count
}
