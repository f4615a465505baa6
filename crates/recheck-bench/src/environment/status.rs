//! Polls the callback service's HTTP API.

use anyhow::Result;
use recheck::standalone::model::{PairCounts, PairStatus, SystemStatus};
use recheck_testkit::wait_until;
use serde::de::DeserializeOwned;

use super::{Environment, RUN_TIMEOUT, TOKEN};

impl Environment {
    /// `path` is relative to `/api/`.
    pub(crate) async fn fetch_json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = self.http_client.get(format!("{}/api/{path}", self.callback_url));
        Ok(request.bearer_auth(TOKEN).send().await?.json().await?)
    }

    /// Waits until every pair satisfies `predicate`. Failed requests are retried, because the
    /// callback service may still be starting.
    pub(crate) async fn wait_for_all_pairs(
        &self,
        predicate: impl Fn(&PairStatus) -> bool,
    ) -> Result<()> {
        let is_satisfied =
            |status: SystemStatus| !status.pairs.is_empty() && status.pairs.iter().all(&predicate);
        wait_until("the expected status of every pair", RUN_TIMEOUT, async || {
            Ok(self.fetch_json("status").await.is_ok_and(is_satisfied))
        })
        .await
    }

    /// Waits until every pair has completed a sweep and has a consumer replica.
    pub(crate) async fn wait_until_ready(&self) -> Result<()> {
        self.wait_for_all_pairs(|pair| pair.swept_to.is_some() && pair.replicas > Some(0)).await
    }

    /// Waits until the counts satisfy `predicate`. `confirmed` is the sum over all pairs, and the
    /// other counts are those of the first pair.
    pub(crate) async fn wait_for_counts(
        &self,
        predicate: impl Fn(&PairCounts) -> bool,
    ) -> Result<()> {
        wait_until("the expected message counts", RUN_TIMEOUT, async || {
            let status: SystemStatus = self.fetch_json("status").await?;
            let confirmed = status.pairs.iter().map(|pair| pair.counts.confirmed).sum();
            Ok(predicate(&PairCounts { confirmed, ..status.pairs[0].counts }))
        })
        .await
    }
}
