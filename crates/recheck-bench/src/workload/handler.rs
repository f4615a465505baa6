//! The handler of the embedded consumer.

use std::{
    slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use chrono::Utc;
use recheck::{BatchHandler, Binding, Effect, Failure, Handler, Message, Tx};
use tokio::{sync::mpsc, time::sleep};

use super::{Order, ShopDatabase};
use crate::case::ConsumerKind;

/// Inserts invoices, and records each order's latency in memory, so that progress can be observed
/// without polling the database.
#[derive(Clone, Default)]
pub(crate) struct BillingHandler {
    latencies_micros: Arc<Mutex<Vec<i64>>>,
    /// Receives each handled order's id. Only the literal re-check baseline sets it.
    pub(crate) confirmation_sender: Option<mpsc::Sender<i64>>,
}

impl BillingHandler {
    pub(crate) fn to_binding<DB: ShopDatabase>(&self, consumer: ConsumerKind) -> Binding<DB> {
        match consumer {
            ConsumerKind::PlainHandler => Binding::json(self.clone()),
            ConsumerKind::NoopEffect => Binding::json_effect(self.clone()),
            _ => Binding::json_batch(self.clone()),
        }
    }

    pub(crate) fn lock_latencies(&self) -> MutexGuard<'_, Vec<i64>> {
        self.latencies_micros.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn wait_until_handled(&self, order_count: u64) {
        while (self.lock_latencies().len() as u64) < order_count {
            sleep(Duration::from_millis(5)).await;
        }
    }

    async fn record_handled_orders(&self, orders: &[Message<Order>]) -> Result<(), Failure> {
        let now = Utc::now().timestamp_micros();
        self.lock_latencies().extend(orders.iter().map(|order| now - order.scheduled_at_micros));
        if let Some(sender) = &self.confirmation_sender {
            for order in orders {
                sender.send(order.id).await?;
            }
        }
        Ok(())
    }
}

impl<DB: ShopDatabase> Handler<Order, DB> for BillingHandler {
    async fn handle(&self, tx: &mut Tx<DB>, order: &Message<Order>) -> Result<(), Failure> {
        BatchHandler::handle(self, tx, slice::from_ref(order)).await
    }
}

impl<DB: ShopDatabase> BatchHandler<Order, DB> for BillingHandler {
    async fn handle(&self, tx: &mut Tx<DB>, orders: &[Message<Order>]) -> Result<(), Failure> {
        DB::insert_invoices(tx, orders).await?;
        self.record_handled_orders(orders).await
    }
}

impl Effect<Order> for BillingHandler {
    async fn handle(&self, order: &Message<Order>) -> Result<(), Failure> {
        self.record_handled_orders(slice::from_ref(order)).await
    }
}
