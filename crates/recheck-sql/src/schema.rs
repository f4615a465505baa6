//! Migrations for Recheck's tables in a database that it shares with an application.
//!
//! Each migration inserts its own version into `recheck_schema`, so the SQL has the same effect
//! whether Recheck or the user's migration tool runs it.

use recheck_core::ConfigError;
use recheck_runtime::StartError;

use crate::{Pool, run_db_operation};

/// The migrations of one store.
#[derive(Debug, Clone, Copy)]
pub struct Schema {
    /// The value of the column `store` in `recheck_schema`.
    pub store: &'static str,
    /// The SQL of each version, starting with version 1.
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Returns the SQL that creates the store's tables in an empty database.
    pub fn to_sql(&self) -> String {
        self.migrations.join("\n")
    }

    /// Applies the pending migrations to the database that `config_key` configures. If there are
    /// none, the account needs no privilege to create tables.
    pub async fn migrate(&self, pool: &Pool, config_key: &str) -> Result<(), StartError> {
        let migration = run_db_operation(format!("migrate the {} tables", self.store), async {
            match pool {
                #[cfg(feature = "postgres")]
                Pool::Postgres(pool) => crate::postgres::apply_migrations(pool, self).await,
                #[cfg(feature = "mysql")]
                Pool::MySql(pool) => crate::mysql::apply_migrations(pool, self).await,
            }
        });
        let initial_version =
            migration.await.map_err(|error| error.into_start_error(config_key))?;
        Ok(self.check_schema_version(initial_version, config_key)?)
    }

    /// Returns an error if `version` was written by a later release.
    pub fn check_schema_version(
        &self,
        version: usize,
        config_key: &str,
    ) -> Result<(), ConfigError> {
        let latest_version = self.migrations.len();
        if version > latest_version {
            let message = format!(
                "the {} tables are at version {version}, and this release knows \
                 {latest_version}; upgrade Recheck",
                self.store
            );
            return Err(ConfigError::new(config_key, message));
        }
        Ok(())
    }
}
