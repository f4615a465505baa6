//! A SQL server whose engine is selected at run time.

use anyhow::Result;

use crate::{MySqlFlavor, MySqlServer, PostgresServer};

/// A SQL database engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
#[allow(missing_docs, reason = "clap would print doc comments in the help of `--engine`")]
pub enum Engine {
    Postgres,
    MySql,
    MariaDb,
}

impl Engine {
    /// Every supported engine.
    pub const ALL: [Self; 3] = [Self::Postgres, Self::MySql, Self::MariaDb];
}

/// A private server of any [`Engine`].
pub enum SqlServer {
    /// PostgreSQL.
    Postgres(PostgresServer),
    /// MySQL or MariaDB.
    MySql(MySqlServer),
}

impl SqlServer {
    /// Starts a server of `engine` with a new data directory.
    pub async fn start(engine: Engine) -> Result<Self> {
        match engine {
            Engine::Postgres => PostgresServer::start().await.map(Self::Postgres),
            Engine::MySql => MySqlServer::start(MySqlFlavor::MySql).await.map(Self::MySql),
            Engine::MariaDb => MySqlServer::start(MySqlFlavor::MariaDb).await.map(Self::MySql),
        }
    }

    /// Crashes the server, starts it, and waits until it accepts connections.
    pub async fn restart(&mut self) -> Result<()> {
        match self {
            Self::Postgres(server) => server.restart().await,
            Self::MySql(server) => server.restart().await,
        }
    }

    /// Creates an empty database, and returns the superuser's URL for it.
    pub async fn create_database(&self) -> Result<String> {
        match self {
            Self::Postgres(server) => server.create_database().await,
            Self::MySql(server) => server.create_database().await,
        }
    }

    /// Returns the id of the server's main process, or `None` if the server is stopped.
    pub fn get_process_id(&self) -> Option<u32> {
        match self {
            Self::Postgres(server) => server.get_process_id(),
            Self::MySql(server) => server.get_process_id(),
        }
    }
}
