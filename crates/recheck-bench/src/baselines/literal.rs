//! The literal re-check baseline: one ticket and one confirmation per message, without batching
//! their ids.
//!
//! It uses Recheck's delay, due and status queues, but with plain messages instead of tickets and
//! reports. The transport exchanges plain messages only through topics and pairs, so each of those
//! queues is configured as the user-managed queue of an alias pair.

use std::sync::{Arc, atomic::AtomicU64};

use anyhow::{Result, anyhow};
use recheck_core::{
    Pair, Settings,
    limits::BATCH_IDS,
    settings::{PairSettings, TopicSettings, UserRoute},
};
use recheck_rabbitmq::RabbitMqTransport;
use recheck_transport::{
    CallbackQueue, MessageDelivery, Subscriber, Subscription, TopologyManager,
};
use sqlx::PgPool;
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    CHANNEL_CAPACITY, execute_for_each_id,
    publisher::{BatchPublisher, parse_order_ids},
};
use crate::{environment::Environment, workload::BillingHandler};

const PREFETCH: u16 = 256;
const INSERT_LEDGER_ROW_SQL: &str = "INSERT INTO ledger VALUES ($1) ON CONFLICT DO NOTHING";
const SELECT_LEDGER_ROW_SQL: &str = "SELECT FROM ledger WHERE id = $1";

/// The alias pairs of the three queues.
pub(super) struct LiteralRecheck {
    delay_alias: Arc<PairSettings>,
    due_alias: Arc<PairSettings>,
    status_alias: Arc<PairSettings>,
}

impl LiteralRecheck {
    /// Declares the queues, and adds their alias pairs to `settings`.
    pub(super) async fn declare_queues(
        environment: &Environment,
        settings: &mut Settings,
    ) -> Result<Self> {
        let transport = environment.create_transport("bench")?;
        transport.create_topology().await?;
        let template = environment.get_first_pair()?;
        let delay_millis = template.topic.recheck_after.as_millis();
        let delay_queue = format!("{}.delay.{delay_millis}", settings.broker.namespace);
        let due_queue = transport.get_callback_queue_name(CallbackQueue::DueTickets);
        let status_queue = transport.get_callback_queue_name(CallbackQueue::Reports);
        Ok(Self {
            delay_alias: add_alias_pair(settings, template, "delay", delay_queue)?,
            due_alias: add_alias_pair(settings, template, "due", due_queue)?,
            status_alias: add_alias_pair(settings, template, "status", status_queue)?,
        })
    }

    pub(super) async fn connect_ticket_publisher(
        &self,
        transport: &RabbitMqTransport,
    ) -> Result<BatchPublisher> {
        BatchPublisher::connect(transport, &self.delay_alias.topic).await
    }

    /// Starts the tasks that publish confirmations, insert them into the ledger, and look up each
    /// due ticket there. `recorded_count` counts the inserts.
    pub(super) async fn start_tasks(
        &self,
        transport: &RabbitMqTransport,
        pool: &PgPool,
        recorded_count: Arc<AtomicU64>,
        handler: &mut BillingHandler,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        let publisher = BatchPublisher::connect(transport, &self.status_alias.topic).await?;
        let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
        handler.confirmation_sender = Some(sender);
        tasks.spawn(publish_confirmations(receiver, publisher));
        for (alias, sql, executed_count) in [
            (&self.status_alias, INSERT_LEDGER_ROW_SQL, recorded_count),
            (&self.due_alias, SELECT_LEDGER_ROW_SQL, Arc::default()),
        ] {
            let subscription = transport.subscribe_to_pair(alias).await?;
            // Subscribing declared a pause queue that the baseline does not use. This call deletes
            // it, and never deletes a user-managed queue.
            transport.delete_pair_queue(&alias.pair).await?;
            tasks.spawn(consume_ids(subscription, pool.clone(), sql, executed_count));
        }
        Ok(())
    }
}

/// Adds a pair whose topic publishes to `queue_name` through the default exchange, and whose
/// subscription consumes that queue.
fn add_alias_pair(
    settings: &mut Settings,
    template: &PairSettings,
    topic_name: &str,
    queue_name: String,
) -> Result<Arc<PairSettings>> {
    let pair = Pair { topic: topic_name.parse()?, consumer: template.pair.consumer.clone() };
    let topic = TopicSettings {
        name: pair.topic.clone(),
        user_route: Some(UserRoute { exchange: String::new(), routing_key: queue_name.clone() }),
        ..TopicSettings::clone(&template.topic)
    };
    let alias = Arc::new(PairSettings {
        pair: pair.clone(),
        topic: Arc::new(topic),
        user_queue: Some(queue_name),
        prefetch: PREFETCH,
        ..template.clone()
    });
    settings.pairs.insert(pair, alias.clone());
    Ok(alias)
}

async fn publish_confirmations(
    mut receiver: mpsc::Receiver<i64>,
    publisher: BatchPublisher,
) -> Result<()> {
    let mut order_ids = Vec::new();
    while receiver.recv_many(&mut order_ids, BATCH_IDS).await > 0 {
        publisher.publish_ids(&order_ids).await?;
        order_ids.clear();
    }
    Ok(())
}

/// Executes `sql` with the id of each delivered message, and then acknowledges the deliveries.
async fn consume_ids(
    mut subscription: Box<dyn Subscription<MessageDelivery>>,
    pool: PgPool,
    sql: &'static str,
    executed_count: Arc<AtomicU64>,
) -> Result<()> {
    loop {
        subscription.wait_for_deliveries().await?;
        let deliveries = subscription.take_deliveries().await?;
        let mut delivery_ids = Vec::with_capacity(deliveries.len());
        let mut messages = Vec::with_capacity(deliveries.len());
        for MessageDelivery { id, messages: decoded, .. } in deliveries {
            messages.extend(decoded.map_err(|error| anyhow!("failed to decode {id:?}: {error}"))?);
            delivery_ids.push(id);
        }
        let order_ids = parse_order_ids(messages.iter().map(|message| &message.envelope));
        execute_for_each_id(&pool, sql, order_ids, &executed_count).await?;
        subscription.acknowledge_deliveries(&delivery_ids).await?;
    }
}
