//! The page that lists parked messages, grouped by cause, and dead letters.

use axum::extract::{Query, State};
use maud::{Html, html};

use super::{
    CurrentSession, PageResult, components::*, layout::render_page,
    parked_actions::render_bulk_buttons, session::Session,
};
use crate::{
    http::AppState,
    model::{CauseGroup, DeadLetter, MessageFilter, ParkedListing, Severity, format_message_count},
};

const PAGE_SIZE: u32 = 25;

const MESSAGE_COLUMNS: [Column<'_>; 5] = [
    Column::Text("Id"),
    Column::Text("Pair"),
    Column::Text("Parked"),
    Column::Numeric("Attempts"),
    Column::Text("Error"),
];

const DEAD_LETTER_COLUMNS: [Column<'_>; 5] = [
    Column::Text("Number"),
    Column::Text("Queue"),
    Column::Text("Received"),
    Column::Numeric("Bytes"),
    Column::Text("Error"),
];

pub(super) async fn show_parked_messages(
    session: CurrentSession,
    State(operations): AppState,
    Query(query): Query<MessageFilter>,
) -> PageResult {
    let offset = query.skip.unwrap_or(0);
    // Links and bulk actions use the filter without its pagination.
    let filter = MessageFilter { limit: None, skip: None, ..query };
    let page_filter =
        MessageFilter { limit: Some(PAGE_SIZE), skip: Some(offset), ..filter.clone() };
    let listing = operations.list_parked_messages(&page_filter).await?;
    let is_filtered = filter != MessageFilter::default();
    let content = html! {
        div data-live {
            header.title {
                h1 { "Parked" }
                @if listing.total > 0 {
                    (render_badge(&format_message_count(listing.total), Severity::Error))
                }
                @if is_filtered {
                    span.muted.text { (filter) " · " a href="/parked" { "show all" } }
                }
                @if listing.causes.len() > 1 {
                    .align-end { (render_bulk_buttons(&session, &filter, " all")) }
                }
            }
            @if listing.total == 0 {
                (render_empty_listing(is_filtered))
            } @else {
                @for cause in &listing.causes { (render_cause_card(&session, cause, &filter)) }
                (render_message_page(&listing, &filter, offset))
            }
            @if !listing.dead_letters.is_empty() { (render_dead_letters(&listing.dead_letters)) }
        }
    };
    Ok(render_page(&session, "Parked", content))
}

/// Renders one cause. Its links keep the `id`, `since` and `until` of `page_filter`, so that its
/// buttons affect only the messages that the card counts.
pub(super) fn render_cause_card(
    session: &Session,
    group: &CauseGroup,
    page_filter: &MessageFilter,
) -> Html {
    let filter = MessageFilter {
        cause: Some(group.cause),
        id: page_filter.id.clone(),
        since: page_filter.since,
        until: page_filter.until,
        ..MessageFilter::for_pair(&group.pair)
    };
    html! {
        section.card.cause {
            header {
                h2 { a href=(build_url("/parked", &filter)) { (format_message_count(group.count)) } }
                (render_badge(&group.reason.to_string(), Severity::Error))
                span { (render_pair_link(&group.pair)) }
                .align-end { (render_bulk_buttons(session, &filter, "")) }
            }
            p.muted { (group.reason.get_description()) }
            @if !group.example.is_empty() { pre.text tabindex="0" { (group.example) } }
        }
    }
}

fn render_empty_listing(is_filtered: bool) -> Html {
    let title =
        if is_filtered { "No parked message matches the filter" } else { "Nothing is parked" };
    let detail = html! {
        "A message is parked when Recheck stops retrying it. "
        "It remains parked until it is replayed or discarded."
    };
    render_empty_state(title, detail)
}

fn render_message_page(listing: &ParkedListing, filter: &MessageFilter, offset: u64) -> Html {
    let build_page_url =
        |offset| build_url("/parked", &MessageFilter { skip: Some(offset), ..filter.clone() });
    let end_offset = offset.saturating_add(listing.messages.len() as u64);
    let first_row_number = end_offset.min(offset.saturating_add(1));
    let previous_offset = offset.saturating_sub(PAGE_SIZE.into());
    let rows = html! {
        @for message in &listing.messages {
            tr {
                th scope="row" { (render_message_link(&message.pair.topic, &message.id)) }
                td { (render_pair_link(&message.pair)) }
                td { (render_relative_time(message.parked_at)) }
                td.numeric { (message.attempts) }
                td.truncate.text { (truncate_error(&message.error)) }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { "Messages" }
                span.muted {
                    (render_count(first_row_number)) " to " (render_count(end_offset))
                    " of " (render_count(listing.total))
                }
                .buttons.align-end {
                    @if offset > 0 {
                        a.button href=(build_page_url(previous_offset)) { "Previous" }
                    }
                    @if end_offset < listing.total {
                        a.button href=(build_page_url(end_offset)) { "Next" }
                    }
                }
            }
            (render_table("Parked messages", &MESSAGE_COLUMNS, rows))
        }
    }
}

fn render_dead_letters(dead_letters: &[DeadLetter]) -> Html {
    let rows = html! {
        @for dead_letter in dead_letters {
            tr {
                td { (dead_letter.number) }
                td.text { (dead_letter.queue) }
                td { (render_relative_time(dead_letter.at)) }
                td.numeric { (render_count(dead_letter.bytes)) }
                td.wrap.text { (dead_letter.error) }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { "Dead letters" }
                span.muted { "Use the admin API to download or delete them." }
            }
            (render_table("Dead letters", &DEAD_LETTER_COLUMNS, rows))
        }
    }
}
