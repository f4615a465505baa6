//! The action log page.

use axum::extract::{Query, State};
use maud::{Html, html};

use super::{CurrentSession, PageResult, components::*, layout::render_page};
use crate::{
    http::AppState,
    model::{ActionLogEntry, ActionLogQuery, Severity},
};

const PAGE_SIZE: usize = 50;

const ACTION_COLUMNS: [Column<'_>; 5] = [
    Column::Text("Time"),
    Column::Text("User"),
    Column::Text("Action"),
    Column::Text("Target"),
    Column::Numeric("Changed"),
];

pub(super) async fn show_action_log(
    session: CurrentSession,
    State(operations): AppState,
    Query(query): Query<ActionLogQuery>,
) -> PageResult {
    let query = ActionLogQuery { limit: Some(PAGE_SIZE as u32), ..query };
    let entries = operations.list_actions(query).await?;
    let next_page = entries
        .get(PAGE_SIZE - 1)
        .map(|last| ActionLogQuery { before: Some(last.number), limit: None });
    let rows = html! { @for entry in &entries { (render_action_row(entry)) } };
    let content = html! {
        div data-live {
            header.title {
                h1 { "Actions" }
                @if let Some(next_page) = next_page {
                    a.button.align-end href=(build_url("/actions", &next_page)) { "Older" }
                }
            }
            @if entries.is_empty() {
                (render_empty_state("No actions yet", html! {
                    "Every replay, discard, pause, rewind, backfill and retirement is recorded here."
                }))
            } @else {
                section.card { (render_table("Actions", &ACTION_COLUMNS, rows)) }
            }
        }
    };
    Ok(render_page(&session, "Actions", content))
}

fn render_action_row(entry: &ActionLogEntry) -> Html {
    html! {
        tr {
            td { (render_relative_time(entry.at)) }
            td.text { (entry.by) }
            td { (render_badge(&entry.action.to_string(), Severity::Info)) }
            td.wrap.text { (entry.target) }
            td.numeric { (render_count(entry.changed)) }
        }
    }
}
