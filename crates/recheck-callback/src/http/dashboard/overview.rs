//! The overview page: firing alerts, traffic charts, and each pair's health, grouped by producer.

use std::collections::BTreeMap;

use axum::extract::State;
use maud::{Html, html};
use recheck_core::ProducerName;

use super::{CurrentSession, PageResult, chart::render_charts, components::*, layout::render_page};
use crate::{
    http::AppState,
    model::{
        MessageFilter, PairCondition, PairFilter, PairStatus, Severity, SystemStatus,
        format_duration, format_message_count,
    },
};

const PAIR_COLUMNS: [Column<'_>; 9] = [
    Column::Text("Topic and consumer"),
    Column::Text("Health"),
    Column::Numeric("Replicas"),
    Column::Numeric("Confirmed"),
    Column::Numeric("Depth"),
    Column::Numeric("Pending"),
    Column::Numeric("Parked"),
    Column::Numeric("Redelivered"),
    Column::Numeric("Oldest pending"),
];

/// The key that groups pairs into cards. The derived order puts unconfigured pairs last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PairGroup<'a> {
    Producer(&'a ProducerName),
    NotConfigured,
}

pub(super) async fn show_overview(
    session: CurrentSession,
    State(operations): AppState,
) -> PageResult {
    let status = operations.load_status().await?;
    let traffic = operations.list_traffic_points(&PairFilter::default());
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pair in status.pairs.iter().filter(|pair| pair.condition != PairCondition::Retired) {
        let group = pair.producer.as_ref().map_or(PairGroup::NotConfigured, PairGroup::Producer);
        groups.entry(group).or_default().push(pair);
    }
    let content = html! {
        div data-live {
            header.title { h1 { "Overview" } (render_health_summary(&status)) }
            @for alert in &status.alerts { (render_alert(alert)) }
            @if let Some(error) = &status.webhook_error {
                p.notice.warning.text { "Failed to deliver alerts to alerts.url: " (error) }
            }
            (render_charts(&traffic))
            @for (group, pairs) in &groups { (render_group_card(*group, pairs)) }
            @if groups.is_empty() {
                (render_empty_state("No pairs yet", html! {
                    "Add a " code { "[topics.TOPIC.to.CONSUMER]" }
                    " table to the configuration, and restart the services."
                }))
            }
        }
    };
    Ok(render_page(&session, "Overview", content))
}

fn render_health_summary(status: &SystemStatus) -> Html {
    let severities = status.pairs.iter().map(|pair| pair.get_health().severity);
    let unhealthy: Vec<_> = severities.filter(|severity| *severity > Severity::Info).collect();
    let label = match unhealthy.len() {
        0 => "Every pair is healthy".to_owned(),
        1 => "1 pair is unhealthy".to_owned(),
        count => format!("{count} pairs are unhealthy"),
    };
    let confirmed_count = status.pairs.iter().map(|pair| pair.counts.confirmed).sum();
    html! {
        (render_badge(&label, unhealthy.into_iter().max().unwrap_or(Severity::Success)))
        span.muted.align-end { (format_message_count(confirmed_count)) " confirmed" }
    }
}

fn render_group_card(group: PairGroup<'_>, pairs: &[&PairStatus]) -> Html {
    let producer_error = pairs.iter().find_map(|pair| pair.producer_error.as_ref());
    let rows = html! { @for pair in pairs { (render_pair_row(pair)) } };
    html! {
        section.card {
            header {
                @if let PairGroup::Producer(name) = group {
                    h2 { span.muted { "Producer " } (name) }
                    @if producer_error.is_some() {
                        (render_badge("unreachable", Severity::Error))
                    } @else {
                        (render_badge("reachable", Severity::Success))
                    }
                } @else {
                    h2 { "Not configured" }
                }
                @if let Some(swept_to) = pairs.iter().filter_map(|pair| pair.swept_to).min() {
                    span.muted.align-end { "swept " (render_relative_time(swept_to)) }
                }
            }
            @if let Some(error) = producer_error { p.producer-error.text { (error) } }
            (render_table("Pairs", &PAIR_COLUMNS, rows))
        }
    }
}

fn render_pair_row(status: &PairStatus) -> Html {
    let health = status.get_health();
    let counts = status.counts;
    html! {
        tr {
            th scope="row" { (render_pair_link(&status.pair)) }
            td { (render_badge(&health.text, health.severity)) }
            td.numeric { (render_queue_count(status.replicas)) }
            td.numeric { (render_count(counts.confirmed)) }
            td.numeric { (render_queue_count(status.depth)) }
            td.numeric { (render_count(counts.pending)) }
            td.numeric {
                @if counts.parked == 0 {
                    (render_count(0))
                } @else {
                    @let url = build_url("/parked", &MessageFilter::for_pair(&status.pair));
                    a.error-count href=(url) {
                        (render_count(counts.parked))
                    }
                }
            }
            td.numeric { (render_count(counts.redelivered)) }
            td.numeric {
                @if let Some(seconds) = status.oldest_pending_seconds {
                    (format_duration(seconds))
                } @else {
                    span.zero { "–" }
                }
            }
        }
    }
}
