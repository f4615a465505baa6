//! Tests of the operations that change pairs and entries.

use std::{assert_matches, time::Duration};

use futures_util::future::join_all;
use recheck_core::{Reason, limits::BATCH_IDS};

use super::fixture::{
    Backend, LedgerFixture, create_failures, create_id, create_ids, create_second_pair,
};
use crate::{
    ledger::{EntrySelection, LedgerError, open_ledger},
    model::{MessageFilter, PairCounts},
    state::{EntryState, PairChangeSet, ReportEvent, Timestamp},
};

super::test_each_backend!(
    entries_survive_reopening_with_their_exact_ids,
    concurrent_confirmations_and_rechecks_leave_nothing_pending,
    update_of_several_pairs_keeps_their_entries_separate,
    pair_is_not_created_by_reads_or_by_an_update_without_changes,
    unanswered_entries_are_redeliverable_only_after_the_queue_drains,
    backlog_of_failures_does_not_starve_lost_messages,
    pruning_deletes_only_swept_old_and_finished_entries,
);

async fn entries_survive_reopening_with_their_exact_ids(fixture: LedgerFixture) {
    let ids =
        ["a", "A", "a ", "1", "01", "1.0", "null", "é", "e\u{301}", "'\"\\%\n", &"x".repeat(255)]
            .map(create_id);
    fixture.fail_messages(&ids, Some(Reason::Crashed)).await;
    let fixture = fixture.reopen_ledger().await;

    for id in &ids {
        let load_entry = |change_set: &mut PairChangeSet| change_set.get_entry(id).cloned();
        let entry = fixture.update_pair(EntrySelection::Ids(vec![id]), load_entry).await.unwrap();
        assert_eq!(entry.state, EntryState::Parked);
        assert_eq!(entry.reason, Some(Reason::Crashed));
        assert_eq!(entry.history.attempt_count, 1);
        assert_eq!(entry.history.last_error, "\u{fffd}'\"\\é");
    }
    assert_eq!(fixture.load_counts().await.parked, ids.len() as u64);
}

async fn concurrent_confirmations_and_rechecks_leave_nothing_pending(fixture: LedgerFixture) {
    let batches: Vec<_> = (0..8).map(|index| create_ids(index * 50..index * 50 + 200)).collect();
    tokio::join!(
        join_all(batches.iter().rev().map(|ids| fixture.discover_messages(ids))),
        join_all(batches.iter().map(|ids| fixture.confirm_messages(ids))),
    );
    assert_eq!(fixture.load_counts().await, PairCounts { confirmed: 550, ..PairCounts::default() });
}

async fn update_of_several_pairs_keeps_their_entries_separate(fixture: LedgerFixture) {
    let second_pair = create_second_pair();
    let id = create_id(1);
    fixture.fail_messages(&create_ids(1..3), Some(Reason::Permanent)).await;

    let selections =
        [&second_pair, &fixture.pair].map(|pair| (pair, EntrySelection::Ids(vec![&id])));
    let mut loaded_states = Vec::new();
    fixture
        .ledger
        .update_pairs(selections.into(), &mut |pair, change_set| {
            loaded_states.push((pair.clone(), change_set.get_entry(&id).map(|entry| entry.state)));
            change_set.apply_report_event(&ReportEvent::Confirmed(id.clone()), None);
        })
        .await
        .unwrap();

    assert_eq!(
        loaded_states,
        [(fixture.pair.clone(), Some(EntryState::Parked)), (second_pair.clone(), None)]
    );
    let summaries = fixture.ledger.list_pair_summaries().await.unwrap();
    let one_confirmed = PairCounts { confirmed: 1, ..PairCounts::default() };
    assert_eq!(summaries.len(), 2);
    assert_eq!(summaries[&second_pair].pair_state.counts, one_confirmed);
    assert_eq!(
        summaries[&fixture.pair].pair_state.counts,
        PairCounts { parked: 1, ..one_confirmed }
    );
}

async fn pair_is_not_created_by_reads_or_by_an_update_without_changes(fixture: LedgerFixture) {
    let LedgerFixture { ledger, pair, .. } = &fixture;
    let filter = MessageFilter::default();
    fixture.update_pair(EntrySelection::Redeliverable, |_| ()).await;

    assert_eq!(ledger.prune_entries(pair, Duration::ZERO).await.unwrap(), 0);
    assert_eq!(ledger.count_entries(pair, EntryState::Parked, &filter).await.unwrap(), 0);
    assert_eq!(ledger.list_parked_messages(&filter).await.unwrap().total, 0);
    assert_eq!(ledger.list_version_ids(pair, "1").await.unwrap(), []);
    assert_matches!(ledger.load_pair_summary(pair).await, Ok(None));
    assert_matches!(ledger.load_settlement(pair).await, Ok(None));
    assert_matches!(ledger.load_oldest_pending_time(pair).await, Ok(None));
    assert!(ledger.load_held_chains(pair).await.unwrap().is_none());
    assert_matches!(ledger.load_snapshot(pair, &[]).await.err(), Some(LedgerError::UnknownPair(_)));
    assert!(ledger.list_pair_summaries().await.unwrap().is_empty());
}

async fn unanswered_entries_are_redeliverable_only_after_the_queue_drains(fixture: LedgerFixture) {
    fixture.discover_messages(&create_ids(0..3)).await;
    fixture.fail_messages(&create_ids(3..5), Some(Reason::Permanent)).await;
    fixture.fail_messages(&create_ids(5..6), None).await;
    let filter = MessageFilter::default();
    let parked_entries = EntrySelection::InState(EntryState::Parked, &filter);
    assert_eq!(fixture.update_pair(parked_entries, PairChangeSet::replay_entries).await, 2);

    let summary = fixture.load_summary().await;
    assert!(summary.has_redeliverable());
    assert!(summary.get_earliest_overdue_time().is_some());
    let count_redeliverable = || {
        fixture.update_pair(EntrySelection::Redeliverable, |change_set| {
            change_set.lease_due_entries("replica", &fixture.pair_settings).len()
        })
    };
    assert_eq!(count_redeliverable().await, 2);

    fixture.update_pair(EntrySelection::None, mark_queue_drained).await;
    assert_eq!(count_redeliverable().await, 5);
}

fn mark_queue_drained(change_set: &mut PairChangeSet) {
    change_set.pair_state.drain.drained_before = Some(change_set.now);
}

async fn backlog_of_failures_does_not_starve_lost_messages(fixture: LedgerFixture) {
    let lost_ids = create_ids(0..3);
    let failed_ids = create_ids(3..1503);
    let failures = create_failures(&failed_ids, None, "timeout");
    fixture.apply_events(&fixture.pair, Some(Timestamp::UNIX_EPOCH), &failures).await;
    fixture.discover_messages(&lost_ids).await;
    fixture.update_pair(EntrySelection::None, mark_queue_drained).await;

    let loaded_counts = fixture.update_pair(EntrySelection::Redeliverable, |change_set| {
        [&lost_ids, &failed_ids]
            .map(|ids| ids.iter().filter_map(|id| change_set.get_entry(id)).count())
    });
    assert_eq!(loaded_counts.await, [3, BATCH_IDS - 3]);
}

async fn pruning_deletes_only_swept_old_and_finished_entries(fixture: LedgerFixture) {
    fixture.confirm_messages(&create_ids(0..1500)).await;
    fixture.fail_messages(&create_ids(1500..1501), Some(Reason::Permanent)).await;
    fixture.discover_messages(&create_ids(1501..1502)).await;
    fixture.fail_messages(&create_ids(1502..1504), Some(Reason::Expired)).await;
    let closed_by = fixture.load_summary().await.now;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let prune_entries =
        async |history| fixture.ledger.prune_entries(&fixture.pair, history).await.unwrap();
    assert_eq!(prune_entries(Duration::ZERO).await, 0, "the sweep has not passed the entries");

    let complete_sweep = |change_set: &mut PairChangeSet| {
        change_set.advance_sweep_cursor(None, "", Some(change_set.now))
    };
    fixture.update_pair(EntrySelection::None, complete_sweep).await;
    assert_eq!(prune_entries(Duration::from_hours(1)).await, 0, "the entries are within history");
    for expected_count in [1000 + 2, 500, 0] {
        assert_eq!(prune_entries(Duration::ZERO).await, expected_count);
    }

    let pair_state = fixture.load_summary().await.pair_state;
    assert_matches!(pair_state.pruned_to, Some(time) if time <= closed_by);
    let pruned_counts =
        PairCounts { confirmed: 1500, closed: 2, expired: 2, ..PairCounts::default() };
    assert_eq!(pair_state.counts, PairCounts { parked: 1, pending: 1, ..pruned_counts });
}

#[tokio::test]
async fn sqlite_ledger_has_one_replica_with_a_constant_id() {
    let fixture = LedgerFixture::new(Backend::Sqlite).await;
    let error = open_ledger(&fixture.settings).err().unwrap();
    assert!(error.to_string().contains("another callback service is using it"), "{error}");

    let replica_id = fixture.ledger.get_replica_id().to_owned();
    assert_eq!(fixture.reopen_ledger().await.ledger.get_replica_id(), replica_id);
}

#[tokio::test]
async fn postgres_replicas_have_distinct_ids() {
    let fixture = LedgerFixture::new(Backend::Postgres).await;
    let second_replica = open_ledger(&fixture.settings).unwrap();
    assert_ne!(second_replica.get_replica_id(), fixture.ledger.get_replica_id());
}
