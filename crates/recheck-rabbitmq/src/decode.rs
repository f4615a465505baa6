//! Decodes AMQP deliveries. Any client can publish to a queue, so no content is trusted.

use bytes::Bytes;
use lapin::BasicProperties;
use recheck_core::format_error_chain;
use recheck_proto::WireMessage;
use recheck_transport::{
    CallbackContent, CallbackDelivery, CallbackQueue, DeadLetteredMessage, DeliveryId,
    MessageDelivery,
};

use crate::{
    properties::{FirstDeath, decode_first_death, decode_message, is_from_recheck_producer},
    topology::Topology,
};

#[derive(Debug)]
pub(crate) struct AmqpDelivery {
    pub(crate) id: DeliveryId,
    pub(crate) is_redelivered: bool,
    pub(crate) body: Bytes,
    pub(crate) properties: BasicProperties,
}

impl AmqpDelivery {
    pub(crate) fn into_message_delivery(self) -> MessageDelivery {
        let message = decode_message(&self.properties, self.body);
        MessageDelivery {
            id: self.id,
            is_redelivered: self.is_redelivered,
            messages: message.map(|message| vec![message]).map_err(|error| error.to_string()),
        }
    }

    pub(crate) fn into_callback_delivery(
        self,
        queue: CallbackQueue,
        topology: &Topology,
    ) -> CallbackDelivery {
        let mut death = None;
        let content = match queue {
            CallbackQueue::Reports => self.decode_body().map(CallbackContent::Report),
            CallbackQueue::DueTickets => self.decode_body().map(CallbackContent::Ticket),
            CallbackQueue::DeadLetters => {
                death = decode_first_death(&self.properties);
                self.decode_dead_letter(death.as_ref(), topology).map(CallbackContent::DeadLettered)
            }
        };
        let source_queue = death
            .map_or_else(|| topology.build_callback_queue(queue).name, |death| death.queue_name);
        CallbackDelivery { id: self.id, source_queue, body: self.body, content }
    }

    fn decode_body<T: WireMessage>(&self) -> Result<T, String> {
        let content_type = self.properties.content_type().as_ref().map(|text| text.as_str());
        T::from_bytes(content_type, &self.body).map_err(|error| format_error_chain(&error))
    }

    fn decode_dead_letter(
        &self,
        death: Option<&FirstDeath>,
        topology: &Topology,
    ) -> Result<DeadLetteredMessage, String> {
        let message =
            decode_message(&self.properties, Bytes::new()).map_err(|error| match death {
                // The broker's reasons are single words. A sentence comes from a consumer that forwarded
                // the delivery without its original properties, and is more precise than `error`.
                Some(death) if death.reason.contains(' ') => death.reason.clone(),
                _ => error.to_string(),
            })?;
        let death = death.ok_or("the dead letter has no x-first-death-queue header")?;
        let id = message.envelope.id;
        let error = format!("the broker dead-lettered it: {}", death.reason);
        match topology.find_pair_by_queue(&death.queue_name) {
            Some(pair) if is_from_recheck_producer(&self.properties) => {
                Ok(DeadLetteredMessage { pair, id, attempt: message.attempt, error })
            }
            _ => Err(format!("{error}; its id is {id:?}")),
        }
    }
}
