//! Deduplication and crash counts, which every store provides.

use std::collections::HashMap;

use recheck_core::Reason;

use super::InboxFixture;

pub(super) async fn committed_ids_are_duplicates(fixture: InboxFixture) {
    assert_eq!(fixture.commit_ids(&["1"]).await, ["1"]);
    assert!(fixture.commit_ids(&["1"]).await.is_empty());
    assert_eq!(fixture.commit_ids(&["1", "2", "3"]).await, ["2", "3"]);
    assert!(fixture.commit_ids(&["2", "3"]).await.is_empty());
}

pub(super) async fn rolled_back_ids_are_new_again(fixture: InboxFixture) {
    fixture.commit_ids(&["1"]).await;
    fixture.claim_ids(&["1", "2"]).await.rollback().await.unwrap();
    assert_eq!(fixture.commit_ids(&["1", "2"]).await, ["2"]);
}

pub(super) async fn empty_claim_succeeds(fixture: InboxFixture) {
    assert!(fixture.claim_ids(&[]).await.get_new_ids().is_empty());
}

pub(super) async fn ids_are_compared_as_bytes(fixture: InboxFixture) {
    let longest_id = "x".repeat(recheck_core::limits::ID_BYTES);
    let mut ids = [
        "NULL",
        "a'b",
        r"a\",
        r"\'",
        r#"a","b"#,
        "{a, b}",
        "a",
        "A",
        " a",
        "a ",
        "é$$",
        &longest_id,
    ];
    ids.sort_unstable();
    assert_eq!(fixture.commit_ids(&ids).await, ids);
    assert!(fixture.commit_ids(&ids).await.is_empty());
}

pub(super) async fn pairs_do_not_share_ids(fixture: InboxFixture) {
    fixture.commit_ids(&["1"]).await;
    fixture.store.increment_crash_count("1").await.unwrap();
    for store in &fixture.other_stores {
        assert_eq!(store.claim_ids(&["1"]).await.unwrap().unwrap().get_new_ids(), ["1"]);
        assert_eq!(store.get_crash_count("1").await.unwrap(), 0);
    }
}

pub(super) async fn skip_reasons_are_stored(fixture: InboxFixture) {
    let ids = ["1", "2", "3", "4"];
    let reasons = [("1", Reason::Expired), ("2", Reason::Shed), ("3", Reason::Discarded)];
    let expected = HashMap::from(reasons.map(|(id, reason)| (id.to_owned(), Some(reason))));
    let mut claim = fixture.claim_ids(&ids).await;
    for (id, reason) in reasons {
        claim.record_skip_reason(&[id], reason).await.unwrap();
    }
    assert_eq!(claim.load_skip_reasons(&ids).await.unwrap(), expected);
    claim.commit().await.unwrap();

    let mut claim = fixture.claim_ids(&ids).await;
    assert!(claim.get_new_ids().is_empty());
    assert_eq!(claim.load_skip_reasons(&ids).await.unwrap(), expected);
}

/// Both halves wait for longer than one Redis lease, so they run concurrently.
pub(super) async fn open_claim_excludes_others_until_it_is_dropped(fixture: InboxFixture) {
    let check_open_claim = async {
        let claim = fixture.claim_ids(&["open"]).await;
        assert!(fixture.store.claim_ids(&["open"]).await.unwrap().is_none());
        claim.commit().await.unwrap();
        assert!(fixture.commit_ids(&["open"]).await.is_empty());
    };
    let check_dropped_claim = async {
        drop(fixture.claim_ids(&["dropped"]).await);
        assert_eq!(fixture.commit_ids(&["dropped"]).await, ["dropped"]);
    };
    tokio::join!(check_open_claim, check_dropped_claim);
}

pub(super) async fn crash_counts_are_incremented_and_cleared(fixture: InboxFixture) {
    let get_crash_count = async |id| fixture.store.get_crash_count(id).await.unwrap();
    assert_eq!(get_crash_count("1").await, 0);
    for id in ["1", "1", "2"] {
        fixture.store.increment_crash_count(id).await.unwrap();
    }
    assert_eq!(get_crash_count("1").await, 2);
    fixture.store.clear_crash_counts(&["1".to_owned()]).await.unwrap();
    assert_eq!(get_crash_count("1").await, 0);
    assert_eq!(get_crash_count("2").await, 1);
}
