//! Isolation of the items that make a batch operation fail.

/// The chunks of a batch that remain to be processed, in input order.
///
/// The first chunk is the whole batch. The caller splits each failed chunk until the failing item
/// is alone in its chunk.
///
/// ```
/// let mut bisection = recheck_runtime::Bisection::new(&[1, 2, -3, 4]);
/// let mut invalid_items = Vec::new();
/// while let Some(chunk) = bisection.next() {
///     match chunk {
///         _ if chunk.iter().all(|item| *item > 0) => {}
///         [item] => invalid_items.push(*item),
///         _ => bisection.split_chunk(chunk),
///     }
/// }
/// assert_eq!(invalid_items, [-3]);
/// ```
#[derive(Debug)]
pub struct Bisection<'a, T> {
    /// A stack whose top is the next chunk.
    pending_chunks: Vec<&'a [T]>,
}

impl<'a, T> Bisection<'a, T> {
    /// Creates a bisection whose only chunk is `items`.
    pub fn new(items: &'a [T]) -> Self {
        Self { pending_chunks: vec![items] }
    }

    /// Schedules the two halves of `chunk` ahead of the other pending chunks. `chunk` must have at
    /// least two items; otherwise the bisection makes no progress.
    pub fn split_chunk(&mut self, chunk: &'a [T]) {
        self.pending_chunks.extend(chunk.chunks(chunk.len().div_ceil(2).max(1)).rev());
    }
}

impl<'a, T> Iterator for Bisection<'a, T> {
    type Item = &'a [T];

    fn next(&mut self) -> Option<&'a [T]> {
        self.pending_chunks.pop()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_item_is_completed_once_in_input_order(items in vec(0..10u8, 0..40)) {
            let mut bisection = Bisection::new(&items);
            let mut completed_items = Vec::new();
            while let Some(chunk) = bisection.next() {
                if chunk.len() > 1 && chunk.contains(&0) {
                    bisection.split_chunk(chunk);
                } else {
                    completed_items.extend_from_slice(chunk);
                }
            }
            prop_assert_eq!(completed_items, items);
        }
    }
}
