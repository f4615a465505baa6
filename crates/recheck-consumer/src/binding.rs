//! Type erasure for handlers, batch handlers, effects and sinks.

use std::{marker::PhantomData, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use recheck_sql::{AnyTx, DefaultEngine, Engine, Tx};
use recheck_transport::ReceivedMessage;
use serde::de::DeserializeOwned;

use crate::{BatchHandler, Effect, Failure, Handler, Message};

/// The interface through which the executor calls every kind of handler.
#[async_trait]
pub(crate) trait BatchProcessor: Send + Sync {
    async fn process_batch(
        &self,
        tx: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandlerKind {
    /// Processes one message in the inbox transaction.
    SingleMessage,
    /// Processes up to `batch_size` messages in the inbox transaction.
    Batch,
    /// Processes one message without a transaction.
    Effect,
}

impl HandlerKind {
    pub(crate) fn requires_transaction(self) -> bool {
        self != Self::Effect
    }
}

#[derive(Clone)]
pub(crate) struct ErasedHandler {
    pub(crate) processor: Arc<dyn BatchProcessor>,
    pub(crate) kind: HandlerKind,
}

/// A handler together with the decoder for its message bodies.
pub struct Binding<DB = DefaultEngine> {
    pub(crate) handler: ErasedHandler,
    engine: PhantomData<fn(DB)>,
}

type BodyDecoder<T> = fn(&Bytes) -> Result<T, Failure>;

impl<DB: Engine> Binding<DB> {
    /// Binds a handler of JSON bodies.
    pub fn json<T: DeserializeOwned + Send + Sync + 'static>(handler: impl Handler<T, DB>) -> Self {
        Self::from_handler(SingleMessageAdapter(handler), decode_json, HandlerKind::SingleMessage)
    }

    /// Binds a batch handler of JSON bodies.
    pub fn json_batch<T: DeserializeOwned + Send + Sync + 'static>(
        handler: impl BatchHandler<T, DB>,
    ) -> Self {
        Self::from_handler(handler, decode_json, HandlerKind::Batch)
    }

    /// Binds a handler of raw bodies.
    pub fn bytes(handler: impl Handler<Bytes, DB>) -> Self {
        Self::from_handler(SingleMessageAdapter(handler), clone_bytes, HandlerKind::SingleMessage)
    }

    /// Binds a batch handler of raw bodies.
    pub fn bytes_batch(handler: impl BatchHandler<Bytes, DB>) -> Self {
        Self::from_handler(handler, clone_bytes, HandlerKind::Batch)
    }

    /// Binds an effect of JSON bodies.
    pub fn json_effect<T: DeserializeOwned + Send + Sync + 'static>(
        effect: impl Effect<T>,
    ) -> Self {
        Self::new(EffectAdapter { effect, decoder: decode_json }, HandlerKind::Effect)
    }

    /// Binds an effect of raw bodies.
    pub fn bytes_effect(effect: impl Effect<Bytes>) -> Self {
        Self::new(EffectAdapter { effect, decoder: clone_bytes }, HandlerKind::Effect)
    }

    /// Returns whether the handler runs in the inbox transaction.
    #[doc(hidden)]
    pub fn needs_tx(&self) -> bool {
        self.handler.kind.requires_transaction()
    }

    fn from_handler<T: Send + Sync + 'static>(
        handler: impl BatchHandler<T, DB>,
        decoder: BodyDecoder<T>,
        kind: HandlerKind,
    ) -> Self {
        Self::new(TransactionAdapter { handler, decoder, engine: PhantomData }, kind)
    }

    fn new(processor: impl BatchProcessor + 'static, kind: HandlerKind) -> Self {
        let handler = ErasedHandler { processor: Arc::new(processor), kind };
        Self { handler, engine: PhantomData }
    }
}

impl<DB> Clone for Binding<DB> {
    fn clone(&self) -> Self {
        Self { handler: self.handler.clone(), engine: PhantomData }
    }
}

fn decode_json<T: DeserializeOwned>(body: &Bytes) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|error| Failure::permanent(format!("cannot decode the body as JSON: {error}")))
}

fn clone_bytes(body: &Bytes) -> Result<Bytes, Failure> {
    Ok(body.clone())
}

fn decode_batch<T>(
    batch: &[&Arc<ReceivedMessage>],
    decoder: BodyDecoder<T>,
) -> Result<Vec<Message<T>>, Failure> {
    batch
        .iter()
        .map(|&received| {
            let decoded_body = decoder(&received.envelope.body)?;
            Ok(Message { decoded_body, received: Arc::clone(received) })
        })
        .collect()
}

/// Adapts a [`Handler`] to [`BatchHandler`]. The scheduler gives it batches of one message.
struct SingleMessageAdapter<H>(H);

impl<T: Sync, DB: Engine, H: Handler<T, DB>> BatchHandler<T, DB> for SingleMessageAdapter<H> {
    async fn handle(&self, tx: &mut Tx<DB>, messages: &[Message<T>]) -> Result<(), Failure> {
        let Self(handler) = self;
        for message in messages {
            handler.handle(tx, message).await?;
        }
        Ok(())
    }
}

struct TransactionAdapter<H, T, DB> {
    handler: H,
    decoder: BodyDecoder<T>,
    engine: PhantomData<fn(DB)>,
}

#[async_trait]
impl<T: Send + Sync, DB: Engine, H: BatchHandler<T, DB>> BatchProcessor
    for TransactionAdapter<H, T, DB>
{
    async fn process_batch(
        &self,
        tx: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        let tx = DB::downcast_tx(tx).ok_or_else(|| {
            Failure::unavailable(format!("the handler requires an inbox on {}", DB::NAME))
        })?;
        if batch.is_empty() {
            return Ok(());
        }
        self.handler.handle(tx, &decode_batch(batch, self.decoder)?).await
    }
}

struct EffectAdapter<E, T> {
    effect: E,
    decoder: BodyDecoder<T>,
}

#[async_trait]
impl<T: Send + Sync, E: Effect<T>> BatchProcessor for EffectAdapter<E, T> {
    async fn process_batch(
        &self,
        _: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        for message in decode_batch(batch, self.decoder)? {
            self.effect.handle(&message).await?;
        }
        Ok(())
    }
}
