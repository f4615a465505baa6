//! Checks the running services through the admin API, and the configured URLs and tokens.

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use recheck::standalone::{
    model::{PairCondition, ProducerCheck, SystemStatus},
    validate_alert_webhook,
};
use recheck_core::{Pair, Settings};
use recheck_runtime::Tokens;

use super::checks::{Check, CheckCollector, CheckOutcome, collect_checks};
use crate::client::AdminClient;

const MIN_RECOMMENDED_TOKEN_BYTES: usize = 16;

pub(super) async fn check_services(settings: &Settings) -> Vec<Check> {
    let mut responses = None;
    let mut results = collect_checks("callback service", async |checks| {
        let client = AdminClient::new(settings)?;
        let status = client.get_status().await?;
        check_callback_status(checks, settings, &status);
        responses = Some((status, client.check_producers().await?));
        checks.add_success("it responds, accepts the token, and has the same pairs");
        Ok(())
    })
    .await;
    if let Some((status, producers)) = responses {
        for producer in producers {
            let subject = format!("producer {}", producer.name);
            results.extend(
                collect_checks(subject, async |checks| check_producer(checks, producer)).await,
            );
        }
        results.extend(
            collect_checks("consumers", async |checks| check_consumers(checks, &status)).await,
        );
    }
    results.extend(collect_checks("alerts", async |_| Ok(validate_alert_webhook(settings)?)).await);
    results.extend(
        collect_checks("addresses", async |checks| check_producer_urls(checks, settings)).await,
    );
    results.extend(collect_checks("tokens", async |checks| check_tokens(checks, settings)).await);
    results
}

fn check_callback_status(checks: &mut CheckCollector, settings: &Settings, status: &SystemStatus) {
    checks.check_clock_offset("this host's", status.as_of - Utc::now());
    for pair in settings.pairs.keys() {
        if !status.pairs.iter().any(|remote| remote.pair == *pair && remote.producer.is_some()) {
            checks.add_finding(format!(
                "it does not know {pair}; restart it with this configuration"
            ));
        }
    }
    for remote in &status.pairs {
        if remote.condition != PairCondition::Retired && !settings.pairs.contains_key(&remote.pair)
        {
            checks.add_finding(format!(
                "it also has {}; add it to this configuration, or run `recheck retire`",
                remote.pair
            ));
        }
    }
    if let Some(error) = &status.webhook_error {
        checks.add_finding(format!(
            "alerts cannot be delivered ({error}); check alerts.url, and the receiver's secret"
        ));
    }
}

fn check_producer(checks: &mut CheckCollector, producer: ProducerCheck) -> Result<()> {
    if let Some(error) = producer.error {
        checks.add_finding(format!(
            "{error}; the callback service needs the producer's url, and the same token"
        ));
    }
    for finding in producer.findings {
        checks.add_finding(finding);
    }
    let offset = TimeDelta::seconds(producer.clock_ahead_seconds.unwrap_or(0.0) as i64);
    checks.check_clock_offset("the callback service's", offset);
    checks.add_success("it responds to the callback service, and accepts its token");
    Ok(())
}

fn check_consumers(checks: &mut CheckCollector, status: &SystemStatus) -> Result<()> {
    for pair_status in status.pairs.iter().filter(|pair| pair.producer.is_some()) {
        let pair @ Pair { topic, consumer } = &pair_status.pair;
        match pair_status.condition {
            PairCondition::Paused => checks.add_check(
                CheckOutcome::Warning,
                format!("{pair} is paused; run `recheck resume {topic} --consumer {consumer}`"),
            ),
            PairCondition::NoConsumer => checks
                .add_finding(format!("{pair} has no consumer; start {consumer}, or read its log")),
            _ if pair_status.depth.is_none() => checks.add_finding(format!(
                "the callback service cannot read the queue of {pair}; check its broker.url"
            )),
            _ => {}
        }
    }
    checks.add_success("every pair that is not paused has a consumer");
    Ok(())
}

/// The running callback service may still use other URLs than those that it would read at its
/// next start, so a successful call does not validate them.
fn check_producer_urls(checks: &mut CheckCollector, settings: &Settings) -> Result<()> {
    for producer in settings.producers.values().filter(|producer| producer.url.is_set()) {
        if let Err(error) = producer.url.resolve_http_url("http://127.0.0.1:7401")
            && !error.is_unset()
        {
            checks.add_finding(error.to_string());
        }
    }
    Ok(())
}

/// Ignores tokens whose variable or file is missing from this environment.
fn check_tokens(checks: &mut CheckCollector, settings: &Settings) -> Result<()> {
    let callback_tokens = [&settings.callback.token, &settings.callback.read_token];
    let producer_tokens = settings.producers.values().map(|producer| &producer.token);
    for value in callback_tokens.into_iter().chain(producer_tokens).filter(|value| value.is_set()) {
        match Tokens::load(value) {
            Ok(tokens) if tokens.iter().any(|token| token.len() < MIN_RECOMMENDED_TOKEN_BYTES) => {
                let detail = format!(
                    "{} is short enough to guess; use one from `openssl rand -hex 32`",
                    value.config_key
                );
                checks.add_check(CheckOutcome::Warning, detail);
            }
            Err(error) if !error.is_unset() => checks.add_finding(error.to_string()),
            _ => {}
        }
    }
    Ok(())
}
