//! The broker and the database servers, which all runs share.

use anyhow::Result;
use recheck_testkit::{Engine, RabbitMqServer, SqlServer};
use tokio::sync::OnceCell;

pub(crate) struct Servers {
    pub(crate) rabbitmq: RabbitMqServer,
    /// Indexed by [`Engine`]. Each starts on first use.
    sql_servers: [OnceCell<SqlServer>; Engine::ALL.len()],
}

impl Servers {
    pub(crate) async fn start() -> Result<Self> {
        Ok(Self { rabbitmq: RabbitMqServer::start().await?, sql_servers: Default::default() })
    }

    /// Creates an empty database, and returns its URL.
    pub(super) async fn create_database(&self, engine: Engine) -> Result<String> {
        let server = &self.sql_servers[engine as usize];
        server.get_or_try_init(|| SqlServer::start(engine)).await?.create_database().await
    }

    pub(crate) fn get_database_process_id(&self, engine: Engine) -> Option<u32> {
        self.sql_servers[engine as usize].get()?.get_process_id()
    }
}
