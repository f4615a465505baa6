//! The contract of `OutboxStore`, `OutboxCatalog` and `Source` on an outbox topic.

use serde_json::json;
use tokio::time::sleep;

use super::*;
use crate::test_support::build_pair;

async fn message_round_trips_and_ids_are_compared_as_bytes(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let mut message = build_keyed_message("a", "clé");
    message.body = vec![0, 255, b'\''].into();
    message.headers.insert("tenant".to_owned(), "é".to_owned());
    message.expires = Some(get_current_time() + Duration::from_hours(1));
    fixture.commit_message(&message).await;
    fixture.commit_ids(&["A", "a "]).await;

    let [loaded] = fixture.load_messages(&["a", "unknown"]).await.try_into().unwrap();
    assert!(loaded.created >= message.created);
    message.created = loaded.created;
    assert_eq!(loaded, message);
    assert_eq!(fixture.list_to_end(&Cursor::default()).await.ids, ["A", "a", "a "]);
    assert!(fixture.begin_insert(&message, None).await.is_err(), "duplicate id was accepted");
    assert!(fixture.source.list(&Cursor("not a cursor".to_owned()), 1).await.is_err());

    assert_eq!(fixture.source.outbox.count_backfill_rows().await.unwrap(), 3);
    assert_eq!(fixture.list_backfill_ids().await, ["A", "a", "a "]);
}

async fn open_transaction_delays_no_other_message_and_is_listed_after_its_commit(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let late_transaction = fixture.begin_insert(&build_message("late"), None).await.unwrap();
    let aborted_transaction = fixture.begin_insert(&build_message("aborted"), None).await.unwrap();
    fixture.commit_ids(&["a", "b", "c", "d"]).await;
    assert_eq!(fixture.load_ids(&["late", "a"]).await, ["a"]);
    let first_listing = fixture.list_to_end(&Cursor::default()).await;
    assert_eq!(first_listing.ids, ["a", "b", "c", "d"]);

    drop(aborted_transaction);
    late_transaction.commit().await;
    let second_listing = fixture.list_to_end(&first_listing.cursor).await;
    assert_eq!(second_listing.ids, ["late"]);
    assert!(fixture.list_to_end(&second_listing.cursor).await.ids.is_empty());
}

async fn end_cursor_skips_existing_messages_unless_rewound(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    fixture.commit_ids(&["old"]).await;
    sleep(CLOCK_SEPARATION).await;
    let since = get_current_time();
    fixture.commit_ids(&["recent"]).await;
    let end_cursor = fixture.source.end().await.unwrap();
    fixture.commit_ids(&["new"]).await;
    assert!(fixture.source.outbox.get_watermark(&end_cursor).unwrap() > Some(since));
    assert_eq!(fixture.list_to_end(&end_cursor).await.ids, ["new"]);

    let rewound_cursor = fixture.source.reach_back(end_cursor, since).unwrap();
    assert_eq!(fixture.source.outbox.get_watermark(&rewound_cursor).unwrap(), Some(since));
    assert_eq!(fixture.list_to_end(&rewound_cursor).await.ids, ["new", "recent"]);

    let audit_page = fixture.source.list_since(since, &Cursor::default(), 10).await.unwrap();
    let recent_entries = audit_page.messages.iter().filter(|listed| listed.created >= since);
    assert_eq!(Vec::from_iter(recent_entries.map(|listed| listed.id.as_str())), ["recent", "new"]);
}

async fn standalone_sweep_does_not_pass_the_relay_cursor(engine: Engine) {
    let pool =
        StoreFixture::create_installed(engine, json!({"outbox": true})).await.application_pool;
    let fixture = StoreFixture::from_pool(pool, json!({"outbox": true}), ProducerMode::Standalone);
    fixture.commit_ids(&["relayed"]).await;
    let relay_page = fixture.source.outbox.list_committed(&Cursor::default(), 10).await.unwrap();
    fixture.commit_ids(&["unrelayed"]).await;
    assert!(fixture.list_to_end(&Cursor::default()).await.ids.is_empty());

    let checkpoints = &fixture.store.checkpoints;
    let topic = &fixture.topic.name;
    assert!(checkpoints.acquire_relay_lease(topic, "owner", Duration::from_mins(1)).await.unwrap());
    checkpoints.save_relay_cursor(topic, "owner", &relay_page.cursor).await.unwrap();
    assert_eq!(fixture.list_to_end(&Cursor::default()).await.ids, ["relayed"]);
}

async fn delayed_message_is_hidden_until_it_is_due_and_released(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let past_time = get_current_time() - Duration::from_secs(1);
    let future_time = get_current_time() + Duration::from_hours(1);
    for (id, deliver_at) in [("due", past_time), ("future", future_time)] {
        fixture.begin_insert(&build_message(id), Some(deliver_at)).await.unwrap().commit().await;
    }
    let listing = fixture.list_to_end(&Cursor::default()).await;
    assert!(listing.ids.is_empty());
    assert!(fixture.load_ids(&["due", "future"]).await.is_empty());
    let topics = [&fixture.topic.name];
    assert_eq!(fixture.store.catalog.list_due_topics(&topics).await.unwrap(), ["orders"]);

    assert_eq!(fixture.source.outbox.release_due_messages().await.unwrap(), ["due"]);
    assert!(fixture.source.outbox.release_due_messages().await.unwrap().is_empty());
    assert!(fixture.store.catalog.list_due_topics(&topics).await.unwrap().is_empty());
    assert_eq!(fixture.list_to_end(&listing.cursor).await.ids, ["due"]);
    assert_eq!(fixture.load_ids(&["due", "future"]).await, ["due"]);
    let found = fixture.source.find(&parse_id("future")).await.unwrap();
    assert_eq!(found[0].deliver_at, Some(future_time));
}

async fn ordered_messages_are_linked_by_key_until_the_links_are_pruned(engine: Engine) {
    let topic_config = json!({"outbox": true, "ordered": true, "dedup_window": "1ms"});
    let fixture = StoreFixture::create_installed(engine, topic_config).await;
    for (id, key) in [("1", "x"), ("2", "y"), ("3", "x")] {
        fixture.commit_message(&build_keyed_message(id, key)).await;
    }
    let messages = fixture.load_messages(&["1", "2", "3"]).await;
    let predecessor_ids: Vec<_> =
        messages.into_iter().map(|message| message.predecessor_id).collect();
    assert_eq!(predecessor_ids, [None, None, Some(parse_id("1"))]);
    let found = fixture.source.find(&parse_id("x")).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|found| found.id.as_str())), ["3", "1"]);

    sleep(CLOCK_SEPARATION).await;
    assert_eq!(fixture.source.outbox.prune_messages(&[Cursor::default()]).await.unwrap(), 3);
    fixture.commit_message(&build_keyed_message("4", "x")).await;
    assert_eq!(fixture.load_messages(&["4"]).await[0].predecessor_id, None);
}

async fn load_defers_bodies_beyond_its_budget(engine: Engine) {
    const BODY_BYTES: usize = 4 * 1024 * 1024 + 1;
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    let ids = ["a", "b", "c"].map(parse_id);
    for id in &ids {
        fixture
            .commit_message(&Envelope::new(id.clone(), vec![1; BODY_BYTES], get_current_time()))
            .await;
    }
    let results = fixture.source.load(&ids).await.unwrap();
    let is_complete = |loaded: &&Loaded| matches!(loaded, Loaded::Message(message) if message.body.len() == BODY_BYTES);
    assert_eq!(results.iter().filter(is_complete).count(), 2);
    assert_eq!(results.iter().filter(|loaded| matches!(loaded, Loaded::Deferred(_))).count(), 1);
}

async fn pruning_retains_exceptions_and_messages_after_any_checkpoint(engine: Engine) {
    let fixture =
        StoreFixture::create_installed(engine, json!({"outbox": true, "keep": "1ms"})).await;
    fixture.commit_ids(&["parked", "settled"]).await;
    sleep(CLOCK_SEPARATION).await;
    let slow_cursor = fixture.source.end().await.unwrap();
    fixture.commit_ids(&["unswept"]).await;
    sleep(CLOCK_SEPARATION).await;
    let fast_cursor = fixture.source.end().await.unwrap();
    let exceptions = ["parked".to_owned()];
    let pair = build_pair("billing");
    fixture.store.checkpoints.save_checkpoint(&pair, &fast_cursor, &exceptions).await.unwrap();
    sleep(CLOCK_SEPARATION).await;
    let cursors = [fast_cursor, slow_cursor];

    let long_retention = json!({"outbox": true, "keep": "1h"});
    let retaining = StoreFixture::from_pool(
        fixture.application_pool.clone(),
        long_retention,
        ProducerMode::Embedded,
    );
    assert_eq!(retaining.source.outbox.prune_messages(&cursors).await.unwrap(), 0);
    assert_eq!(fixture.source.outbox.prune_messages(&cursors).await.unwrap(), 1);
    assert_eq!(fixture.load_ids(&["parked", "settled", "unswept"]).await, ["parked", "unswept"]);
}

async fn findings_report_unregistered_topics_and_unconfigured_pairs(engine: Engine) {
    let fixture = StoreFixture::create_installed(engine, json!({"outbox": true})).await;
    assert!(fixture.source.findings().await.unwrap().is_empty());
    fixture
        .execute_sql("INSERT INTO recheck_outbox (topic, id, payload) VALUES ('odrers', 'a', '')")
        .await;
    let pair = build_pair("removed");
    fixture.store.checkpoints.save_checkpoint(&pair, &Cursor::default(), &[]).await.unwrap();
    let [topic_finding, pair_finding] =
        fixture.source.findings().await.unwrap().try_into().unwrap();
    assert!(topic_finding.contains("'odrers'"), "{topic_finding}");
    assert!(pair_finding.contains("orders/removed"), "{pair_finding}");
}

test_on_each_engine!(
    message_round_trips_and_ids_are_compared_as_bytes,
    open_transaction_delays_no_other_message_and_is_listed_after_its_commit,
    end_cursor_skips_existing_messages_unless_rewound,
    standalone_sweep_does_not_pass_the_relay_cursor,
    delayed_message_is_hidden_until_it_is_due_and_released,
    ordered_messages_are_linked_by_key_until_the_links_are_pruned,
    load_defers_bodies_beyond_its_budget,
    pruning_retains_exceptions_and_messages_after_any_checkpoint,
    findings_report_unregistered_topics_and_unconfigured_pairs,
);
