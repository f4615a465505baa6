//! Declares Recheck's exchange and queues, and verifies that user-managed ones exist.

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use crate::{
    RabbitMqTransport,
    error::{RabbitMqError, run_amqp_operation},
    topology::{QueueSpec, Route},
};

/// RabbitMQ 4 drops a message after 20 deliveries by default. A limit of -1 disables that on 4.x,
/// but drops the message at its first requeue on 3.x. A large limit works on both.
const DELIVERY_LIMIT: i64 = 1_000_000_000;

impl QueueSpec {
    fn build_arguments(&self) -> FieldTable {
        let to_text = |text: &str| AMQPValue::LongString(text.into());
        let to_integer = |value: u128| AMQPValue::LongLongInt(value.try_into().unwrap_or(i64::MAX));
        let mut arguments = FieldTable::default();
        let mut set_argument = |name: &str, value| _ = arguments.insert(name.into(), value);
        set_argument("x-queue-type", to_text("quorum"));
        set_argument("x-delivery-limit", AMQPValue::LongLongInt(DELIVERY_LIMIT));
        set_argument("x-max-length-bytes", to_integer(self.max_bytes.into()));
        // With any other overflow mode, at-least-once dead-lettering silently becomes at-most-once.
        set_argument("x-overflow", to_text("reject-publish"));
        if let Some(message_ttl) = self.message_ttl {
            set_argument("x-message-ttl", to_integer(message_ttl.as_millis()));
        }
        if let Some(dead_letter_queue) = &self.dead_letter_queue {
            set_argument("x-dead-letter-exchange", to_text(""));
            set_argument("x-dead-letter-routing-key", to_text(&dead_letter_queue.name));
            set_argument("x-dead-letter-strategy", to_text("at-least-once"));
        }
        arguments
    }

    /// If the queue exists with other arguments, returns the broker's description of the mismatch.
    /// The broker has then closed `channel`.
    pub(crate) async fn declare_queue(
        &self,
        channel: &Channel,
    ) -> Result<Option<String>, RabbitMqError> {
        let options = QueueDeclareOptions::durable();
        let declare =
            channel.queue_declare(self.name.as_str().into(), options, self.build_arguments());
        match run_amqp_operation("declare queue", &self.name, declare).await {
            Ok(_) => Ok(None),
            Err(error) => error.get_precondition_failure().map(Some).ok_or(error),
        }
    }

    async fn add_binding(
        &self,
        channel: &Channel,
        arguments: FieldTable,
    ) -> Result<(), RabbitMqError> {
        let Some(Route { exchange, routing_key }) = &self.binding else { return Ok(()) };
        let bind = channel.queue_bind(
            self.name.as_str().into(),
            exchange.as_str().into(),
            routing_key.as_str().into(),
            QueueBindOptions::default(),
            arguments,
        );
        run_amqp_operation("bind queue", &self.name, bind).await
    }

    /// Adds a second binding, which differs only by an argument that routing ignores.
    ///
    /// RabbitMQ 4.2 keeps a binding that is created while its exchange is being deleted. That
    /// binding never routes, and declaring it again has no effect. With two bindings, either one
    /// covers for the other.
    pub(crate) async fn add_spare_binding(&self, channel: &Channel) -> Result<(), RabbitMqError> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-recheck-spare".into(), AMQPValue::Boolean(true));
        self.add_binding(channel, arguments).await
    }
}

impl RabbitMqTransport {
    /// Fails if `route` uses a user-managed exchange that does not exist.
    pub(crate) async fn check_user_exchange(&self, route: &Route) -> Result<(), RabbitMqError> {
        let exchange = route.exchange.as_str();
        if exchange.is_empty() || exchange == self.topology.get_exchange_name() {
            return Ok(());
        }
        let handle = self.consume_connection.open_channel().await?;
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        declare_exchange(&handle.channel, exchange, options)
            .await
            .map_err(|error| error.name_user_resource("exchange", exchange))
    }

    /// Declares the exchange, and `queues` with their dead-letter queues and bindings. Fails if a
    /// user-managed queue or exchange among them does not exist.
    pub(crate) async fn declare_queues(&self, queues: &[QueueSpec]) -> Result<(), RabbitMqError> {
        let mut handle = self.consume_connection.open_channel().await?;
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        declare_exchange(&handle.channel, self.topology.get_exchange_name(), options).await?;

        // A dead-letter queue must exist before the queue that forwards to it.
        let in_dependency_order: Vec<_> = queues
            .iter()
            .flat_map(|queue| queue.dead_letter_queue.as_deref().into_iter().chain([queue]))
            .collect();
        for queue in in_dependency_order {
            if queue.is_user_managed {
                let stats = self.read_queue_stats(&queue.name).await;
                stats.map_err(|error| error.name_user_resource("queue", &queue.name))?;
            } else if let Some(difference) = queue.declare_queue(&handle.channel).await? {
                // Queue arguments are immutable. Failing here would stop every pair of the topic
                // because one `max_queue_size` changed.
                tracing::warn!(
                    queue = queue.name,
                    difference,
                    "the queue's arguments differ from the configuration; delete the queue to change it"
                );
                handle = self.consume_connection.open_channel().await?;
            }
            if let Some(route) = &queue.binding {
                self.check_user_exchange(route).await?;
            }
            queue.add_binding(&handle.channel, FieldTable::default()).await?;
        }
        Ok(())
    }
}

async fn declare_exchange(
    channel: &Channel,
    name: &str,
    options: ExchangeDeclareOptions,
) -> Result<(), RabbitMqError> {
    let declare =
        channel.exchange_declare(name.into(), ExchangeKind::Direct, options, FieldTable::default());
    run_amqp_operation("declare exchange", name, declare).await
}

#[cfg(test)]
mod tests {
    use recheck_core::Config;

    use super::*;
    use crate::topology::Topology;

    fn describe_queue(queue: &QueueSpec) -> String {
        let arguments = queue.build_arguments();
        let arguments = arguments.inner().iter().map(|(name, value)| match value {
            AMQPValue::LongLongInt(integer) => format!(" {name}={integer}"),
            AMQPValue::LongString(text) => format!(" {name}={:?}", text.to_string()),
            other => panic!("argument {name} has the unexpected value {other:?}"),
        });
        format!("{}:{}", queue.name, arguments.collect::<String>())
    }

    /// Queues outlive a release, and RabbitMQ refuses a declaration with other arguments.
    #[test]
    fn golden_queue_names_and_arguments() {
        let config: Config = r#"
            broker = { url = "amqp://", namespace = "ns" }
            producers.shop = {}
            [topics.orders]
            producer = "shop"
            outbox = true
            recheck_after = "45s"
            to.billing.max_queue_size = "5 MiB"
        "#
        .parse()
        .unwrap();
        let queues = Topology::new(&config.resolve().unwrap()).list_required_queues();
        let dead_letters_to = |name| {
            format!(
                r#"x-dead-letter-exchange="" x-dead-letter-routing-key="ns.{name}" x-dead-letter-strategy="at-least-once""#
            )
        };
        let limit = "x-delivery-limit=1000000000 x-max-length-bytes";
        let quorum = r#"x-overflow="reject-publish" x-queue-type="quorum""#;
        let expected = [
            format!("ns.dead: {limit}=1073741824 {quorum}"),
            format!(
                "ns.delay.45000: {} {limit}=1073741824 x-message-ttl=45000 {quorum}",
                dead_letters_to("due")
            ),
            format!("ns.due: {limit}=1073741824 {quorum}"),
            format!("ns.pause.orders.billing: {limit}=1073741824 {quorum}"),
            format!("ns.status: {limit}=1073741824 {quorum}"),
            format!("ns.work.orders.billing: {} {limit}=5242880 {quorum}", dead_letters_to("dead")),
        ];
        assert_eq!(queues.iter().map(describe_queue).collect::<Vec<_>>(), expected);
    }
}
