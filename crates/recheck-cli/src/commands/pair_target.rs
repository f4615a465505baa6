//! The arguments that select the pairs that a command changes.

use anyhow::Result;
use recheck::standalone::model::{CountRequest, CountResponse, format_message_count};
use recheck_core::{ConfigError, ConsumerName, Topic, format_configured_names, settings::Settings};
use serde_json::json;

use super::confirmation::ConfirmationOptions;
use crate::{client::AdminClient, output::OutputFormat};

// Selects exactly one pair. clap would use a doc comment here as the command's description.
#[derive(clap::Args)]
pub(super) struct PairTarget {
    /// The pair's topic
    pub(super) topic: Topic,
    /// The pair's consumer
    #[arg(long, value_name = "NAME")]
    consumer: ConsumerName,
    #[command(flatten)]
    format: OutputFormat,
}

// Selects one pair of a consumer, or all of them.
#[derive(clap::Args)]
pub(crate) struct ConsumerTarget {
    /// Change only this topic [default: all of the consumer's topics]
    pub(super) topic: Option<Topic>,
    /// The consumer's name in the configuration
    #[arg(long, value_name = "NAME")]
    pub(super) consumer: ConsumerName,
    #[command(flatten)]
    format: OutputFormat,
}

impl ConsumerTarget {
    /// Returns every topic that `settings` routes to the consumer, regardless of `topic`.
    pub(super) fn list_configured_topics(&self, settings: &Settings) -> Vec<Topic> {
        let pairs = settings.list_consumer_pairs(self.consumer.as_str());
        pairs.map(|settings| settings.pair.topic.clone()).collect()
    }

    /// Returns the selected pairs. An explicit `topic` is validated by the callback service.
    pub(super) fn resolve_pairs(
        &self,
        settings: &Settings,
    ) -> Result<Vec<PairTarget>, ConfigError> {
        let topics = match &self.topic {
            Some(topic) => vec![topic.clone()],
            None => self.list_configured_topics(settings),
        };
        if topics.is_empty() {
            let configured_pairs = format_configured_names(settings.pairs.keys());
            let problem =
                format!("no topic is routed to consumer {}; {configured_pairs}", self.consumer);
            return Err(ConfigError::new("--consumer", problem));
        }
        let to_target =
            |topic| PairTarget { topic, consumer: self.consumer.clone(), format: self.format };
        Ok(topics.into_iter().map(to_target).collect())
    }
}

impl PairTarget {
    /// Returns the admin API path of `operation` on this pair.
    pub(super) fn build_path(&self, operation: &str) -> String {
        format!("pairs/{}/{operation}", self.format_name())
    }

    /// Returns whether to make the change that `request` describes. The affected messages are
    /// counted only if a dry run or a prompt displays their number.
    pub(super) async fn confirm_change(
        &self,
        client: &AdminClient,
        request: CountRequest,
        confirmation: ConfirmationOptions,
    ) -> Result<bool> {
        if !confirmation.is_count_required() {
            return Ok(true);
        }
        let CountResponse { matched } =
            client.post_json(&self.build_path("count"), &request).await?;
        let pair = self.format_name();
        let messages = format_message_count(matched);
        let description = match request {
            CountRequest::Rewind { .. } => format!("send {pair} {messages} again"),
            CountRequest::Backfill => format!("send {pair} up to {messages}"),
            CountRequest::Retire => format!("retire {pair}, delete its queue and close {messages}"),
        };
        confirmation.confirm_action(&description, matched, self.format)
    }

    /// Prints `changed_count` as JSON, or `summary` as text.
    pub(super) fn print_result(&self, changed_count: u64, summary: &str) -> Result<()> {
        let report = json!({"topic": self.topic, "changed": changed_count});
        Ok(self.format.print_report(&report, |_| format!("{}: {summary}.", self.format_name()))?)
    }

    fn format_name(&self) -> String {
        format!("{}/{}", self.topic, self.consumer)
    }
}
