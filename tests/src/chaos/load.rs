//! The load generator: concurrent writers that commit, delay or roll back their transactions.

use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use sqlx::mysql::MySqlDatabaseError;
use tokio::time::{Instant, sleep, sleep_until};

use super::workload::{MESSAGES_PER_TRANSACTION, Workload};
use crate::TestDatabase;

const WRITER_COUNT: i64 = 4;
const LATE_COMMIT_DELAY: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Connection failures, exhausted resources, shutdowns, system errors, a read-only server, an idle
/// transaction timeout, a lock timeout, a serialization failure and a deadlock.
const TRANSIENT_SQLSTATE_PREFIXES: [&str; 9] =
    ["08", "53", "57P", "58", "25006", "25P03", "55P03", "40001", "40P01"];
/// MySQL's error numbers for those conditions, where its SQLSTATE does not identify them.
const TRANSIENT_MYSQL_ERRORS: [u16; 12] =
    [1020, 1021, 1114, 1135, 1203, 1205, 1226, 1290, 1836, 1927, 3675, 4031];

#[derive(Clone, Copy)]
pub(super) struct LoadOptions {
    /// The minimum number of messages to commit.
    pub(super) message_count: i64,
    /// How long the load takes if no transaction fails.
    pub(super) duration: Duration,
    pub(super) seed: u64,
    pub(super) is_ordered: bool,
}

#[derive(Clone, Copy)]
struct TransactionPlan {
    should_commit: bool,
    is_late: bool,
}

pub(super) async fn generate_load(shop_db: TestDatabase, options: LoadOptions) {
    join_all((0..WRITER_COUNT).map(|writer_index| run_writer(&shop_db, writer_index, options)))
        .await;
}

async fn run_writer(shop_db: &TestDatabase, writer_index: i64, options: LoadOptions) {
    let messages_per_round = MESSAGES_PER_TRANSACTION * WRITER_COUNT;
    let transaction_count = (options.message_count + messages_per_round - 1) / messages_per_round;
    let rng = StdRng::seed_from_u64(options.seed ^ (writer_index.unsigned_abs() << 32));
    let mut workload = Workload::new(shop_db, rng, writer_index);
    let started_at = Instant::now();
    let mut commit_count = 0;
    while commit_count < transaction_count {
        let progress = commit_count as f64 / transaction_count as f64;
        sleep_until(started_at + options.duration.mul_f64(progress)).await;
        let plan = TransactionPlan {
            should_commit: workload.rng.random_ratio(19, 20),
            is_late: workload.rng.random_ratio(1, 200),
        };
        let sql = if options.is_ordered {
            workload.build_versions_sql()
        } else {
            workload.build_orders_sql() + &workload.build_payments_sql()
        };
        match run_transaction(shop_db, &sql, plan).await {
            Ok(()) if plan.should_commit => commit_count += 1,
            Ok(()) => workload.clear_previous_orders(),
            Err(error) => {
                assert!(is_transient_error(&error), "a load transaction failed: {error}");
                workload.clear_previous_orders();
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

async fn run_transaction(
    shop_db: &TestDatabase,
    sql: &str,
    plan: TransactionPlan,
) -> sqlx::Result<()> {
    let mut transaction = shop_db.begin().await?;
    transaction.execute(sql).await?;
    if plan.is_late {
        sleep(LATE_COMMIT_DELAY).await;
    }
    if plan.should_commit { transaction.commit().await } else { transaction.rollback().await }
}

/// Returns whether an outage or lock contention explains `error`. Any other error would mean that
/// Recheck's triggers broke one of the application's statements.
fn is_transient_error(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
    match error {
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => true,
        Database(error) => {
            let sqlstate = error.code().unwrap_or_default();
            let mysql_number = error.try_downcast_ref().map(MySqlDatabaseError::number);
            TRANSIENT_SQLSTATE_PREFIXES.iter().any(|prefix| sqlstate.starts_with(prefix))
                || mysql_number.is_some_and(|number| TRANSIENT_MYSQL_ERRORS.contains(&number))
        }
        _ => false,
    }
}
