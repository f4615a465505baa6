//! The `sql` sink: a batch handler that executes the pair's statement once for each message.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::sync::Arc;

use async_trait::async_trait;
use recheck_core::{ConfigError, settings::PairSettings};
use recheck_runtime::StartError;
use recheck_sql::{AnyTx, DbErrorKind, Pool, classify_error, format_db_error, run_db_operation};
use recheck_transport::ReceivedMessage;

use crate::{Failure, binding::BatchProcessor};

/// The message id and the body.
const MAX_PARAMETER_COUNT: usize = 2;
const TOO_MANY_PARAMETERS: &str = "the statement has more than two parameters";

/// The pair's statement, in the form that one kind of database executes.
#[async_trait]
trait SinkStatement: Send + Sync {
    /// Executes the statement once for each id and the body with the same index.
    async fn execute_for_each(
        &self,
        tx: AnyTx<'_>,
        ids: &[&str],
        bodies: &[&str],
    ) -> Result<(), SinkError>;

    /// Prepares the statement without executing it, and returns its number of distinct parameters.
    async fn count_parameters(&self) -> sqlx::Result<usize>;

    /// Returns whether `error`, a name or privilege error, would occur for every message.
    async fn is_independent_of_message(&self, error: &sqlx::Error) -> bool;
}

enum SinkError {
    Database(sqlx::Error),
    /// The transaction is not on the statement's kind of database.
    MismatchedTransaction,
}

pub(crate) struct SqlSink {
    statement: Box<dyn SinkStatement>,
    config_key: String,
}

impl SqlSink {
    pub(crate) fn new(
        settings: &PairSettings,
        sql: &str,
        pool: &Pool,
    ) -> Result<Self, ConfigError> {
        let config_key = settings.get_config_key("sql");
        let statement: Box<dyn SinkStatement> = match pool {
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) => Box::new(postgres::PostgresStatement::new(sql, pool)),
            #[cfg(feature = "mysql")]
            Pool::MySql(pool) => Box::new(
                mysql::MySqlStatement::new(sql, pool)
                    .map_err(|problem| create_statement_error(&config_key, problem))?,
            ),
        };
        Ok(Self { statement, config_key })
    }

    /// Checks that the database accepts the statement. `database_key` is the config key that an
    /// outage is reported under.
    pub(crate) async fn check_statement(&self, database_key: &str) -> Result<(), StartError> {
        let operation = format!("prepare the statement of {}", self.config_key);
        let problem = match run_db_operation(operation, self.statement.count_parameters()).await {
            Ok(..=MAX_PARAMETER_COUNT) => return Ok(()),
            Ok(_) => TOO_MANY_PARAMETERS.to_owned(),
            Err(error) if error.is_unavailable() => {
                return Err(error.into_start_error(database_key));
            }
            Err(error) => format_db_error(&error.source),
        };
        Err(create_statement_error(&self.config_key, &problem).into())
    }

    async fn classify_database_error(&self, error: sqlx::Error) -> Failure {
        match classify_error(&error) {
            // The referenced row may be inserted later, so the message is retried.
            DbErrorKind::ForeignKeyViolation => error.into(),
            kind if kind.is_invalid_data() => Failure::permanent(format_db_error(&error)),
            // A missing table, column or privilege must not count against the message.
            kind if kind.is_invalid_statement()
                && self.statement.is_independent_of_message(&error).await =>
            {
                Failure::unavailable(format_db_error(&error))
            }
            _ => error.into(),
        }
    }
}

#[async_trait]
impl BatchProcessor for SqlSink {
    async fn process_batch(
        &self,
        tx: AnyTx<'_>,
        batch: &[&Arc<ReceivedMessage>],
    ) -> Result<(), Failure> {
        let ids: Vec<_> = batch.iter().map(|message| message.envelope.id.as_str()).collect();
        let bodies = batch
            .iter()
            .map(|message| str::from_utf8(&message.envelope.body))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Failure::permanent(format!("the body is not valid UTF-8: {error}")))?;
        match self.statement.execute_for_each(tx, &ids, &bodies).await {
            Ok(()) => Ok(()),
            Err(SinkError::Database(error)) => Err(self.classify_database_error(error).await),
            Err(SinkError::MismatchedTransaction) => Err(Failure::unavailable(format!(
                "{} requires an inbox transaction on the same database",
                self.config_key
            ))),
        }
    }
}

fn create_statement_error(config_key: &str, problem: &str) -> ConfigError {
    let hint = "correct the statement or the table ($1 is the id and $2 is the body, both as text)";
    ConfigError::new(config_key, format!("{problem}; {hint}"))
}
