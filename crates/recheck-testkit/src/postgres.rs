//! A private PostgreSQL server with the default durability settings.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::{
    Process, Signal, TempDirectory, allocate_port, generate_unique_name, names::generate_password,
    process::run_to_completion,
};

/// A PostgreSQL server that runs until this value is dropped.
pub struct PostgresServer {
    process: Option<Process>,
    directory: TempDirectory,
    port: u16,
    password: String,
    /// The user to run as if this process is root, because PostgreSQL does not run as root.
    unprivileged_user: Option<User>,
}

impl PostgresServer {
    /// Initializes a new cluster, starts it, and waits until it accepts connections.
    pub async fn start() -> Result<Self> {
        let mut server = Self::new(generate_password())?;
        fs::write(server.directory.join("password"), &server.password)?;
        let mut command = server.build_command("initdb");
        command.args(["--pgdata=data", "--username=postgres", "--pwfile=password", "--no-sync"]);
        command.args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
        run_to_completion(&mut command, &server.directory.join("log")).await?;
        server.restart().await?;
        Ok(server)
    }

    /// Starts a streaming standby of this server.
    pub async fn start_standby(&self) -> Result<Self> {
        let mut standby = Self::new(self.password.clone())?;
        let mut command = standby.build_command("pg_basebackup");
        command.args(["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        command.arg("--dbname").arg(self.get_url("postgres"));
        run_to_completion(&mut command, &standby.directory.join("log")).await?;
        standby.restart().await?;
        Ok(standby)
    }

    /// Crashes the server if it is running, starts it, and waits until it accepts connections.
    pub async fn restart(&mut self) -> Result<()> {
        self.crash();
        let mut command = self.build_command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-N", "400"]);
        command.args(["-p", &self.port.to_string()]);
        let log_path = self.directory.join("log");
        let process = Process::spawn_with_kill_signal(&mut command, &log_path, Signal::SIGQUIT)?;
        let url = self.get_url("postgres");
        let is_ready = async || PgConnection::connect(&url).await.is_ok();
        self.process.insert(process).wait_until_ready("PostgreSQL", is_ready).await
    }

    /// Restarts the server so that it accepts only TLS connections.
    pub async fn require_tls(&mut self, certificate_pem: &str, key_pem: &str) -> Result<()> {
        let files = [
            ("server.crt", certificate_pem),
            ("server.key", key_pem),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256"),
            ("postgresql.auto.conf", "ssl = on"),
        ];
        for (file_name, contents) in files {
            let path = self.directory.join("data").join(file_name);
            fs::write(&path, contents)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
            chown(&path, self.unprivileged_user.as_ref().map(|user| user.uid.as_raw()), None)?;
        }
        self.restart().await
    }

    /// Stops the server without a checkpoint, so that the next start performs crash recovery.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Returns the superuser's URL for `database`.
    pub fn get_url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    /// Creates an empty database, and returns the superuser's URL for it.
    pub async fn create_database(&self) -> Result<String> {
        let database = generate_unique_name("db");
        let mut connection = PgConnection::connect(&self.get_url("postgres")).await?;
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {database}"))).await?;
        Ok(self.get_url(&database))
    }

    /// Returns the id of the server's main process, or `None` if the server is stopped.
    pub fn get_process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::get_id)
    }

    /// Creates a stopped server without a data directory.
    fn new(password: String) -> Result<Self> {
        let directory = TempDirectory::new()?;
        let mut unprivileged_user = None;
        if Uid::effective().is_root() {
            let user = User::from_name("nobody")?
                .context("cannot run PostgreSQL from root: the user `nobody` does not exist")?;
            chown(directory.get_path(), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            unprivileged_user = Some(user);
        }
        Ok(Self { process: None, directory, port: allocate_port(), password, unprivileged_user })
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.get_path()).env("LC_ALL", "C");
        if let Some(user) = &self.unprivileged_user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}
