//! Selects the transport for the configured broker.

use std::sync::Arc;

use recheck_core::{ConfigError, Settings};
use recheck_transport::Transport;

/// Creates the transport, which connects on first use. `client_name` identifies its connections on
/// the broker.
#[cfg_attr(
    not(feature = "standalone"),
    expect(unreachable_pub, reason = "`standalone` exports it")
)]
pub fn create_transport(
    settings: &Settings,
    client_name: &str,
) -> Result<Arc<dyn Transport>, ConfigError> {
    cfg_select! {
        feature = "rabbitmq" => {
            Ok(Arc::new(recheck_rabbitmq::RabbitMqTransport::new(settings, client_name)?))
        }
        _ => compile_error!("recheck needs a broker: enable its Cargo feature `rabbitmq`"),
    }
}
