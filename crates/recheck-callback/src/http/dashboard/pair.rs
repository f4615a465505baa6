//! The page of one pair, and its pause and resume actions.

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::Redirect,
};
use maud::{Html, html};
use recheck_core::{ConsumerName, Pair, Topic, settings::PairSettings};

use super::{
    CurrentSession, PageResult,
    chart::render_charts,
    components::*,
    layout::{render_csrf_field, render_page},
    parked::render_cause_card,
    session::Session,
};
use crate::{
    http::{AppState, error::HttpError},
    model::{
        ActionKind, MessageFilter, PairCondition, PairCounts, PairFilter, PairStatus,
        format_duration,
    },
    operations::{OperationError, Operator},
};

pub(super) async fn show_pair(
    session: CurrentSession,
    State(operations): AppState,
    Path(pair): Path<Pair>,
) -> PageResult {
    let system_status = operations.load_status().await?;
    let Some(status) = system_status.pairs.iter().find(|status| status.pair == pair) else {
        return Err(OperationError::PairNotInLedger { pair }.into());
    };
    let traffic = operations.list_traffic_points(&PairFilter::for_pair(&pair));
    let causes_only = MessageFilter { limit: Some(0), ..MessageFilter::for_pair(&pair) };
    let causes = operations.list_parked_messages(&causes_only).await?.causes;
    let settings = operations.get_settings().pairs.get(&pair);
    let health = status.get_health();
    let pair_name = pair.to_string();
    let content = html! {
        div data-live {
            header.title {
                h1 { (pair.topic) " → " (pair.consumer) }
                (render_badge(&health.text, health.severity))
                @if settings.is_some() { (render_pair_buttons(&session, status)) }
            }
            @for alert in &system_status.alerts {
                @if alert.subject == pair_name { (render_alert(alert)) }
            }
            @for finding in &status.findings { p.notice.warning.text { (finding) } }
            (render_charts(&traffic))
            .columns {
                (render_totals_card(&status.counts))
                (render_progress_card(status))
                @if let Some(settings) = settings { (render_policy_card(settings)) }
            }
            @for cause in &causes {
                (render_cause_card(&session, cause, &MessageFilter::default()))
            }
        }
    };
    Ok(render_page(&session, &pair_name, content))
}

/// Pauses or resumes a pair, and redirects to its page.
pub(super) async fn submit_pair_action(
    operator: Operator,
    State(operations): AppState,
    Path((topic, consumer, action)): Path<(Topic, ConsumerName, ActionKind)>,
) -> Result<Redirect, HttpError> {
    let is_paused = match action {
        ActionKind::Pause => true,
        ActionKind::Resume => false,
        _ => {
            let message = format!("the dashboard cannot {action} a pair; use `recheck {action}`");
            return Err(HttpError::new(StatusCode::NOT_FOUND, message));
        }
    };
    let pair = Pair { topic, consumer };
    operations.set_pair_paused(&operator, &pair, is_paused).await?;
    Ok(Redirect::to(&format!("/pairs/{pair}")))
}

fn render_pair_buttons(session: &Session, status: &PairStatus) -> Html {
    let (action, label) = match status.condition {
        PairCondition::Paused => (ActionKind::Resume, "Resume"),
        _ => (ActionKind::Pause, "Pause"),
    };
    html! {
        .buttons.align-end {
            a.button href=(build_url("/audit", &PairFilter::for_pair(&status.pair))) { "Audit" }
            @if session.is_operator() {
                form method="post" action={ "/pairs/" (status.pair) "/" (action) } {
                    (render_csrf_field(session))
                    button { (label) }
                }
            }
        }
    }
}

fn render_totals_card(counts: &PairCounts) -> Html {
    let fields = [
        ("Confirmed", render_count(counts.confirmed)),
        ("Parked", render_count(counts.parked)),
        ("Closed", render_count(counts.closed)),
        ("Redelivered", render_count(counts.redelivered)),
        ("Deduplicated", render_count(counts.duplicates)),
    ];
    render_definition_card("Messages", &fields)
}

fn render_progress_card(status: &PairStatus) -> Html {
    let pending = html! {
        (render_count(status.counts.pending))
        @if status.counts.held > 0 { " (" (render_count(status.counts.held)) " held)" }
    };
    let oldest_pending = status.oldest_pending_seconds.map_or("–".to_owned(), format_duration);
    let fields = [
        ("Consumer replicas", render_queue_count(status.replicas)),
        ("Depth", render_queue_count(status.depth)),
        ("Pending", pending),
        ("Oldest pending", html! { (oldest_pending) }),
        ("Swept", status.swept_to.map_or(html! { "no sweep yet" }, render_relative_time)),
    ];
    render_definition_card("Current status", &fields)
}

fn render_policy_card(settings: &PairSettings) -> Html {
    let render_duration = |duration| html! { (humantime::format_duration(duration)) };
    let fields = [
        ("Order", html! { @if settings.topic.ordered { "by key" } @else { "none" } }),
        ("Re-check after", render_duration(settings.topic.recheck_after)),
        ("Sweep every", render_duration(settings.topic.sweep_every)),
        ("Attempts", render_count(settings.retry.max_attempts.into())),
        ("First backoff", render_duration(settings.retry.backoff)),
    ];
    render_definition_card("Policy", &fields)
}

fn render_definition_card(title: &str, fields: &[(&str, Html)]) -> Html {
    html! {
        section.card {
            header { h2 { (title) } }
            dl { @for (label, value) in fields { dt { (label) } dd { (value) } } }
        }
    }
}
