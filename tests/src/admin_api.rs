//! Reads the system's status through the admin API. Prefer these methods in a polling loop: an
//! HTTP request is much cheaper than spawning the CLI.

use crate::{
    Counter, PairStatus, ParkedMessage, SystemStatus, TestSystem, get_http_client, wait_for_value,
    wait_until,
};

/// The value of `callback.token` in the base configuration.
pub const CALLBACK_TOKEN: &str = "callback-token";

impl TestSystem {
    /// Calls `GET /api/status`. Returns `None` if the request fails or has an error status, and
    /// panics if a successful response does not match [`SystemStatus`].
    pub async fn try_get_system_status(&self) -> Option<SystemStatus> {
        let url = format!("{}/api/status", self.env["CALLBACK_URL"]);
        let response = get_http_client().get(url).bearer_auth(CALLBACK_TOKEN).send().await.ok()?;
        let body = response.error_for_status().ok()?.text().await.ok()?;
        let status = serde_json::from_str(&body)
            .unwrap_or_else(|error| panic!("failed to parse /api/status: {error}: {body}"));
        Some(status)
    }

    pub async fn get_system_status(&self) -> SystemStatus {
        self.try_get_system_status().await.expect("GET /api/status failed")
    }

    /// Returns the status of a pair such as `orders/billing`, or `None` if the callback service is
    /// unavailable or its ledger does not contain the pair.
    pub async fn try_get_status(&self, pair: &str) -> Option<PairStatus> {
        let (topic, consumer) = pair.split_once('/').unwrap();
        let pairs = self.try_get_system_status().await?.pairs;
        pairs.into_iter().find(|status| status.topic == topic && status.consumer == consumer)
    }

    pub async fn get_status(&self, pair: &str) -> PairStatus {
        let status = self.try_get_status(pair).await;
        status.unwrap_or_else(|| panic!("failed to get the status of pair {pair}"))
    }

    /// Returns the values of `counters` from a single status response.
    pub async fn try_get_counts<const N: usize>(
        &self,
        pair: &str,
        counters: [Counter; N],
    ) -> Option<[i64; N]> {
        let status = self.try_get_status(pair).await?;
        Some(counters.map(|counter| status.get_count(counter)))
    }

    /// Like [`Self::try_get_counts`], but panics if the status is unavailable.
    pub async fn get_counts<const N: usize>(&self, pair: &str, counters: [Counter; N]) -> [i64; N] {
        let status = self.get_status(pair).await;
        counters.map(|counter| status.get_count(counter))
    }

    pub async fn get_count(&self, pair: &str, counter: Counter) -> i64 {
        self.get_status(pair).await.get_count(counter)
    }

    /// Polls the status of `pair` until it satisfies `predicate`, and returns it.
    pub async fn wait_for_status(
        &self,
        pair: &str,
        description: &str,
        predicate: impl Fn(&PairStatus) -> bool,
    ) -> PairStatus {
        let description = format!("{description} (pair {pair})");
        wait_for_value(&description, async || self.try_get_status(pair).await.filter(&predicate))
            .await
    }

    /// Waits until `counter` equals `expected`.
    pub async fn wait_for_count(&self, pair: &str, counter: Counter, expected: i64) {
        let description = format!("{counter:?} == {expected}");
        self.wait_for_status(pair, &description, |status| status.get_count(counter) == expected)
            .await;
    }

    /// Waits until the first sweep of `pair` has completed.
    pub async fn wait_for_sweep(&self, pair: &str) {
        self.wait_for_status(pair, "the first sweep", |status| status.swept_to.is_some()).await;
    }

    /// Waits until a finding of `pair` contains `fragment`.
    pub async fn wait_for_finding(&self, pair: &str, fragment: &str) {
        let description = format!("a finding that contains {fragment:?}");
        self.wait_for_status(pair, &description, |status| status.has_finding(fragment)).await;
    }

    /// Waits until the ledger contains exactly `expected` dead letters.
    pub async fn wait_for_dead_letters(&self, expected: i64) {
        wait_until(&format!("{expected} dead letters"), async || {
            self.try_get_system_status().await.is_some_and(|status| status.dead_letters == expected)
        })
        .await;
    }

    /// Waits until `pair` has exactly one parked message, and returns the first message that
    /// `recheck parked list` prints.
    pub async fn wait_for_parked_message(&self, pair: &str) -> ParkedMessage {
        self.wait_for_count(pair, Counter::Parked, 1).await;
        self.list_parked("").await.messages.remove(0)
    }
}
