//! `recheck demo --keep`: continuous orders with occasional faults, to populate the dashboard.

use std::time::Duration;

use anyhow::Result;
use recheck_transport::TopologyManager;
use secrecy::ExposeSecret;

use super::environment::DemoEnvironment;
use crate::output::print_line;

const TICK_INTERVAL: Duration = Duration::from_millis(200);
/// Violates the invoices' CHECK constraint, so its message is parked.
const INSERT_REFUND: &str = "INSERT INTO orders (sku, amount) VALUES ('refund', -120)";

pub(super) async fn generate_traffic(environment: &DemoEnvironment) -> Result<()> {
    let settings = &environment.settings;
    print_line(&format!(
        "\nOrders continue. Periodically some are lost and repaired, and a few refunds are parked.\n\n  \
         Dashboard: {}\n  Token:     {}\n  Commands:  recheck --config {} status\n\n\
         Press Ctrl-C to stop.",
        settings.callback.url.resolve_one()?.expose_secret(),
        settings.callback.token.resolve_one()?.expose_secret(),
        settings.base_directory.join("recheck.toml").display(),
    ))?;
    for tick in 0u32.. {
        let order_count =
            20.0 + 12.0 * (f64::from(tick) / 60.0).sin() + rand::random_range(0.0..6.0);
        environment.insert_orders(order_count.round() as u64).await?;
        if tick % 300 == 10 {
            environment.execute_sql(INSERT_REFUND.to_owned()).await?;
        }
        if tick % 100 == 50 {
            // Messages that are published while the queue is missing are lost.
            environment.transport.delete_pair_queue(&environment.pair.pair).await?;
            environment.insert_orders(100).await?;
        }
        tokio::time::sleep(TICK_INTERVAL).await;
    }
    Ok(())
}
