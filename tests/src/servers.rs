//! The servers that all tests of one process share. A test that crashes or reconfigures a server
//! must start a private one.

use recheck_testkit::{PostgresServer, RabbitMqServer, get_shared_postgres, get_shared_rabbitmq};
use tokio::sync::OnceCell;

/// The default broker and database server.
pub struct SharedServers {
    pub rabbitmq: &'static RabbitMqServer,
    pub postgres: &'static PostgresServer,
}

/// Returns the shared RabbitMQ and PostgreSQL servers. The first call starts them concurrently.
pub async fn get_shared_servers() -> &'static SharedServers {
    static SERVERS: OnceCell<SharedServers> = OnceCell::const_new();
    SERVERS
        .get_or_init(async || {
            let (rabbitmq, postgres) = tokio::join!(get_shared_rabbitmq(), get_shared_postgres());
            SharedServers { rabbitmq, postgres }
        })
        .await
}
