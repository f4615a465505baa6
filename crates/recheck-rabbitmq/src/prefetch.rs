//! Sizes a subscription's prefetch count to its message sizes.
//!
//! RabbitMQ limits prefetch in messages, not bytes, and lapin buffers everything that it receives.
//! A subscription therefore starts with a small count, and raises it once the bodies prove small.

const INITIAL_COUNT: u16 = 4;
/// With two deliveries, one body is transferred while the other is processed.
const MIN_COUNT: u16 = 2;
/// After this many deliveries the count may grow although the prefetch was never exhausted.
const MIN_DELIVERIES_BEFORE_GROWTH: u64 = 32;
const BUDGET_BYTES: usize = 32 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Prefetch {
    pub(crate) current_count: u16,
    max_count: u16,
}

/// The deliveries received under the current prefetch count.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PrefetchLoad {
    pub(crate) unacknowledged_count: usize,
    pub(crate) unacknowledged_bytes: usize,
    /// Includes the acknowledged deliveries.
    pub(crate) delivery_count: u64,
}

impl Prefetch {
    pub(crate) fn new(max_count: u16) -> Self {
        Self { current_count: INITIAL_COUNT.min(max_count), max_count }
    }

    /// Returns a new prefetch if the current one is far from what `load` allows.
    ///
    /// A resize requeues the deliveries that are in transit. There are none while the prefetch is
    /// exhausted, so growth prefers that moment.
    pub(crate) fn compute_resize(self, load: PrefetchLoad) -> Option<Self> {
        let mean_size = load.unacknowledged_bytes.checked_div(load.unacknowledged_count)?.max(1);
        let target_count = u16::try_from(BUDGET_BYTES / mean_size)
            .unwrap_or(u16::MAX)
            .max(MIN_COUNT)
            .min(self.max_count);
        let is_worth_growing = target_count > self.current_count
            && (target_count == self.max_count || target_count / 2 >= self.current_count);
        let may_grow = load.unacknowledged_count >= self.current_count.into()
            || load.delivery_count > MIN_DELIVERIES_BEFORE_GROWTH;
        let must_shrink =
            target_count <= self.current_count / 2 && load.unacknowledged_bytes > 2 * BUDGET_BYTES;
        (is_worth_growing && may_grow || must_shrink)
            .then_some(Self { current_count: target_count, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_new_count(current_count: u16, count: usize, body_size: usize) -> Option<u16> {
        let load = PrefetchLoad {
            unacknowledged_count: count,
            unacknowledged_bytes: count * body_size,
            delivery_count: 0,
        };
        let resized = Prefetch { current_count, max_count: 256 }.compute_resize(load);
        resized.map(|prefetch| prefetch.current_count)
    }

    #[test]
    fn exhausted_prefetch_grows_up_to_the_byte_budget() {
        assert_eq!(compute_new_count(4, 0, 0), None);
        assert_eq!(compute_new_count(4, 3, 256), None);
        assert_eq!(compute_new_count(256, 256, 256), None);
        assert_eq!(compute_new_count(4, 4, 0), Some(256));
        assert_eq!(compute_new_count(4, 4, 256), Some(256));
        assert_eq!(compute_new_count(4, 4, 1 << 20), Some(32));
        assert_eq!(compute_new_count(4, 4, 15 << 20), None);
        assert_eq!(compute_new_count(32, 32, 900 << 10), None);
    }

    #[test]
    fn prefetch_grows_after_many_deliveries_without_being_exhausted() {
        let load =
            PrefetchLoad { unacknowledged_count: 1, unacknowledged_bytes: 9, delivery_count: 33 };
        let resized = Prefetch::new(128).compute_resize(load);
        assert_eq!(resized.map(|prefetch| prefetch.current_count), Some(128));
    }

    #[test]
    fn prefetch_shrinks_for_many_large_bodies_but_not_for_one() {
        assert_eq!(compute_new_count(256, 1, 15 << 20), None);
        assert_eq!(compute_new_count(256, 17, 4 << 20), Some(8));
    }
}
