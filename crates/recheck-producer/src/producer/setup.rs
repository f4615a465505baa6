//! Migrates, sets up and diagnoses a producer's database.

use recheck_core::{BoxError, settings::TopicSettings};
use recheck_runtime::StartError;
use recheck_sql::{DatabaseDiagnostics, DbError};

use super::Producer;
use crate::{capture::CaptureInstaller, source::Source};

/// The SQL that [`Producer::install_capture`] would run, for users who manage their own migrations.
#[derive(Debug)]
pub struct SetupSql {
    /// The script that creates the producer's own tables.
    pub schema: String,
    /// The statements that install each topic's capture. On MySQL each trigger is one statement,
    /// generated for the table's current column types.
    pub capture_statements: Vec<String>,
}

impl Producer {
    /// Generates the setup SQL without running it. On MySQL this reads the table definitions.
    pub async fn generate_setup_sql(&self) -> Result<SetupSql, StartError> {
        let mut capture_statements = Vec::new();
        for source in self.store.sources.values() {
            let statements = source.installer.generate_setup_sql().await;
            capture_statements.extend(
                statements.map_err(|error| error.into_start_error(self.get_database_key()))?,
            );
        }
        Ok(SetupSql { schema: self.store.get_schema().to_sql(), capture_statements })
    }

    /// Installs Recheck's triggers on each table, then runs [`Producer::initialize_store`]. On
    /// PostgreSQL it also adds columns and an index.
    pub async fn install_capture(&self) -> Result<(), StartError> {
        self.migrate_schema().await?;
        for source in self.store.sources.values() {
            let result = source.installer.install_triggers().await;
            result.map_err(|error| error.into_start_error(self.get_database_key()))?;
        }
        self.initialize_store().await
    }

    /// Creates Recheck's own tables, checks the application's tables, and creates the checkpoints
    /// of new pairs.
    pub async fn initialize_store(&self) -> Result<(), StartError> {
        self.migrate_schema().await?;
        for source in self.store.sources.values() {
            self.check_capture(&*source.installer).await?;
        }
        for topic in &self.topics {
            // `recheck setup` runs without the application's custom sources.
            if let Ok(source) = self.get_source(topic) {
                self.register_consumers(topic, &*source).await?;
            }
        }
        Ok(())
    }

    /// Inspects the database server and the schema version, without modifying anything.
    pub async fn diagnose_database(&self) -> Result<DatabaseDiagnostics, StartError> {
        DatabaseDiagnostics::collect(
            &self.store.pool,
            &self.store.get_schema(),
            self.get_database_key(),
        )
        .await
    }

    /// Describes each problem of the producer's tables and outbox, with its remedy.
    pub async fn collect_findings(&self) -> Result<Vec<String>, BoxError> {
        let mut findings = Vec::new();
        for source in self.store.sources.values() {
            findings.extend(source.findings().await?);
        }
        Ok(findings)
    }

    async fn migrate_schema(&self) -> Result<(), StartError> {
        self.store.get_schema().migrate(&self.store.pool, self.get_database_key()).await
    }

    /// Fails only if the capture was never installed. Later drift is logged as a finding, because
    /// one topic must not prevent the other topics or the application from starting.
    async fn check_capture(&self, installer: &dyn CaptureInstaller) -> Result<(), StartError> {
        let to_start_error = |error: DbError| error.into_start_error(self.get_database_key());
        let Some(drift) = installer.detect_drift().await.map_err(to_start_error)? else {
            return Ok(());
        };
        if !installer.was_installed().await.map_err(to_start_error)? {
            return Err(drift.into());
        }
        tracing::error!(finding = %drift, "source finding");
        Ok(())
    }

    async fn register_consumers(
        &self,
        topic: &TopicSettings,
        source: &dyn Source,
    ) -> Result<(), StartError> {
        let to_start_error = |error: DbError| error.into_start_error(self.get_database_key());
        let end_cursor = source.end().await.map_err(|error| match error.downcast::<DbError>() {
            Ok(database_error) => to_start_error(*database_error),
            Err(source_error) => topic.to_error(source_error.to_string()).into(),
        })?;
        let checkpoints = &self.store.checkpoints;
        checkpoints
            .register_consumers(topic, &topic.consumers, &end_cursor)
            .await
            .map_err(to_start_error)
    }

    /// Returns the configuration key that database errors are reported under.
    fn get_database_key(&self) -> &str {
        &self.settings.database.config_key
    }
}
