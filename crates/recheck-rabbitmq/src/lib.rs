//! The RabbitMQ implementation of [`recheck_transport::Transport`], on durable quorum queues.
//!
//! This is the only crate of the product that uses lapin.

mod channel_publisher;
mod connection;
mod declare;
mod decode;
mod error;
mod prefetch;
mod properties;
mod publish;
mod queues;
mod subscribe;
mod topology;

use std::sync::Arc;

use recheck_core::{ConfigError, settings::Settings};
use recheck_transport::Transport;

use crate::{
    connection::{ConnectionManager, Endpoints},
    topology::Topology,
};

/// A RabbitMQ broker or cluster. It connects on first use, and clones share their connections.
#[derive(Debug, Clone)]
pub struct RabbitMqTransport {
    topology: Arc<Topology>,
    // A resource alarm blocks every connection that has published, including its acknowledgements.
    // Consumers need a separate connection, or they could not drain the queues to clear the alarm.
    publish_connection: Arc<ConnectionManager>,
    consume_connection: Arc<ConnectionManager>,
}

impl RabbitMqTransport {
    /// Resolves `broker.url` and `broker.tls`. `client_name` identifies the connections in
    /// RabbitMQ's management tools.
    pub fn new(settings: &Settings, client_name: &str) -> Result<Self, ConfigError> {
        let endpoints = Endpoints::resolve(&settings.broker)?;
        let create_manager = |role| {
            let connection_name = format!("recheck {client_name} ({role})");
            Arc::new(ConnectionManager::new(endpoints.clone(), connection_name))
        };
        Ok(Self {
            topology: Arc::new(Topology::new(settings)),
            publish_connection: create_manager("publishing"),
            consume_connection: create_manager("consuming"),
        })
    }
}

impl Transport for RabbitMqTransport {
    fn get_system_name(&self) -> &'static str {
        "rabbitmq"
    }
}
