//! A private Redis server.

use std::process::Command;

use anyhow::Result;

use crate::{
    Process, TempDirectory, allocate_port, names::generate_password, ports::is_port_listening,
};

/// A Redis server that runs until this value is dropped.
pub struct RedisServer {
    url: String,
    _process: Process,
    _directory: TempDirectory,
}

impl RedisServer {
    /// Starts an empty server, and waits until it accepts connections.
    pub async fn start() -> Result<Self> {
        let directory = TempDirectory::new()?;
        let port = allocate_port();
        let password = generate_password();
        let mut command = Command::new("redis-server");
        command.current_dir(directory.get_path());
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
        command.args(["--requirepass", &password]);
        let mut process = Process::spawn(&mut command, &directory.join("log"))?;
        process.wait_until_ready("Redis", async || is_port_listening(port).await).await?;
        Ok(Self {
            url: format!("redis://:{password}@127.0.0.1:{port}"),
            _process: process,
            _directory: directory,
        })
    }

    /// Returns the connection URL, including the password.
    pub fn get_url(&self) -> &str {
        &self.url
    }
}
