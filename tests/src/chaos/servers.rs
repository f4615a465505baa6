//! The broker and the database servers of a chaos run.

use recheck_testkit::{PostgresServer, RabbitMqServer, SqlServer, get_shared_rabbitmq};

use super::{ChaosOptions, Fault};
use crate::{Engine, TestSystem};

/// Only the servers that a run's faults can crash are separate, since starting a server takes
/// longer than a short scripted run.
pub(super) struct ChaosServers {
    /// `None` if the run uses the shared node.
    private_broker: Option<RabbitMqServer>,
    /// The servers of the producer's, the consumers' and the ledger's databases, in that order, or
    /// a single server for all three.
    database_servers: Vec<SqlServer>,
}

impl ChaosServers {
    pub(super) async fn start(options: &ChaosOptions) -> Self {
        let can_inject = |is_match: fn(&Fault) -> bool| {
            options.scripted_faults.is_empty() || options.scripted_faults.iter().any(is_match)
        };
        let start_broker = async {
            if can_inject(|fault| matches!(fault, Fault::RestartBroker | Fault::WipeBroker)) {
                return Some(RabbitMqServer::start().await.unwrap());
            }
            get_shared_rabbitmq().await;
            None
        };
        let can_crash_database = can_inject(|fault| matches!(fault, Fault::CrashDatabase(_)));
        let engines = if can_crash_database || options.engine != Engine::Postgres {
            vec![options.engine, options.engine, Engine::Postgres]
        } else {
            vec![Engine::Postgres]
        };
        let start_databases =
            futures_util::future::try_join_all(engines.into_iter().map(SqlServer::start));
        let (private_broker, database_servers) = tokio::join!(start_broker, start_databases);
        Self { private_broker, database_servers: database_servers.unwrap() }
    }

    /// Creates a system with new databases on these servers.
    pub(super) async fn create_system(&self) -> TestSystem {
        let broker_url = match &self.private_broker {
            Some(broker) => broker.get_url(),
            None => get_shared_rabbitmq().await.get_url(),
        };
        let shop_server = &self.database_servers[0];
        let billing_server = self.database_servers.get(1).unwrap_or(shop_server);
        let (shop_url, billing_url) =
            tokio::try_join!(shop_server.create_database(), billing_server.create_database())
                .unwrap();
        let mut system = TestSystem::with_urls(&broker_url, shop_url, billing_url).await;
        system.use_postgres_ledger(self.get_ledger_server()).await;
        system
    }

    pub(super) fn get_private_broker(&mut self) -> &mut RabbitMqServer {
        self.private_broker.as_mut().expect("a run with broker faults has a private broker")
    }

    pub(super) async fn restart_database(&mut self, server_index: usize) {
        self.database_servers[server_index].restart().await.unwrap();
    }

    fn get_ledger_server(&self) -> &PostgresServer {
        match self.database_servers.last() {
            Some(SqlServer::Postgres(server)) => server,
            _ => unreachable!("the last database server is always PostgreSQL"),
        }
    }
}
