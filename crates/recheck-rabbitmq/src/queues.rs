//! Pause flags, queue statistics and topology management.

use std::slice;

use async_trait::async_trait;
use lapin::{Channel, options::QueueDeclareOptions, types::FieldTable};
use recheck_core::{Pair, settings::PairSettings};
use recheck_proto::Report;
use recheck_transport::{
    CallbackQueue, PauseFlags, QueueMonitor, QueueStats, TopologyManager, TopologyReport,
    TransportError,
    drain::{DrainDetector, QueueDepthDetector},
};

use crate::{
    RabbitMqTransport,
    channel_publisher::QueuePublisher,
    error::{RabbitMqError, run_amqp_operation},
    topology::QueueSpec,
};

/// Fault injection, for the demo and the benchmark.
impl RabbitMqTransport {
    /// Discards the ready messages in the queue of `pair`, and returns their number.
    pub async fn purge_pair_queue(&self, pair: &Pair) -> Result<u32, TransportError> {
        Ok(self.purge_queue(&self.topology.build_work_queue_name(pair)).await?)
    }

    /// Discards the ready messages in `queue`, and returns their number.
    pub async fn purge_callback_queue(&self, queue: CallbackQueue) -> Result<u32, TransportError> {
        Ok(self.purge_queue(&self.topology.build_callback_queue(queue).name).await?)
    }
}

impl RabbitMqTransport {
    /// Uses a passive declare, which reports zeros while the queue's leader is unreachable.
    pub(crate) async fn read_queue_stats(&self, name: &str) -> Result<QueueStats, RabbitMqError> {
        let declare_passively = |channel: Channel| async move {
            let options = QueueDeclareOptions::default().passive();
            let declare = channel.queue_declare(name.into(), options, FieldTable::default());
            run_amqp_operation("read the depth of queue", name, declare).await
        };
        let queue = self.consume_connection.with_pooled_channel(declare_passively).await?;
        Ok(QueueStats {
            ready_count: queue.message_count(),
            consumer_count: queue.consumer_count(),
        })
    }

    /// Samples `queue`, after declaring it if the first attempt fails.
    async fn ensure_queue(&self, queue: &QueueSpec) -> Result<QueueStats, RabbitMqError> {
        match self.read_queue_stats(&queue.name).await {
            Err(RabbitMqError::Operation { .. }) => {
                self.declare_queues(slice::from_ref(queue)).await?;
                self.read_queue_stats(&queue.name).await
            }
            result => result,
        }
    }

    async fn purge_queue(&self, name: &str) -> Result<u32, RabbitMqError> {
        let handle = self.consume_connection.open_channel().await?;
        let purge = handle.channel.queue_purge(name.into(), Default::default());
        run_amqp_operation("purge queue", name, purge).await
    }

    async fn delete_queue(&self, name: &str) -> Result<(), RabbitMqError> {
        let handle = self.consume_connection.open_channel().await?;
        let delete = handle.channel.queue_delete(name.into(), Default::default());
        run_amqp_operation("delete queue", name, delete).await.map(drop)
    }

    async fn check_queue(
        &self,
        queue: &QueueSpec,
        report: &mut TopologyReport,
    ) -> Result<(), RabbitMqError> {
        let name = &queue.name;
        match self.read_queue_stats(name).await {
            Err(error) if !error.is_not_found() => return Err(error),
            Err(_) if queue.is_user_managed => report.findings.push(format!(
                "your queue {name:?} does not exist; create it, or correct its name"
            )),
            Err(_) => report.missing_queues.push(name.clone()),
            Ok(_) if queue.is_user_managed => {}
            Ok(_) => {
                // AMQP cannot read a queue's arguments. Declaring an existing queue compares them.
                let handle = self.consume_connection.open_channel().await?;
                if let Some(difference) = queue.declare_queue(&handle.channel).await? {
                    report.findings.push(format!(
                        "{name} is not as configured ({difference}); delete the queue, and \
                         Recheck declares it again and redelivers its messages"
                    ));
                }
            }
        }
        Ok(())
    }

    async fn check_user_exchanges(&self) -> Result<(), RabbitMqError> {
        for route in self.topology.list_topic_routes() {
            self.check_user_exchange(&route).await?;
        }
        Ok(())
    }
}

/// A pair is paused while its pause queue holds a message.
#[async_trait]
impl PauseFlags for RabbitMqTransport {
    async fn is_paused(&self, pair: &Pair) -> Result<bool, TransportError> {
        match self.read_queue_stats(&self.topology.build_pause_queue(pair).name).await {
            Err(error) if error.is_not_found() => Ok(false),
            result => Ok(result?.ready_count > 0),
        }
    }

    async fn set_paused(&self, pair: &Pair, is_paused: bool) -> Result<(), TransportError> {
        let queue = self.topology.build_pause_queue(pair);
        let was_paused = self.ensure_queue(&queue).await?.ready_count > 0;
        if is_paused && !was_paused {
            QueuePublisher::new(self, queue).send_wire_message(&Report::default()).await?;
        } else if was_paused && !is_paused {
            self.purge_queue(&queue.name).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl QueueMonitor for RabbitMqTransport {
    async fn get_queue_stats(&self, pair: &PairSettings) -> Result<QueueStats, TransportError> {
        Ok(self.read_queue_stats(&self.topology.build_work_queue_name(&pair.pair)).await?)
    }

    fn get_drain_detector(&self, _: &Pair) -> &dyn DrainDetector {
        &QueueDepthDetector
    }

    fn find_pair_by_queue(&self, queue_name: &str) -> Option<Pair> {
        self.topology.find_pair_by_queue(queue_name)
    }
}

#[async_trait]
impl TopologyManager for RabbitMqTransport {
    async fn create_topology(&self) -> Result<(), TransportError> {
        self.declare_queues(&self.topology.list_required_queues()).await?;
        Ok(self.check_user_exchanges().await?)
    }

    async fn check_topology(&self) -> Result<TopologyReport, TransportError> {
        let queues = self.topology.list_required_queues();
        let mut report = TopologyReport { queue_count: queues.len(), ..Default::default() };
        for queue in &queues {
            self.check_queue(queue, &mut report).await?;
        }
        match self.check_user_exchanges().await {
            Err(error @ RabbitMqError::UserResourceMissing { .. }) => {
                report.findings.push(error.to_string());
            }
            result => result?,
        }
        Ok(report)
    }

    async fn restore_pair_queue(&self, pair: &PairSettings) -> Result<QueueStats, TransportError> {
        let queue = self.topology.build_work_queue(pair);
        let stats = self.ensure_queue(&queue).await?;
        // AMQP cannot list bindings, but a queue whose binding is gone eventually becomes empty.
        if stats.ready_count > 0 || queue.binding.is_none() {
            return Ok(stats);
        }
        // A pooled channel would leak memory, because lapin records every binding that it creates.
        let handle = self.consume_connection.open_channel().await?;
        match queue.add_spare_binding(&handle.channel).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            // The producer restores a missing exchange. Redeliveries do not use it.
            _ => Ok(stats),
        }
    }

    async fn delete_pair_queue(&self, pair: &Pair) -> Result<(), TransportError> {
        self.delete_queue(&self.topology.build_internal_work_queue_name(pair)).await?;
        Ok(self.delete_queue(&self.topology.build_pause_queue(pair).name).await?)
    }

    async fn delete_topology(&self) -> Result<(), TransportError> {
        for queue in self.topology.list_required_queues() {
            if !queue.is_user_managed {
                self.delete_queue(&queue.name).await?;
            }
        }
        let handle = self.consume_connection.open_channel().await?;
        let exchange = self.topology.get_exchange_name();
        let delete = handle.channel.exchange_delete(exchange.into(), Default::default());
        Ok(run_amqp_operation("delete exchange", exchange, delete).await?)
    }
}
