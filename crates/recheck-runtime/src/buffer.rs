//! A bounded buffer between callers that must not block and a broker that may be unavailable.

use std::{
    collections::VecDeque,
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use metrics::Counter;
use recheck_core::limits::BATCH_IDS;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{RetrySupervisor, ShutdownSignal};

const CAPACITY_BYTES: usize = 8 * 1024 * 1024;

/// A FIFO queue of items to send to the broker. Items that exceed its capacity are dropped, which
/// is safe because the re-check recovers their messages.
#[derive(Debug)]
pub struct Buffer<T> {
    dropped_counter: Counter,
    get_heap_size: fn(&T) -> usize,
    state: Mutex<BufferState<T>>,
    push_notification: Notify,
}

#[derive(Debug)]
struct BufferState<T> {
    items: VecDeque<T>,
    size_bytes: usize,
}

impl<T: Clone> Buffer<T> {
    /// Creates an empty buffer. `name` is the `buffer` label of `recheck_buffer_dropped_total`, and
    /// `get_heap_size` returns the number of heap bytes that an item owns.
    pub fn new(name: &'static str, get_heap_size: fn(&T) -> usize) -> Self {
        Self {
            dropped_counter: metrics::counter!("recheck_buffer_dropped_total", "buffer" => name),
            get_heap_size,
            state: Mutex::new(BufferState { items: VecDeque::new(), size_bytes: 0 }),
            push_notification: Notify::new(),
        }
    }

    /// Appends `items` without blocking, and drops those that exceed the capacity.
    pub fn push(&self, items: impl IntoIterator<Item = T>) {
        let mut state = self.lock_state();
        for item in items {
            let size_bytes = state.size_bytes + self.compute_item_size(&item);
            if size_bytes > CAPACITY_BYTES {
                self.dropped_counter.increment(1);
            } else {
                state.size_bytes = size_bytes;
                state.items.push_back(item);
            }
        }
        self.push_notification.notify_one();
    }

    /// Returns the buffered items that match `predicate`, including those in flight.
    pub fn find_items(&self, predicate: impl Fn(&T) -> bool) -> Vec<T> {
        self.lock_state().items.iter().filter(|item| predicate(item)).cloned().collect()
    }

    /// Passes the items to `send_batch`, and retries until each has been sent.
    ///
    /// Batches that are not full are at least `min_interval` apart, so an isolated item is sent
    /// immediately and a continuous stream is batched. Once `shutdown` is requested, this returns
    /// when the buffer is empty or `send_batch` fails.
    pub async fn forward_batches<F, E>(
        &self,
        min_interval: Duration,
        mut supervisor: RetrySupervisor,
        shutdown: ShutdownSignal,
        mut send_batch: impl FnMut(Vec<T>) -> F,
    ) where
        F: Future<Output = Result<(), E>>,
        E: Error + Send + Sync,
    {
        let mut next_send_time = Instant::now();
        loop {
            shutdown.run_until_shutdown(self.wait_for_batch(next_send_time)).await;
            next_send_time = Instant::now() + min_interval;
            let batch: Vec<T> = self.lock_state().items.iter().take(BATCH_IDS).cloned().collect();
            let item_count = batch.len();
            if item_count == 0 {
                return;
            }
            match send_batch(batch).await {
                Ok(()) => {
                    self.remove_oldest_items(item_count);
                    supervisor.record_success();
                }
                Err(_) if shutdown.is_requested() => return,
                Err(error) => supervisor.record_failure_and_wait(&error, &shutdown).await,
            }
        }
    }

    async fn wait_for_batch(&self, next_send_time: Instant) {
        while self.lock_state().items.is_empty() {
            self.push_notification.notified().await;
        }
        if Instant::now() < next_send_time && self.lock_state().items.len() < BATCH_IDS {
            sleep_until(next_send_time).await;
        }
    }

    fn remove_oldest_items(&self, item_count: usize) {
        let mut state = self.lock_state();
        let freed_bytes: usize =
            state.items.drain(..item_count).map(|item| self.compute_item_size(&item)).sum();
        state.size_bytes -= freed_bytes;
    }

    fn compute_item_size(&self, item: &T) -> usize {
        size_of::<T>() + (self.get_heap_size)(item)
    }

    fn lock_state(&self) -> MutexGuard<'_, BufferState<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, io};

    use tokio::time::sleep;

    use super::*;

    const MIN_INTERVAL: Duration = Duration::from_millis(100);

    #[test]
    fn full_buffer_drops_the_newest_items() {
        let buffer = Buffer::new("test", |_: &u32| CAPACITY_BYTES / 4);
        buffer.push(1..=9);
        assert_eq!(buffer.find_items(|_| true), [1, 2, 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn batches_respect_min_interval_and_drain_at_shutdown() {
        let buffer = Buffer::new("test", |_: &u32| 0);
        let shutdown = ShutdownSignal::default();
        let start = Instant::now();
        let mut batches = Vec::new();
        let supervisor = RetrySupervisor::new("test", "buffer");
        let forwarding =
            buffer.forward_batches(MIN_INTERVAL, supervisor, shutdown.clone(), |batch| {
                batches.push((start.elapsed().as_millis(), batch));
                ready(Ok::<_, io::Error>(()))
            });
        let pushing = async {
            for item in 1..=4 {
                buffer.push([item]);
                sleep(Duration::from_millis(40)).await;
            }
            shutdown.request_shutdown();
        };
        tokio::join!(forwarding, pushing);
        assert_eq!(batches, [(0, vec![1]), (100, vec![2, 3]), (160, vec![4])]);
    }

    #[tokio::test(start_paused = true)]
    async fn failed_batch_is_retried_until_shutdown() {
        let buffer = Buffer::new("test", |_: &u32| 0);
        buffer.push([1]);
        let shutdown = ShutdownSignal::default();
        let mut attempt_count = 0;
        let supervisor = RetrySupervisor::new("test", "buffer");
        let send_batch = |_| {
            attempt_count += 1;
            if attempt_count == 3 {
                shutdown.request_shutdown();
            }
            ready(Err(io::Error::other("injected failure")))
        };
        buffer.forward_batches(MIN_INTERVAL, supervisor, shutdown.clone(), send_batch).await;
        assert_eq!(attempt_count, 3);
        assert_eq!(buffer.find_items(|_| true), [1]);
    }
}
