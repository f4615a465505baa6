//! One server of each kind for each process, started on first use.
//!
//! A server value holds child processes and files but no runtime resource, so it remains usable
//! after the `#[tokio::test]` runtime that started it has shut down. Statics are never dropped:
//! the watchdog processes kill these servers and delete their files when this process exits.
//!
//! Every function here panics if its server fails to start.

use tokio::sync::OnceCell;

use crate::{Engine, MySqlFlavor, MySqlServer, PostgresServer, RabbitMqServer, RedisServer};

/// Returns the shared RabbitMQ node. Each test needs a unique namespace on it.
pub async fn get_shared_rabbitmq() -> &'static RabbitMqServer {
    static SERVER: OnceCell<RabbitMqServer> = OnceCell::const_new();
    SERVER.get_or_try_init(RabbitMqServer::start).await.expect("failed to start RabbitMQ")
}

/// Returns the shared PostgreSQL server. Each test needs its own database on it.
pub async fn get_shared_postgres() -> &'static PostgresServer {
    static SERVER: OnceCell<PostgresServer> = OnceCell::const_new();
    SERVER.get_or_try_init(PostgresServer::start).await.expect("failed to start PostgreSQL")
}

/// Returns the shared MySQL server. Each test needs its own database on it.
pub async fn get_shared_mysql() -> &'static MySqlServer {
    static SERVER: OnceCell<MySqlServer> = OnceCell::const_new();
    let start_server = || MySqlServer::start(MySqlFlavor::MySql);
    SERVER.get_or_try_init(start_server).await.expect("failed to start MySQL")
}

/// Returns the shared MariaDB server. Each test needs its own database on it.
pub async fn get_shared_mariadb() -> &'static MySqlServer {
    static SERVER: OnceCell<MySqlServer> = OnceCell::const_new();
    let start_server = || MySqlServer::start(MySqlFlavor::MariaDb);
    SERVER.get_or_try_init(start_server).await.expect("failed to start MariaDB")
}

/// Returns the shared Redis server. Each test needs a unique key prefix on it.
pub async fn get_shared_redis() -> &'static RedisServer {
    static SERVER: OnceCell<RedisServer> = OnceCell::const_new();
    SERVER.get_or_try_init(RedisServer::start).await.expect("failed to start Redis")
}

/// Creates an empty database on the shared server of `engine`, and returns its URL.
pub async fn create_shared_database(engine: Engine) -> String {
    let result = match engine {
        Engine::Postgres => get_shared_postgres().await.create_database().await,
        Engine::MySql => get_shared_mysql().await.create_database().await,
        Engine::MariaDb => get_shared_mariadb().await.create_database().await,
    };
    result.unwrap_or_else(|error| panic!("failed to create a {engine:?} database: {error:#}"))
}
