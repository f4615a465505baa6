//! The benchmark application: 16 writers each insert one order per transaction, and the consumer
//! inserts one invoice per order.

mod handler;
mod source;
mod statements;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use chrono::Utc;
use rand::distr::{Alphanumeric, SampleString};
use recheck::source::Envelope;
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

pub(crate) use self::{handler::BillingHandler, source::InMemorySource, statements::ShopDatabase};
use crate::case::{Case, ConsumerKind};

pub(crate) const WRITER_COUNT: u32 = 16;
/// Limits the orders that are written but not handled, in cases where no database applies
/// backpressure.
const MAX_UNHANDLED_ORDERS: u64 = 20_000;
/// The approximate size of an order's JSON without its note.
const ORDER_OVERHEAD_BYTES: usize = 48;
/// The note length that gives a body of about 256 bytes.
pub(crate) const DEFAULT_NOTE_BYTES: usize = 256 - ORDER_OVERHEAD_BYTES;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: i64,
    /// The scheduled time of the insert, in microseconds since the Unix epoch. It is stored in the
    /// `amount` column, from which the handler computes the latency.
    #[serde(rename = "amount")]
    scheduled_at_micros: i64,
    note: String,
}

impl Order {
    /// The order's id is `index + 1`.
    fn new(index: u64, note: &str) -> Self {
        Self {
            id: index.cast_signed() + 1,
            scheduled_at_micros: Utc::now().timestamp_micros(),
            note: note.to_owned(),
        }
    }

    pub(crate) fn to_envelope(&self) -> Result<Envelope> {
        Ok(Envelope::new(self.id.to_string().parse()?, serde_json::to_vec(self)?, Utc::now()))
    }
}

/// Generates incompressible text that pads an order's JSON to about `case.body_bytes`.
fn generate_note(case: &Case) -> Arc<str> {
    Alphanumeric.sample_string(&mut rand::rng(), case.body_bytes - ORDER_OVERHEAD_BYTES).into()
}

/// Stores an order and passes it to the pipeline under test.
pub(crate) trait OrderWriter: Send + Sync + 'static {
    fn write_order(&self, order: Order) -> impl Future<Output = Result<()>> + Send;
}

/// Writes `case.order_count` orders from [`WRITER_COUNT`] concurrent tasks.
pub(crate) async fn write_orders(
    case: &Case,
    handler: &BillingHandler,
    writer: Arc<impl OrderWriter>,
) -> Result<()> {
    let next_index = Arc::new(AtomicU64::new(0));
    let note = generate_note(case);
    let started_at = Instant::now();
    let mut tasks = JoinSet::new();
    for _ in 0..WRITER_COUNT {
        let next_index = next_index.clone();
        let note = note.clone();
        let case = case.clone();
        let handler = handler.clone();
        let writer = writer.clone();
        tasks.spawn(async move {
            while let index = next_index.fetch_add(1, Relaxed)
                && index < case.order_count
            {
                let mut schedule_lag = Duration::ZERO;
                if let Some(target_rate) = case.target_rate {
                    let scheduled_at = started_at + Duration::from_secs(index) / target_rate;
                    sleep_until(scheduled_at).await;
                    schedule_lag = scheduled_at.elapsed();
                } else if case.consumer == ConsumerKind::NoopEffect {
                    handler.wait_until_handled(index.saturating_sub(MAX_UNHANDLED_ORDERS)).await;
                }
                let mut order = Order::new(index, &note);
                order.scheduled_at_micros -= schedule_lag.as_micros() as i64;
                writer.write_order(order).await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}
