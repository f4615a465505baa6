//! Consumes the report, ticket and dead-letter queues into the ledger.
//!
//! A delivery is acknowledged only after its content has committed. It may therefore be applied
//! twice, which the state layer tolerates.

mod parse;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use recheck_core::{MessageId, Pair, Settings, limits::BATCH_IDS};
use recheck_runtime::{Clock, RetrySupervisor, ShutdownSignal};
use recheck_transport::{CallbackDelivery, CallbackQueue, QueueMonitor, Subscriber, Subscription};

use self::parse::{ParsedDelivery, parse_content};
use super::WorkerError;
use crate::{
    ledger::{EntrySelection, Ledger, LedgerError},
    state::{DiscoveredMessage, PairChangeSet, ReportEvent},
};

const PREFETCH: u16 = 128;
const MAX_IDS_PER_TRANSACTION: usize = 4 * BATCH_IDS;

type CallbackSubscription = Box<dyn Subscription<CallbackDelivery>>;

pub(super) struct IntakeWorker {
    pub(super) queue: CallbackQueue,
    pub(super) settings: Arc<Settings>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) subscriber: Arc<dyn Subscriber>,
    /// Supplies each pair's drain detector.
    pub(super) queue_monitor: Arc<dyn QueueMonitor>,
    pub(super) clock: Clock,
}

impl IntakeWorker {
    pub(super) async fn run_until_shutdown(
        self,
        mut supervisor: RetrySupervisor,
        shutdown: ShutdownSignal,
    ) {
        while let Some(subscribed) = shutdown.run_until_shutdown(self.open_subscription()).await {
            let result = match subscribed {
                Ok(subscription) => {
                    self.consume_queue(subscription, &mut supervisor, &shutdown).await
                }
                Err(error) => Err(error),
            };
            if let Err(error) = result {
                supervisor.record_failure_and_wait(&error, &shutdown).await;
            }
        }
    }

    async fn open_subscription(&self) -> Result<CallbackSubscription, WorkerError> {
        // Probe the ledger first. A replica that cannot reach it must not prefetch deliveries that
        // another replica could record.
        self.ledger.count_dead_letters().await?;
        Ok(self.subscriber.subscribe_to_callback_queue(self.queue, PREFETCH).await?)
    }

    async fn consume_queue(
        &self,
        mut subscription: CallbackSubscription,
        supervisor: &mut RetrySupervisor,
        shutdown: &ShutdownSignal,
    ) -> Result<(), WorkerError> {
        supervisor.mark_ready();
        while let Some(result) =
            shutdown.run_until_shutdown(subscription.wait_for_deliveries()).await
        {
            result?;
            let deliveries = subscription.take_deliveries().await?;
            let delivery_ids: Vec<_> = deliveries.iter().map(|delivery| delivery.id).collect();
            self.record_deliveries(deliveries).await?;
            subscription.acknowledge_deliveries(&delivery_ids).await?;
            supervisor.record_success();
        }
        // If this fails, the broker at worst redelivers what has already been recorded.
        subscription.close().await.ok();
        Ok(())
    }

    async fn record_deliveries(
        &self,
        deliveries: Vec<CallbackDelivery>,
    ) -> Result<(), LedgerError> {
        let mut events_by_pair: BTreeMap<Pair, Vec<ReportEvent>> = BTreeMap::new();
        let mut messages_by_pair: BTreeMap<Pair, Vec<DiscoveredMessage>> = BTreeMap::new();
        let now = self.clock.now();
        for CallbackDelivery { source_queue, body, content, .. } in deliveries {
            let parsed = content.and_then(|content| {
                parse_content(content, &self.settings, now).map_err(|error| error.to_string())
            });
            match parsed {
                Ok(ParsedDelivery::Report { pair, events }) => {
                    events_by_pair.entry(pair).or_default().extend(events);
                }
                Ok(ParsedDelivery::Ticket { pairs, messages }) => {
                    for pair in pairs {
                        messages_by_pair.entry(pair).or_default().extend_from_slice(&messages);
                    }
                }
                Err(error) => self.ledger.insert_dead_letter(&source_queue, &error, &body).await?,
            }
        }
        self.apply_in_batches(
            &events_by_pair,
            ReportEvent::get_message_id,
            |pair, changes, events| {
                let settings = self.settings.pairs.get(pair).map(Arc::as_ref);
                changes.apply_report_events(
                    events,
                    settings,
                    self.queue_monitor.get_drain_detector(pair),
                );
            },
        )
        .await?;
        self.apply_in_batches(
            &messages_by_pair,
            |message| Some(&message.id),
            |pair, changes, messages| {
                changes.record_discovered_messages(messages, &self.settings.pairs[pair]);
            },
        )
        .await
    }

    /// Applies each pair's items in order. Each transaction divides [`MAX_IDS_PER_TRANSACTION`]
    /// equally among the pairs that have items left, so that one large pair delays no other.
    async fn apply_in_batches<T: Sync>(
        &self,
        items_by_pair: &BTreeMap<Pair, Vec<T>>,
        get_message_id: fn(&T) -> Option<&MessageId>,
        apply_items: impl Fn(&Pair, &mut PairChangeSet, &[T]) + Sync,
    ) -> Result<(), LedgerError> {
        let mut remaining: BTreeMap<_, _> =
            items_by_pair.iter().map(|(pair, items)| (pair, items.as_slice())).collect();
        while !remaining.is_empty() {
            let max_items_per_pair = MAX_IDS_PER_TRANSACTION.div_ceil(remaining.len());
            let mut batches = BTreeMap::new();
            let mut selections = BTreeMap::new();
            for (&pair, items) in &mut remaining {
                let batch =
                    items.split_off(..max_items_per_pair.min(items.len())).unwrap_or_default();
                batches.insert(pair, batch);
                let ids = batch.iter().filter_map(get_message_id).collect();
                selections.insert(pair, EntrySelection::Ids(ids));
            }
            self.ledger
                .update_pairs(selections, &mut |pair, changes| {
                    apply_items(pair, changes, batches[pair])
                })
                .await?;
            remaining.retain(|_, items| !items.is_empty());
        }
        Ok(())
    }
}
