//! Load shedding: the opt-in rule by which a pair closes messages without processing them.

use std::time::Duration;

use crate::MessageId;

/// Selects the messages that a pair sheds. The default sheds none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SheddingPolicy {
    /// The age up to which a message is never shed.
    pub shed_after: Option<Duration>,
    /// The fraction of eligible messages that is still processed.
    pub sample: Option<f64>,
}

impl SheddingPolicy {
    /// Returns whether the message `id` is closed instead of processed at `age`.
    pub fn should_shed(&self, id: &MessageId, age: Duration) -> bool {
        let is_enabled = self.shed_after.is_some() || self.sample.is_some();
        let is_eligible = self.shed_after.is_none_or(|shed_after| age > shed_after);
        is_enabled && is_eligible && hash_to_unit_interval(id) >= self.sample.unwrap_or(0.0)
    }
}

/// Maps `id` into `0..1`. The function must not change, because all replicas and releases must
/// sample the same messages.
fn hash_to_unit_interval(id: &MessageId) -> f64 {
    let mix_byte = |hash: u64, byte: u8| {
        let hash = (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash ^ (hash >> 32)
    };
    let hash = id.as_str().bytes().chain([0]).fold(1, mix_byte);
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts how many of 10,000 messages are shed. Durations are in seconds.
    fn count_shed_messages(shed_after: Option<u64>, sample: Option<f64>, age: u64) -> usize {
        let policy = SheddingPolicy { shed_after: shed_after.map(Duration::from_secs), sample };
        let ids = (0..10_000).map(|number| number.to_string().parse().unwrap());
        ids.filter(|id| policy.should_shed(id, Duration::from_secs(age))).count()
    }

    #[test]
    fn shed_count_follows_shed_after_and_sample() {
        assert_eq!(count_shed_messages(None, None, u64::MAX), 0);
        assert_eq!(count_shed_messages(Some(5), None, 5), 0);
        assert_eq!(count_shed_messages(Some(5), None, 6), 10_000);
        assert_eq!(count_shed_messages(Some(5), Some(0.1), 5), 0);
        assert!((8900..9100).contains(&count_shed_messages(Some(5), Some(0.1), 6)));
        assert!((4850..5150).contains(&count_shed_messages(None, Some(0.5), 0)));
    }
}
