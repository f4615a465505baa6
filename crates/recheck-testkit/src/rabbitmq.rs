//! A private RabbitMQ node without plugins.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::Result;

use crate::{
    Process, TempDirectory, allocate_port, generate_unique_name, names::generate_password,
    ports::is_port_listening, process::run_to_completion, wait_until,
};

/// Binds Erlang's distribution port to loopback, and disables the busy-waiting of idle schedulers,
/// which takes CPU time from the other processes on the host.
const ERLANG_ARGUMENTS: &str =
    "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none";

const SHUTDOWN_TIMEOUT: Duration = Duration::from_mins(1);

/// A RabbitMQ node that runs until this value is dropped.
pub struct RabbitMqServer {
    process: Option<Process>,
    /// Erlang's port mapper. If it were not running, Erlang would start one that never exits.
    _epmd: Process,
    directory: TempDirectory,
    port: u16,
    password: String,
    environment: Vec<(&'static str, String)>,
}

impl RabbitMqServer {
    /// Starts a node with the default configuration, and waits until it accepts connections.
    pub async fn start() -> Result<Self> {
        Self::start_with_config("").await
    }

    /// Starts a node with `extra_config` appended to its `rabbitmq.conf`.
    pub async fn start_with_config(extra_config: &str) -> Result<Self> {
        let directory = TempDirectory::new()?;
        let port = allocate_port();
        let password = format!("p{}", generate_password());
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\ndefault_user = recheck\n\
             default_pass = {password}\n{extra_config}\n"
        );
        fs::write(directory.join("rabbitmq.conf"), config)?;
        fs::write(directory.join("plugins"), "[].\n")?;

        let epmd_port = allocate_port();
        let environment = build_environment(&directory, epmd_port);
        let mut command = Command::new("epmd");
        let mut epmd = Process::spawn(command.envs(environment.clone()), &directory.join("log"))?;
        epmd.wait_until_ready("epmd", async || is_port_listening(epmd_port).await).await?;

        let mut server =
            Self { process: None, _epmd: epmd, directory, port, password, environment };
        server.restart().await?;
        Ok(server)
    }

    /// Kills the node if it is running, starts it, and waits until it accepts connections.
    pub async fn restart(&mut self) -> Result<()> {
        self.crash();
        let port = self.port;
        // The Erlang VM exits slightly later than its start script. Until then, its listener would
        // pass the readiness check of the new node.
        let is_port_closed = async || Ok(!is_port_listening(port).await);
        wait_until("the killed RabbitMQ node to exit", SHUTDOWN_TIMEOUT, is_port_closed).await?;
        let mut command = self.build_command("rabbitmq-server");
        let process = Process::spawn(&mut command, &self.directory.join("log"))?;
        let is_ready = async || is_port_listening(port).await;
        self.process.insert(process).wait_until_ready("RabbitMQ", is_ready).await
    }

    /// Kills the node with `SIGKILL`.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Kills the node, and restarts it with an empty data directory.
    pub async fn wipe_data(&mut self) -> Result<()> {
        self.crash();
        let discarded_directory = self.directory.join(&generate_unique_name("wiped"));
        fs::rename(self.directory.join("data"), discarded_directory)?;
        self.restart().await
    }

    /// Runs `program`, which is `rabbitmqctl` or a script that calls it, against this node.
    pub async fn run_command(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let log_path = self.directory.join(&generate_unique_name("ctl"));
        run_to_completion(self.build_command(program).args(arguments), &log_path).await
    }

    /// Returns the administrator's AMQP URL.
    pub fn get_url(&self) -> String {
        format!("amqp://recheck:{}@127.0.0.1:{}", self.password, self.port)
    }

    /// Returns the process id of the node's start script, or `None` if the node is stopped.
    pub fn get_process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::get_id)
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.get_path()).envs(self.environment.clone());
        command
    }
}

fn build_environment(directory: &Path, epmd_port: u16) -> Vec<(&'static str, String)> {
    let format_path = |name| directory.join(name).display().to_string();
    vec![
        ("HOME", format_path("")),
        ("LC_ALL", "C.UTF-8".to_owned()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1".to_owned()),
        ("ERL_EPMD_PORT", epmd_port.to_string()),
        ("RABBITMQ_NODENAME", "rabbit@localhost".to_owned()),
        ("RABBITMQ_DIST_PORT", allocate_port().to_string()),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_ARGUMENTS.to_owned()),
        ("RABBITMQ_CTL_ERL_ARGS", ERLANG_ARGUMENTS.to_owned()),
        ("RABBITMQ_CONF_ENV_FILE", format_path("absent")),
        ("RABBITMQ_CONFIG_FILE", format_path("rabbitmq.conf")),
        ("RABBITMQ_ADVANCED_CONFIG_FILE", format_path("absent.config")),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", format_path("plugins")),
        ("RABBITMQ_MNESIA_BASE", format_path("data")),
        ("RABBITMQ_LOG_BASE", format_path("")),
        ("RABBITMQ_LOGS", "-".to_owned()),
    ]
}
