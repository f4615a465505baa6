//! Runs one case once. For Recheck, the measurement ends when the last confirmation is recorded.

use std::sync::Arc;

use anyhow::{Result, bail};
use recheck::{
    Draft, Recheck,
    standalone::{Consumer, InboxDatabase, create_transport},
};
use recheck_runtime::Tasks;
use recheck_sql::Pool;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    baselines::Baseline,
    case::{Case, ConsumerKind, ProducerKind, WriteMode},
    environment::{Environment, RUN_TIMEOUT, Servers},
    usage::{Sample, ServiceProcess, UsageMeter},
    workload::{self, BillingHandler, InMemorySource, Order, OrderWriter, ShopDatabase},
};

const ORDERING_KEY_COUNT: i64 = 1000;

pub(crate) async fn run_case(servers: &Servers, case: &Case) -> Result<Sample> {
    let environment = Environment::new(servers, case).await?;
    let sample = match (environment.shop_pool.clone(), environment.billing_pool.clone()) {
        (Pool::Postgres(shop_pool), Pool::Postgres(billing_pool)) => {
            measure_case(servers, &environment, case, shop_pool, billing_pool).await?
        }
        (Pool::MySql(shop_pool), Pool::MySql(billing_pool)) => {
            measure_case(servers, &environment, case, shop_pool, billing_pool).await?
        }
        _ => bail!("the shop and billing databases of case {:?} use different engines", case.name),
    };
    let order_count = if case.write_mode == WriteMode::InMemory { 0 } else { case.order_count };
    let has_invoices =
        case.producer != ProducerKind::Disabled && case.consumer != ConsumerKind::UrlSink;
    let invoice_count = if has_invoices { order_count } else { 0 };
    environment.verify_and_clean_up(order_count, invoice_count).await?;
    Ok(sample)
}

async fn measure_case<DB: ShopDatabase>(
    servers: &Servers,
    environment: &Environment,
    case: &Case,
    shop_pool: sqlx::Pool<DB>,
    billing_pool: sqlx::Pool<DB>,
) -> Result<Sample> {
    let mut handler = BillingHandler::default();
    let mut baseline_tasks = JoinSet::new();
    let mut consumer_tasks = Tasks::default();
    if case.has_triggers {
        environment.run_command("setup").await?;
    }
    let baseline = match case.is_recheck() {
        true => None,
        false => Some(Baseline::start(environment, case, &mut handler, &mut baseline_tasks).await?),
    };
    let shop = Arc::new(Shop::start(environment, case, shop_pool, baseline).await?);
    if case.preloaded_row_count > 0 {
        environment.preload_uniform_ids(case.preloaded_row_count).await?;
    }
    let services = spawn_services(environment, case)?;
    if !case.consumer.is_standalone() {
        start_consumer(environment, case, &handler, billing_pool, &mut consumer_tasks).await?;
    }
    if case.is_recheck() {
        environment.wait_until_ready().await?;
    }

    let meter = UsageMeter::start(servers, environment, case, &services).await?;
    tokio::select! {
        result = timeout(RUN_TIMEOUT, run_workload(environment, &shop, &handler)) => result??,
        Some(result) = baseline_tasks.join_next() => {
            bail!("a background task of baseline {:?} exited early: {result:?}", case.name)
        }
    }
    let latencies_micros = handler.lock_latencies().clone();
    let sample = meter.collect_sample(environment, case.order_count, latencies_micros).await?;

    baseline_tasks.shutdown().await;
    drop(services);
    let consumer = consumer_tasks.into_running(environment.settings.shutdown_timeout);
    tokio::try_join!(shop.recheck.shutdown(), consumer.shutdown())?;
    Ok(sample)
}

/// Writes all orders, and waits until the pipeline has handled and recorded them.
async fn run_workload<DB: ShopDatabase>(
    environment: &Environment,
    shop: &Arc<Shop<DB>>,
    handler: &BillingHandler,
) -> Result<()> {
    let case = &shop.case;
    workload::write_orders(case, handler, shop.clone()).await?;
    if case.producer != ProducerKind::Disabled && !case.consumer.is_standalone() {
        handler.wait_until_handled(case.order_count).await;
    }
    match &shop.baseline {
        Some(baseline) => baseline.wait_until_recorded().await,
        None => environment.wait_for_counts(|counts| counts.confirmed >= case.order_count).await?,
    }
    Ok(())
}

fn spawn_services(environment: &Environment, case: &Case) -> Result<Vec<ServiceProcess>> {
    let mut services = Vec::new();
    for (name, arguments, is_required) in [
        ("producer", "producer shop", case.producer == ProducerKind::Standalone),
        ("consumer", "consumer billing", case.consumer.is_standalone()),
        ("callback", "callback", case.is_recheck()),
    ] {
        if is_required {
            services.push(ServiceProcess { name, process: environment.spawn_service(arguments)? });
        }
    }
    Ok(services)
}

async fn start_consumer<DB: ShopDatabase>(
    environment: &Environment,
    case: &Case,
    handler: &BillingHandler,
    pool: sqlx::Pool<DB>,
    tasks: &mut Tasks,
) -> Result<()> {
    let settings = &environment.settings;
    let database = match case.consumer {
        ConsumerKind::NoopEffect => InboxDatabase::None,
        _ => InboxDatabase::Sql(DB::wrap_pool(pool)),
    };
    let mut consumer = Consumer::new(settings, "billing", database);
    if !case.is_recheck() {
        consumer = consumer.without_confirmations();
    }
    for topic in settings.topics.keys() {
        consumer.bind_handler(topic.as_str(), handler.to_binding::<DB>(case.consumer))?;
    }
    consumer.initialize_inbox().await?;
    consumer.start(tasks, create_transport(settings, "billing")?, None);
    Ok(())
}

/// The producing application. It writes through `baseline` if it has one, or else through Recheck.
struct Shop<DB: ShopDatabase> {
    case: Case,
    pool: sqlx::Pool<DB>,
    recheck: Recheck<DB>,
    in_memory_source: InMemorySource,
    baseline: Option<Baseline>,
}

impl<DB: ShopDatabase> Shop<DB> {
    async fn start(
        environment: &Environment,
        case: &Case,
        pool: sqlx::Pool<DB>,
        baseline: Option<Baseline>,
    ) -> Result<Self> {
        let in_memory_source = InMemorySource::new(case);
        let mut builder = Recheck::builder(environment.config.clone(), pool.clone());
        if case.producer == ProducerKind::Embedded {
            builder = builder.producer("shop");
            if case.write_mode == WriteMode::InMemory {
                builder = builder.source("orders", in_memory_source.clone());
            }
        }
        let recheck = builder.start().await?;
        Ok(Self { case: case.clone(), pool, recheck, in_memory_source, baseline })
    }

    async fn write_without_transaction(&self, order: Order) -> Result<()> {
        if self.case.write_mode == WriteMode::Autocommit {
            DB::insert_order(&mut *self.pool.acquire().await?, &order).await?;
        }
        self.recheck.publish([self.recheck.row("orders", order.id)?]);
        self.in_memory_source.record_commit(&order);
        Ok(())
    }

    async fn write_in_transaction(&self, order: Order) -> Result<()> {
        let mut tx = self.recheck.begin().await?;
        DB::insert_order(&mut tx, &order).await?;
        match self.case.write_mode {
            WriteMode::Outbox => {
                tx.send_draft(self.build_draft(&order)?).await?;
            }
            WriteMode::OrderedOutbox => {
                tx.send_draft(self.build_draft(&order)?.key(order.id % ORDERING_KEY_COUNT)).await?;
            }
            _ if self.case.producer == ProducerKind::Embedded => tx.send_row("orders", order.id)?,
            _ => {}
        }
        Ok(tx.commit().await?)
    }

    fn build_draft(&self, order: &Order) -> Result<Draft> {
        let message_id = if self.case.preloaded_row_count > 0 {
            format!("{:032x}", rand::random::<u128>())
        } else {
            order.id.to_string()
        };
        let topic = self.case.format_topic_name(order.id.unsigned_abs());
        Ok(Draft::new(topic, serde_json::to_vec(order)?).id(message_id))
    }
}

impl<DB: ShopDatabase> OrderWriter for Shop<DB> {
    async fn write_order(&self, order: Order) -> Result<()> {
        match (&self.baseline, self.case.write_mode) {
            (Some(baseline), _) => baseline.write_order(&self.pool, order).await,
            (None, WriteMode::InMemory | WriteMode::Autocommit) => {
                self.write_without_transaction(order).await
            }
            (None, _) => self.write_in_transaction(order).await,
        }
    }
}
