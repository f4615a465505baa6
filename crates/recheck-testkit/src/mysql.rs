//! A private MySQL or MariaDB server with the default durability settings.

use std::{fs, process::Command};

use anyhow::Result;
use nix::unistd::Uid;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};

use crate::{
    Process, TempDirectory, allocate_port, generate_unique_name, names::generate_password,
    process::run_to_completion,
};

const INIT_FILE_NAME: &str = "account.sql";

const SERVER_OPTIONS: [&str; 7] = [
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--loose-mysqlx=0",
    "--performance-schema=0",
    "--max-connections=800",
    // A time zone other than UTC exposes code that depends on the session's time zone.
    "--default-time-zone=+05:30",
    "--character-set-server=utf8mb4",
];

/// The implementation that a [`MySqlServer`] runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MySqlFlavor {
    /// Oracle's MySQL (`mysqld`).
    MySql,
    /// MariaDB (`mariadbd`).
    MariaDb,
}

/// A MySQL or MariaDB server that runs until this value is dropped. Its time zone is UTC+05:30.
pub struct MySqlServer {
    process: Option<Process>,
    directory: TempDirectory,
    port: u16,
    password: String,
    flavor: MySqlFlavor,
}

impl MySqlServer {
    /// Initializes a data directory, starts a server on it, and waits until it accepts connections.
    pub async fn start(flavor: MySqlFlavor) -> Result<Self> {
        let mut server = Self {
            process: None,
            directory: TempDirectory::new()?,
            port: allocate_port(),
            password: generate_password(),
            flavor,
        };
        server.initialize_data_directory().await?;
        let init_sql = format!(
            "CREATE USER IF NOT EXISTS root@'%' IDENTIFIED BY '{}';\n\
             GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;\n",
            server.password
        );
        fs::write(server.directory.join(INIT_FILE_NAME), init_sql)?;
        server.restart().await?;
        Ok(server)
    }

    /// Kills the server if it is running, starts it, and waits until it accepts connections.
    pub async fn restart(&mut self) -> Result<()> {
        self.crash();
        let mut command = self.build_command(match self.flavor {
            MySqlFlavor::MySql => "mysqld",
            MySqlFlavor::MariaDb => "mariadbd",
        });
        command.arg(format!("--socket={}", self.directory.join("socket").display()));
        command.arg(format!("--init-file={}", self.directory.join(INIT_FILE_NAME).display()));
        command.arg(format!("--port={}", self.port)).args(SERVER_OPTIONS);
        let process = Process::spawn(&mut command, &self.directory.join("log"))?;
        let url = self.get_url("mysql");
        let is_ready = async || MySqlConnection::connect(&url).await.is_ok();
        self.process.insert(process).wait_until_ready("MySQL", is_ready).await
    }

    /// Kills the server with `SIGKILL`.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Creates an empty database, and returns the superuser's URL for it.
    pub async fn create_database(&self) -> Result<String> {
        let database = generate_unique_name("db");
        let mut connection = MySqlConnection::connect(&self.get_url("mysql")).await?;
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {database}"))).await?;
        Ok(self.get_url(&database))
    }

    /// Returns the id of the server's process, or `None` if the server is stopped.
    pub fn get_process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::get_id)
    }

    async fn initialize_data_directory(&self) -> Result<()> {
        let (program, options): (&str, &[&str]) = match self.flavor {
            MySqlFlavor::MySql => {
                ("mysqld", &["--initialize-insecure", "--innodb-flush-method=nosync"])
            }
            MySqlFlavor::MariaDb => {
                ("mariadb-install-db", &["--skip-test-db", "--skip-name-resolve"])
            }
        };
        let mut command = self.build_command(program);
        run_to_completion(command.args(options), &self.directory.join("log")).await
    }

    fn get_url(&self, database: &str) -> String {
        format!(
            "mysql://root:{}@127.0.0.1:{}/{database}?ssl-mode=disabled",
            self.password, self.port
        )
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // This option must be first, so for MariaDB the wrapper from `scripts/servers` passes it.
        command.args((self.flavor == MySqlFlavor::MySql).then_some("--no-defaults"));
        command.current_dir(self.directory.get_path());
        command.arg(format!("--datadir={}", self.directory.join("data").display()));
        // At start-up, a server deletes every temporary table in `tmpdir`, including those of
        // other servers.
        command.arg(format!("--tmpdir={}", self.directory.display()));
        command.args(Uid::effective().is_root().then_some("--user=root"));
        command
    }
}
