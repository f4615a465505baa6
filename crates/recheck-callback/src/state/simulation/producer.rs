//! The application that writes messages, and the producer that publishes and lists them.

use std::collections::BTreeMap;

use rand::RngExt;
use recheck_core::{Envelope, MessageId};
use recheck_proto::Outcome;

use super::{
    broker::{DelayedTicket, Delivery},
    world::World,
};
use crate::state::{
    DiscoveredMessage, ProducerCallError, RedeliveryRequest, RedeliveryResult, SweepPage,
    Timestamp, fixtures::create_producer_error,
};

const SWEEP_PAGE_SIZE: usize = 5;
const KEY_COUNT: usize = 3;

pub(super) struct SourceMessage {
    pub(super) envelope: Envelope,
    /// The handler fails the attempts from 1 to this number.
    pub(super) failure_count: u32,
}

#[derive(Default)]
pub(super) struct SimulatedProducer {
    pub(super) messages: BTreeMap<MessageId, SourceMessage>,
    /// The messages that predate the pair. No sweep lists them.
    pub(super) backfill_ids: Vec<MessageId>,
    /// The due time of each delayed message, which is not visible before then.
    pub(super) delayed_due_times: Vec<Timestamp>,
    pub(super) unavailable_until: Timestamp,
    /// The ids in commit order. A sweep cursor is an index into this list.
    committed_ids: Vec<MessageId>,
    last_id_by_key: [Option<MessageId>; KEY_COUNT],
}

impl World {
    /// Commits no message, one message or a burst.
    pub(super) fn generate_traffic(&mut self) {
        let is_burst = self.rng.random_bool(0.005);
        let message_count = if is_burst { 20 } else { usize::from(self.rng.random_bool(0.08)) };
        for _ in 0..message_count {
            if !self.settings.topic.ordered && self.rng.random_bool(0.1) {
                let due_time = self.pick_future_time();
                self.producer.delayed_due_times.push(due_time);
            } else {
                self.commit_message();
            }
        }
    }

    pub(super) fn publish_due_delayed_messages(&mut self) {
        if self.now < self.producer.unavailable_until {
            return;
        }
        let due_times = &mut self.producer.delayed_due_times;
        for _ in 0..due_times.extract_if(.., |due_time| *due_time <= self.now).count() {
            self.commit_message();
        }
    }

    /// Adds a random message to the source without publishing it.
    pub(super) fn write_message(&mut self) -> MessageId {
        let id: MessageId = self.rng.random::<u64>().to_string().parse().unwrap();
        let failure_count = if self.rng.random_bool(0.2) { self.rng.random_range(1..6) } else { 0 };
        let last_id = &mut self.producer.last_id_by_key[self.rng.random_range(0..KEY_COUNT)];
        let mut envelope = Envelope::new(id.clone(), Vec::new(), self.now);
        envelope.predecessor_id =
            last_id.replace(id.clone()).filter(|_| self.settings.topic.ordered);
        envelope.expires = self.roll_fault(0.1).then(|| self.pick_future_time());
        self.producer.messages.insert(id.clone(), SourceMessage { envelope, failure_count });
        id
    }

    /// The producer may crash before it publishes the message or before it sends the ticket.
    fn commit_message(&mut self) {
        let id = self.write_message();
        self.producer.committed_ids.push(id.clone());
        if !self.roll_fault(0.1) {
            let predecessor_id = self.producer.messages[&id].envelope.predecessor_id.clone();
            let id = id.clone();
            self.publish_delivery(Delivery { id, attempt: 1, predecessor_id, is_discarded: false });
        }
        if !self.roll_fault(0.2) {
            let due_time = self.now + self.settings.topic.recheck_after;
            self.broker.ticket_queue.push_back(DelayedTicket { id, due_time });
        }
    }

    pub(super) fn check_producer_available(&self) -> Result<(), ProducerCallError> {
        if self.now < self.producer.unavailable_until {
            Err(create_producer_error())
        } else {
            Ok(())
        }
    }

    /// Serves the `Join` RPC.
    pub(super) fn join_pair(&self) -> Result<SweepPage, ProducerCallError> {
        self.check_producer_available()?;
        Ok(SweepPage {
            messages: Vec::new(),
            cursor: "0".into(),
            has_more: true,
            complete_to: None,
        })
    }

    /// Serves the `List` RPC.
    pub(super) fn list_messages(&self, cursor: &str) -> Result<SweepPage, ProducerCallError> {
        self.check_producer_available()?;
        let start_index: usize = cursor.parse().unwrap();
        let ids = self.producer.committed_ids.iter().skip(start_index).take(SWEEP_PAGE_SIZE);
        let envelopes = ids.map(|id| &self.producer.messages[id].envelope);
        let messages: Vec<_> = envelopes
            .map(|envelope| DiscoveredMessage::new(envelope.id.clone(), Some(envelope.created)))
            .collect();
        let has_more = messages.len() == SWEEP_PAGE_SIZE;
        let cursor = (start_index + messages.len()).to_string();
        Ok(SweepPage { messages, cursor, has_more, complete_to: (!has_more).then_some(self.now) })
    }

    /// Serves the `Redeliver` RPC. The response may be lost after the messages were published.
    pub(super) fn redeliver_messages(
        &mut self,
        requests: Vec<RedeliveryRequest>,
    ) -> Result<Vec<RedeliveryResult>, ProducerCallError> {
        self.check_producer_available()?;
        let results = requests.into_iter().map(|request| {
            let outcome = self.redeliver_message(&request);
            RedeliveryResult { request, outcome, detail: String::new() }
        });
        let results = results.collect();
        if self.should_crash() { Err(create_producer_error()) } else { Ok(results) }
    }

    fn redeliver_message(&mut self, request: &RedeliveryRequest) -> Outcome {
        let envelope = &self.producer.messages[&request.id].envelope;
        // In an ordered topic the consumer must still receive the message, to unblock its key.
        if envelope.is_expired(self.now) && !self.settings.topic.ordered {
            return Outcome::Expired;
        }
        let delivery = Delivery {
            id: request.id.clone(),
            attempt: request.attempt,
            predecessor_id: envelope.predecessor_id.clone().filter(|_| !request.ignore_predecessor),
            is_discarded: request.is_discarded,
        };
        if self.publish_delivery(delivery) { Outcome::Sent } else { Outcome::Refused }
    }
}
