//! Validates the content of a delivery, which any client of the broker may have published.

use std::time::Duration;

use recheck_core::{InvalidName, Pair, Reason, Settings, Topic, settings::PairSettings};
use recheck_proto::{Failure, Report, Ticket, decode_time};
use recheck_transport::{CallbackContent, DeadLetteredMessage};

use crate::state::{DiscoveredMessage, FailureReport, HalfMessageTicket, ReportEvent, Timestamp};

#[derive(Debug)]
pub(super) enum ParsedDelivery {
    /// `pair` need not be configured.
    Report { pair: Pair, events: Vec<ReportEvent> },
    /// Messages to re-check for each of `pairs`, all of which are configured.
    Ticket { pairs: Vec<Pair>, messages: Vec<DiscoveredMessage> },
}

/// The reason to store a delivery as a dead letter.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(
        "a ticket for half messages of topic {topic} names consumer {consumer:?}, which is not in \
         the callback service's configuration; restart the callback service"
    )]
    UnknownHalfMessageConsumer { topic: Topic, consumer: String },
}

pub(super) fn parse_content(
    content: CallbackContent,
    settings: &Settings,
    now: Timestamp,
) -> Result<ParsedDelivery, ParseError> {
    match content {
        CallbackContent::Report(report) => Ok(parse_report(report, now)?),
        CallbackContent::Ticket(ticket) => parse_ticket(&ticket, settings, now),
        CallbackContent::DeadLettered(DeadLetteredMessage { pair, id, attempt, error }) => {
            let failure = FailureReport {
                attempt: Some(attempt),
                error,
                reason: Some(Reason::DeadLettered),
                min_retry_delay: Duration::ZERO,
            };
            Ok(ParsedDelivery::Report { pair, events: vec![ReportEvent::Failed(id, failure)] })
        }
    }
}

fn parse_report(report: Report, now: Timestamp) -> Result<ParsedDelivery, InvalidName> {
    let pair = Pair::parse(&report.topic, &report.consumer)?;
    let mut events =
        Vec::from_iter(decode_time(report.started_at).map(ReportEvent::ConsumerStarted));
    for id in &report.ids {
        events.push(ReportEvent::Confirmed(id.parse()?));
    }
    for failure in report.failures {
        events.push(ReportEvent::Failed(failure.id.parse()?, parse_failure(failure)));
    }
    for id in &report.in_hand {
        events.push(ReportEvent::InFlight(id.parse()?));
    }
    for held in &report.held {
        events.push(ReportEvent::Held {
            id: held.id.parse()?,
            predecessor_id: held.after.parse()?,
            created_at: decode_time(held.created_at).unwrap_or(now),
        });
    }
    if let Some(total_ms) = report.delay {
        let message_count = (report.ids.len() as u64).saturating_sub(report.duplicates.into());
        events.push(ReportEvent::Latency { message_count, total_ms });
    }
    if report.duplicates > 0 {
        events.push(ReportEvent::Duplicates(report.duplicates));
    }
    if !report.paused.is_empty() {
        events.push(ReportEvent::ConsumerPaused(report.paused));
    }
    if report.marker > 0 {
        events.push(ReportEvent::DrainMarker(report.marker));
    }
    Ok(ParsedDelivery::Report { pair, events })
}

fn parse_failure(failure: Failure) -> FailureReport {
    FailureReport {
        attempt: (failure.attempt > 0).then_some(failure.attempt),
        reason: failure.decode_reason(),
        min_retry_delay: Duration::from_millis(failure.retry_after.into()),
        error: failure.error,
    }
}

/// A pair that is not configured yet is skipped, because its sweep will discover the messages. A
/// ticket older than `history` is dropped, because its confirmations may have been pruned.
fn parse_ticket(
    ticket: &Ticket,
    settings: &Settings,
    now: Timestamp,
) -> Result<ParsedDelivery, ParseError> {
    let topic: Topic = ticket.topic.parse()?;
    let messages = parse_ticket_messages(ticket)?;
    let is_configured = |consumer: &str| {
        Pair::parse(&ticket.topic, consumer).is_ok_and(|pair| settings.pairs.contains_key(&pair))
    };
    // Half messages are not swept, so skipping a pair would lose them.
    if ticket.prepared_at != 0
        && let Some(consumer) = ticket.consumers.iter().find(|consumer| !is_configured(consumer))
    {
        return Err(ParseError::UnknownHalfMessageConsumer { topic, consumer: consumer.clone() });
    }
    let sent_at = decode_time(ticket.sent_at);
    let is_addressed = |pair_settings: &PairSettings| {
        let consumer = pair_settings.pair.consumer.as_str();
        (ticket.consumers.is_empty() || ticket.consumers.iter().any(|name| name == consumer))
            && sent_at.is_none_or(|sent_at| sent_at > now - pair_settings.topic.history)
    };
    let pairs = settings
        .list_topic_pairs(&topic)
        .filter(|pair_settings| is_addressed(pair_settings))
        .map(|pair_settings| pair_settings.pair.clone())
        .collect();
    Ok(ParsedDelivery::Ticket { pairs, messages })
}

fn parse_ticket_messages(ticket: &Ticket) -> Result<Vec<DiscoveredMessage>, InvalidName> {
    let created_at = decode_time(ticket.sent_at);
    let half_ticket = (ticket.prepared_at != 0).then_some(HalfMessageTicket {
        prepared_at_micros: ticket.prepared_at,
        is_rolled_back: ticket.rolled_back,
    });
    let parse_message = |id: &String| {
        Ok(DiscoveredMessage { id: id.parse()?, created_at, publish_error: None, half_ticket })
    };
    ticket.ids.iter().map(parse_message).collect()
}
