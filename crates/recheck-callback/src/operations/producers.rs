//! On-demand health checks of the producers.

use chrono::Utc;
use futures_util::future::join_all;
use recheck_core::{ProducerName, format_error_chain};

use super::Operations;
use crate::model::ProducerCheck;

impl Operations {
    /// Calls every configured producer concurrently, and returns each one's findings or error.
    pub(crate) async fn check_producers(&self) -> Vec<ProducerCheck> {
        join_all(self.settings.producers.keys().map(|name| self.check_producer(name))).await
    }

    /// Checks the source of each topic of producer `name`, and stops at the first failed call.
    async fn check_producer(&self, name: &ProducerName) -> ProducerCheck {
        let mut result = ProducerCheck {
            name: name.clone(),
            error: None,
            findings: Vec::new(),
            clock_ahead_seconds: None,
        };
        for topic in self.settings.list_producer_topics(name) {
            match self.producers[&topic.name].check_source(&topic.name).await {
                Ok(check) => {
                    result.findings.extend(check.findings);
                    result.clock_ahead_seconds =
                        check.producer_time.map(|time| (time - Utc::now()).as_seconds_f64());
                }
                Err(error) => {
                    result.error = Some(format_error_chain(&error));
                    break;
                }
            }
        }
        result
    }
}
