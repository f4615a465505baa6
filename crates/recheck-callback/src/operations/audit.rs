//! Compares a topic's source with the ledger.

use chrono::SubsecRound;
use recheck_core::{
    Pair,
    settings::{PairSettings, SourceKind},
};

use super::{OperationError, OperationResult, Operations};
use crate::{
    model::{AuditException, AuditQuery, AuditReport, DeliveryState},
    state::{DiscoveredMessage, SourceStatus, Timestamp},
};

/// The maximum number of producer pages that one call audits.
const SOURCE_PAGES_PER_CALL: usize = 10;

impl Operations {
    /// Audits the source from `query.cursor`. The report's `next` is the cursor for the next call.
    pub(crate) async fn audit_topic(&self, query: &AuditQuery) -> OperationResult<AuditReport> {
        let pairs = self.list_audited_pairs(query)?;
        let producer = self.get_producer_client(&query.topic)?;
        let since = match query.since {
            None => self.load_ledger_coverage_start(&pairs).await?,
            // The producer reports creation times with millisecond precision.
            Some(since) => Some(since.trunc_subsecs(3)),
        };
        let is_in_range = |time: Timestamp| {
            since.is_none_or(|since| time >= since) && query.until.is_none_or(|until| time <= until)
        };
        let list_since = Some(since.unwrap_or_default());
        let consumers =
            pairs.iter().map(|settings| (settings.pair.consumer.clone(), Default::default()));
        let mut report =
            AuditReport { since, consumers: consumers.collect(), ..AuditReport::default() };

        let first_cursor = query.cursor.as_deref().unwrap_or_default();
        let mut page = producer.list_messages(&query.topic, first_cursor, list_since).await?;
        for page_number in 1..=SOURCE_PAGES_PER_CALL {
            page.messages.retain(|message| message.created_at.is_none_or(is_in_range));
            let prefetch = async {
                if !page.has_more || page_number == SOURCE_PAGES_PER_CALL {
                    return Ok(None);
                }
                producer.list_messages(&query.topic, &page.cursor, list_since).await.map(Some)
            };
            let (next_page, count_result) = tokio::join!(
                prefetch,
                self.count_delivery_states(&pairs, &page.messages, &mut report)
            );
            let next_page = next_page?;
            count_result?;
            let Some(next_page) = next_page else { break };
            page = next_page;
        }
        if page.has_more {
            report.next = Some(page.cursor);
        } else {
            report.findings = producer.check_source(&query.topic).await?.findings;
        }
        Ok(report)
    }

    fn list_audited_pairs(&self, query: &AuditQuery) -> OperationResult<Vec<&PairSettings>> {
        let topic = query.topic.clone();
        if self.get_topic_settings(&topic)?.source == SourceKind::HalfMessage {
            return Err(OperationError::AuditOfHalfMessages { topic });
        }
        match query.consumer.clone() {
            Some(consumer) => Ok(vec![self.get_pair_settings(&Pair { topic, consumer })?]),
            None => Ok(self.settings.list_topic_pairs(&query.topic).map(AsRef::as_ref).collect()),
        }
    }

    /// Returns the earliest time that the ledger covers for any of `pairs`, or `None` to audit the
    /// whole source.
    ///
    /// Pending and parked entries are never pruned and do not always record their creation time,
    /// so a pair that has any requires the whole source.
    async fn load_ledger_coverage_start(
        &self,
        pairs: &[&PairSettings],
    ) -> OperationResult<Option<Timestamp>> {
        let mut start_times = Vec::new();
        for settings in pairs {
            let state = self.ledger.load_snapshot(&settings.pair, &[]).await?.pair_state;
            let unresolved_count = state.counts.parked + state.counts.pending;
            start_times.push(state.pruned_to.filter(|_| unresolved_count == 0));
        }
        Ok(start_times.into_iter().min().flatten())
    }

    /// Adds the state of each of `messages` at each of `pairs` to `report`.
    async fn count_delivery_states(
        &self,
        pairs: &[&PairSettings],
        messages: &[DiscoveredMessage],
        report: &mut AuditReport,
    ) -> OperationResult<()> {
        report.messages += messages.len() as u64;
        let ids: Vec<_> = messages.iter().map(|message| &message.id).collect();
        for PairSettings { pair, topic, .. } in pairs {
            let snapshot = self.ledger.load_snapshot(pair, &ids).await?;
            let counts = report.consumers.entry(pair.consumer.clone()).or_default();
            for message in messages {
                let source_status = SourceStatus::Committed { created_at: message.created_at };
                let state = snapshot.get_delivery_state(&message.id, source_status, topic);
                *counts.entry(state).or_default() += 1;
                if state >= DeliveryState::OnItsWay {
                    report.exceptions.push(AuditException {
                        consumer: pair.consumer.clone(),
                        id: message.id.clone(),
                        state,
                        committed_at: message.created_at,
                    });
                }
            }
        }
        Ok(())
    }
}
