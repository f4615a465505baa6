//! An AMQP connection that is re-established on demand, and its channels.

use std::{fmt, sync::Arc, time::Duration};

use lapin::{
    Channel, Connection, ConnectionProperties,
    tcp::{OwnedIdentity, OwnedTLSConfig},
    uri::{AMQPScheme, AMQPUri},
};
use recheck_core::{ConfigError, settings::BrokerSettings};
use recheck_runtime::{ConcurrencyLimiter, tls::PemMaterial};
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, time::timeout};

use crate::error::{RabbitMqError, run_amqp_operation};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// With the broker's default of 60 seconds, a dead consumer would hold its deliveries for two
/// minutes.
const HEARTBEAT_SECONDS: u16 = 10;
const MAX_IDLE_CHANNELS: usize = 4;

/// The URIs of the cluster's nodes, and the TLS settings that they share.
#[derive(Clone)]
pub(crate) struct Endpoints {
    nodes: Vec<AMQPUri>,
    tls: OwnedTLSConfig,
}

impl Endpoints {
    pub(crate) fn resolve(broker: &BrokerSettings) -> Result<Self, ConfigError> {
        let urls = broker.url.resolve_all()?;
        let nodes = urls.iter().map(|url| parse_node_url(url.expose_secret(), broker));
        let nodes = nodes.collect::<Result<_, _>>()?;
        let pem = PemMaterial::load(&broker.tls)?;
        let identity = pem.identity.map(|identity| OwnedIdentity::PKCS8 {
            pem: identity.certificate_chain.expose_secret().into(),
            key: identity.private_key.expose_secret().into(),
        });
        let cert_chain = pem.ca.map(|ca| ca.expose_secret().to_owned());
        Ok(Self { nodes, tls: OwnedTLSConfig { identity, cert_chain } })
    }
}

fn parse_node_url(url: &str, broker: &BrokerSettings) -> Result<AMQPUri, ConfigError> {
    let mut uri: AMQPUri = url.parse().map_err(|_| {
        broker.url.to_error("not an AMQP URL; write amqp://USER:PASSWORD@HOST:5672/VHOST")
    })?;
    broker.tls.require_tls_scheme(&broker.url, uri.scheme == AMQPScheme::AMQPS, "amqps")?;
    // The URI specification reads a trailing slash as the empty vhost. Users mean the default one.
    if uri.vhost.is_empty() {
        uri.vhost = "/".to_owned();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(uri)
}

/// A channel, and the connection that it keeps open. Dropping the last clone closes the channel.
#[derive(Clone)]
pub(crate) struct ChannelHandle {
    pub(crate) channel: Channel,
    connection: Arc<Connection>,
}

impl ChannelHandle {
    /// Whether the channel is open and no resource alarm blocks its connection.
    pub(crate) fn is_usable(&self) -> bool {
        self.channel.status().connected() && !is_blocked(&self.connection)
    }
}

fn is_blocked(connection: &Connection) -> bool {
    connection.status().connected() && connection.status().blocked()
}

/// Owns one connection, and replaces it when an operation finds it closed.
pub(crate) struct ConnectionManager {
    endpoints: Endpoints,
    connection_name: String,
    state: Mutex<ConnectionState>,
    pool_limiter: ConcurrencyLimiter,
}

#[derive(Default)]
struct ConnectionState {
    connection: Option<Arc<Connection>>,
    next_node_index: usize,
    /// Pooled channels, all of which belong to `connection`.
    idle_channels: Vec<ChannelHandle>,
}

impl ConnectionState {
    fn is_current(&self, connection: &Arc<Connection>) -> bool {
        self.connection.as_ref().is_some_and(|current| Arc::ptr_eq(current, connection))
    }
}

impl ConnectionManager {
    pub(crate) fn new(endpoints: Endpoints, connection_name: String) -> Self {
        Self {
            endpoints,
            connection_name,
            state: Mutex::default(),
            pool_limiter: ConcurrencyLimiter::default(),
        }
    }

    /// Runs `operation` on a pooled channel, because opening a channel costs the broker more than
    /// a passive declare. The channel is closed if `operation` fails or is cancelled.
    pub(crate) async fn with_pooled_channel<T, F>(
        &self,
        operation: impl FnOnce(Channel) -> F,
    ) -> Result<T, RabbitMqError>
    where
        F: Future<Output = Result<T, RabbitMqError>>,
    {
        let run_operation = async {
            let idle = self.state.lock().await.idle_channels.pop();
            let handle = match idle.filter(|handle| handle.channel.status().connected()) {
                Some(handle) => handle,
                None => self.open_channel().await?,
            };
            let output = operation(handle.channel.clone()).await?;
            let mut state = self.state.lock().await;
            if state.is_current(&handle.connection) && state.idle_channels.len() < MAX_IDLE_CHANNELS
            {
                state.idle_channels.push(handle);
            }
            Ok(output)
        };
        self.pool_limiter.run_with_permit(run_operation).await
    }

    pub(crate) async fn open_channel(&self) -> Result<ChannelHandle, RabbitMqError> {
        let connection = self.ensure_connection().await?;
        // A blocked connection is not replaced, because each replacement would buffer another
        // batch of duplicates until the alarm clears.
        if is_blocked(&connection) {
            return Err(RabbitMqError::ResourceAlarm);
        }
        match run_amqp_operation("open", "a channel", connection.create_channel()).await {
            Ok(channel) => Ok(ChannelHandle { channel, connection }),
            Err(_) if is_blocked(&connection) => Err(RabbitMqError::ResourceAlarm),
            Err(error) => {
                let mut state = self.state.lock().await;
                if state.is_current(&connection) {
                    state.connection = None;
                    state.idle_channels.clear();
                }
                Err(error)
            }
        }
    }

    /// Returns the open connection, or else tries each node once, in round-robin order.
    async fn ensure_connection(&self) -> Result<Arc<Connection>, RabbitMqError> {
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection
            && connection.status().connected()
        {
            return Ok(connection.clone());
        }
        state.idle_channels.clear();
        let nodes = &self.endpoints.nodes;
        let mut untried_count = nodes.len();
        loop {
            let node = &nodes[state.next_node_index];
            state.next_node_index = (state.next_node_index + 1) % nodes.len();
            untried_count -= 1;
            match self.connect_to_node(node).await {
                Ok(connection) => return Ok(state.connection.insert(connection.into()).clone()),
                Err(error) if untried_count == 0 => return Err(error),
                Err(_) => {}
            }
        }
    }

    async fn connect_to_node(&self, node: &AMQPUri) -> Result<Connection, RabbitMqError> {
        let properties = ConnectionProperties::default()
            .with_connection_name(self.connection_name.clone().into());
        let connect = async {
            let tls = self.endpoints.tls.clone();
            let runtime = lapin::runtime::default_runtime()?;
            Connection::connect_uri_with_config(node.clone(), properties, tls, runtime).await
        };
        let cause = match timeout(CONNECT_TIMEOUT, Box::pin(connect)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("timed out after {CONNECT_TIMEOUT:?}"),
        };
        let node = format!("{}:{}", node.authority.host, node.authority.port);
        Err(RabbitMqError::Connect { node, cause })
    }
}

/// Omits the endpoints, which contain credentials.
impl fmt::Debug for ConnectionManager {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("ConnectionManager").field(&self.connection_name).finish()
    }
}
