//! The pipelines that Recheck is compared with. All use quorum queues, publisher confirms and
//! durable commits, publish in batches, and run Recheck's consumer with its confirmations disabled.
//!
//! - Unprotected: commits, and then publishes from memory.
//! - Textbook outbox: inserts an outbox row in the transaction, publishes, and updates each row's
//!   status.
//! - Relay: inserts an outbox row. A poller locks 500 rows with `SKIP LOCKED`, publishes them and
//!   deletes them.
//! - Literal re-check: for each message, a delayed ticket, a confirmation, a ledger insert and a
//!   ledger lookup.

mod literal;
mod publisher;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use recheck_core::{Envelope, limits::BATCH_IDS};
use recheck_rabbitmq::RabbitMqTransport;
use recheck_sql::AnyConnection;
use recheck_transport::OutgoingMessage;
use sqlx::PgPool;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{
    literal::LiteralRecheck,
    publisher::{BatchPublisher, build_message, parse_order_ids},
};
use crate::{
    case::{Case, ProducerKind, WriteMode},
    environment::Environment,
    workload::{BillingHandler, Order, ShopDatabase},
};

const CREATE_TABLES_SQL: &str =
    "CREATE TABLE outbox (id bigint PRIMARY KEY, body bytea, sent boolean DEFAULT false);
     CREATE TABLE ledger (id bigint PRIMARY KEY)";
const DEQUEUE_SQL: &str = "DELETE FROM outbox WHERE id = ANY(ARRAY(\
    SELECT id FROM outbox ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED)) RETURNING id, body";
const MARK_SENT_SQL: &str = "UPDATE outbox SET sent = true WHERE id = $1";
/// A smaller batch is followed by [`BATCH_LINGER`]. This is also the `LIMIT` of [`DEQUEUE_SQL`].
const FULL_BATCH_SIZE: usize = 500;
const BATCH_LINGER: Duration = Duration::from_millis(20);
const MAX_CONCURRENT_STATEMENTS: usize = 8;
const CHANNEL_CAPACITY: usize = 100_000;

/// The state that the writers of a baseline share.
pub(crate) struct Baseline {
    case: Case,
    committed_sender: mpsc::Sender<Envelope>,
    /// The number of completed status updates (textbook) or ledger inserts (literal).
    recorded_count: Arc<AtomicU64>,
}

/// The work that follows the publish of each batch.
enum PostPublishAction {
    None,
    MarkSent { pool: PgPool, recorded_count: Arc<AtomicU64> },
    PublishTickets(BatchPublisher),
}

impl Baseline {
    /// Creates the baseline's tables, and spawns its background tasks into `tasks`.
    pub(crate) async fn start(
        environment: &Environment,
        case: &Case,
        handler: &mut BillingHandler,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        let mut settings = environment.settings.clone();
        let literal = match case.producer {
            ProducerKind::Literal => {
                Some(LiteralRecheck::declare_queues(environment, &mut settings).await?)
            }
            _ => None,
        };
        let transport = RabbitMqTransport::new(&settings, "shop")?;
        let topic = &environment.get_first_pair()?.topic;
        let publisher = BatchPublisher::connect(&transport, topic).await?;
        let (committed_sender, committed_receiver) = mpsc::channel(CHANNEL_CAPACITY);
        let baseline =
            Self { case: case.clone(), committed_sender, recorded_count: Arc::default() };
        let recorded_count = baseline.recorded_count.clone();

        let action = if let Some(literal) = literal {
            let pool = create_tables(environment).await?;
            let ticket_publisher = literal.connect_ticket_publisher(&transport).await?;
            literal.start_tasks(&transport, &pool, recorded_count, handler, tasks).await?;
            PostPublishAction::PublishTickets(ticket_publisher)
        } else if case.producer == ProducerKind::Relay {
            tasks.spawn(relay_outbox_rows(create_tables(environment).await?, publisher));
            return Ok(baseline);
        } else if case.producer == ProducerKind::Textbook {
            PostPublishAction::MarkSent { pool: create_tables(environment).await?, recorded_count }
        } else {
            PostPublishAction::None
        };
        // A baseline is tuned for the measured quantity: it lingers for throughput, not for latency.
        let linger = if case.target_rate.is_some() { Duration::ZERO } else { BATCH_LINGER };
        tasks.spawn(publish_committed_orders(committed_receiver, publisher, action, linger));
        Ok(baseline)
    }

    pub(crate) async fn write_order<DB: ShopDatabase>(
        &self,
        pool: &sqlx::Pool<DB>,
        order: Order,
    ) -> Result<()> {
        let Case { producer, write_mode, .. } = self.case;
        let envelope = order.to_envelope()?;
        if write_mode == WriteMode::Transaction {
            let mut tx = pool.begin().await?;
            DB::insert_order(&mut tx, &order).await?;
            if let ProducerKind::Textbook | ProducerKind::Relay = producer
                && let AnyConnection::Postgres(connection) = DB::wrap_connection(&mut tx)
            {
                let query = sqlx::query("INSERT INTO outbox VALUES ($1, $2)");
                query.bind(order.id).bind(&envelope.body[..]).execute(connection).await?;
            }
            tx.commit().await?;
        } else if write_mode != WriteMode::InMemory {
            let mut connection = pool.acquire().await?;
            DB::insert_order(&mut connection, &order).await?;
            if write_mode == WriteMode::InsertAndUpdate {
                DB::update_order(&mut connection, &order).await?;
            }
        }
        if !matches!(producer, ProducerKind::Relay | ProducerKind::Disabled) {
            self.committed_sender.send(envelope).await?;
        }
        Ok(())
    }

    /// Waits for the status update or the ledger insert of every order, if the baseline has either.
    pub(crate) async fn wait_until_recorded(&self) {
        while matches!(self.case.producer, ProducerKind::Textbook | ProducerKind::Literal)
            && self.recorded_count.load(Relaxed) < self.case.order_count
        {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Returns the pool of the shop database, which holds the tables.
async fn create_tables(environment: &Environment) -> Result<PgPool> {
    let pool = environment.get_postgres_shop_pool()?;
    sqlx::raw_sql(CREATE_TABLES_SQL).execute(&pool).await?;
    Ok(pool)
}

async fn publish_committed_orders(
    mut receiver: mpsc::Receiver<Envelope>,
    publisher: BatchPublisher,
    action: PostPublishAction,
    linger: Duration,
) -> Result<()> {
    let mut envelopes = Vec::new();
    while receiver.recv_many(&mut envelopes, BATCH_IDS).await > 0 {
        let delay = if envelopes.len() < FULL_BATCH_SIZE { linger } else { Duration::ZERO };
        let next_batch_at = Instant::now() + delay;
        let mut batch = Vec::with_capacity(envelopes.len());
        for envelope in envelopes.drain(..) {
            batch.push(OutgoingMessage::new(envelope, 1)?);
        }
        publisher.publish_batch(&batch).await?;
        let list_order_ids = || parse_order_ids(batch.iter().map(OutgoingMessage::envelope));
        match &action {
            PostPublishAction::None => {}
            PostPublishAction::MarkSent { pool, recorded_count } => {
                execute_for_each_id(pool, MARK_SENT_SQL, list_order_ids(), recorded_count).await?;
            }
            PostPublishAction::PublishTickets(ticket_publisher) => {
                ticket_publisher.publish_ids(&list_order_ids()).await?;
            }
        }
        // Deallocating before the sleep keeps its cost within the linger time.
        drop(batch);
        if Instant::now() < next_batch_at {
            sleep_until(next_batch_at).await;
        }
    }
    Ok(())
}

async fn relay_outbox_rows(pool: PgPool, publisher: BatchPublisher) -> Result<()> {
    loop {
        let mut tx = pool.begin_with("BEGIN; SET LOCAL enable_seqscan = off").await?;
        let rows: Vec<(i64, Vec<u8>)> = sqlx::query_as(DEQUEUE_SQL).fetch_all(&mut *tx).await?;
        let batch = rows.into_iter().map(|(order_id, body)| build_message(order_id, body));
        let batch = batch.collect::<Result<Vec<_>>>()?;
        publisher.publish_batch(&batch).await?;
        tx.commit().await?;
        if batch.len() < FULL_BATCH_SIZE {
            sleep(BATCH_LINGER).await;
        }
    }
}

/// Executes `sql` once per id, and adds the number of ids to `executed_count` afterwards.
async fn execute_for_each_id(
    pool: &PgPool,
    sql: &'static str,
    order_ids: Vec<i64>,
    executed_count: &AtomicU64,
) -> Result<()> {
    let id_count = order_ids.len() as u64;
    stream::iter(order_ids)
        .map(Ok)
        .try_for_each_concurrent(MAX_CONCURRENT_STATEMENTS, async |order_id| {
            sqlx::query(sql).bind(order_id).execute(pool).await.map(drop)
        })
        .await?;
    executed_count.fetch_add(id_count, Relaxed);
    Ok(())
}
