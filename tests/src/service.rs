//! Starts and stops the services as child processes.

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use recheck_testkit::{Process, allocate_port};

use crate::{TestSystem, command::split_arguments, get_http_client};

/// The CLI arguments that start the producer `shop`.
pub const PRODUCER: &str = "producer shop";
/// The CLI arguments that start the consumer `billing`.
pub const CONSUMER: &str = "consumer billing";
/// The CLI arguments that start the callback service.
pub const CALLBACK: &str = "callback";

/// A service process that has not been spawned yet.
#[must_use]
pub struct ServiceBuilder {
    command: Command,
    log_path: PathBuf,
    port: u16,
}

/// A running service process. It is killed when dropped.
pub struct Service {
    process: Process,
    pub port: u16,
}

impl TestSystem {
    /// Returns a builder for the service that `arguments` start. The producer and the callback
    /// service default to the ports in `SHOP_URL` and `CALLBACK_URL`.
    pub fn prepare_service(&self, arguments: &str) -> ServiceBuilder {
        let port = match arguments {
            PRODUCER => self.producer_port,
            CALLBACK => self.callback_port,
            _ => allocate_port(),
        };
        ServiceBuilder {
            command: self.build_command(&split_arguments(arguments)),
            log_path: self.get_path(&format!("{arguments}.log")),
            port,
        }
    }

    /// Starts a service, and waits until it is ready.
    pub async fn start_service(&self, arguments: &str) -> Service {
        self.prepare_service(arguments).start().await
    }

    /// Runs `recheck setup`, and returns the started producer, consumer and callback service.
    pub async fn start_all_services(&self) -> [Service; 3] {
        self.run_setup().await;
        tokio::join!(
            self.start_service(PRODUCER),
            self.start_service(CONSUMER),
            self.start_service(CALLBACK)
        )
        .into()
    }

    /// Runs `recheck setup`, and returns the started producer and callback service.
    pub async fn start_without_consumer(&self) -> [Service; 2] {
        self.run_setup().await;
        tokio::join!(self.start_service(PRODUCER), self.start_service(CALLBACK)).into()
    }
}

impl ServiceBuilder {
    /// Listens on an unused port, as an additional replica must.
    pub fn with_free_port(self) -> Self {
        self.with_port(allocate_port())
    }

    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Overrides an environment variable for this process only.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Spawns the process without waiting for readiness.
    pub fn spawn(mut self) -> Service {
        self.command.env("PORT", self.port.to_string());
        let process = Process::spawn(&mut self.command, &self.log_path).unwrap();
        Service { process, port: self.port }
    }

    /// Spawns the process, and waits until it is ready.
    pub async fn start(self) -> Service {
        let mut service = self.spawn();
        service.wait_until_ready().await;
        service
    }
}

impl Service {
    /// Returns the status code of `GET path` over plain HTTP, or `None` if the request fails.
    pub async fn get_http_status(&self, path: &str) -> Option<u16> {
        get_http_status(self.port, path).await
    }

    /// Returns the body of `GET /metrics`.
    pub async fn fetch_metrics(&self) -> String {
        send_get_request(self.port, "/metrics").await.unwrap().text().await.unwrap()
    }

    /// Waits until `/readyz` returns 200. Panics if the process exits first.
    pub async fn wait_until_ready(&mut self) {
        let port = self.port;
        let is_ready = async || get_http_status(port, "/readyz").await == Some(200);
        self.process
            .wait_until_ready(&format!("the service on port {port}"), is_ready)
            .await
            .unwrap();
    }

    /// Sends `SIGTERM`, asserts that the exit code is 0, and returns the shutdown duration.
    pub async fn stop(self) -> Duration {
        let started_at = Instant::now();
        let exit_status = self.process.terminate().await.unwrap();
        assert!(
            exit_status.success(),
            "the service on port {} exited with {exit_status}",
            self.port
        );
        started_at.elapsed()
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

async fn send_get_request(port: u16, path: &str) -> reqwest::Result<reqwest::Response> {
    get_http_client().get(format!("http://127.0.0.1:{port}{path}")).send().await
}

async fn get_http_status(port: u16, path: &str) -> Option<u16> {
    Some(send_get_request(port, path).await.ok()?.status().as_u16())
}
