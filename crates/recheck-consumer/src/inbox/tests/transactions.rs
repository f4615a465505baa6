//! The transaction that SQL stores share with the handler.

use std::assert_matches;

use recheck_sql::{AnyTx, DbErrorKind};
use sqlx::Executor;

use super::InboxFixture;
use crate::inbox::{Claim, run_inbox_operation};

async fn execute_in_claim(claim: &mut dyn Claim, sql: &'static str) {
    match claim.get_transaction() {
        AnyTx::Postgres(tx) => tx.execute(sql).await.map(drop).unwrap(),
        AnyTx::MySql(tx) => tx.execute(sql).await.map(drop).unwrap(),
        AnyTx::None => panic!("the claim has no transaction"),
    }
}

pub(super) async fn handler_writes_commit_and_roll_back_with_the_claim(fixture: InboxFixture) {
    // A crash count stands in for the handler's write, since the store can read it back.
    let insert =
        "INSERT INTO recheck_strikes (consumer, topic, id) VALUES ('billing', 'orders', 'x')";
    let mut claim = fixture.claim_ids(&["1"]).await;
    execute_in_claim(&mut *claim, insert).await;
    claim.rollback().await.unwrap();
    assert_eq!(fixture.store.get_crash_count("x").await.unwrap(), 0);

    let mut claim = fixture.claim_ids(&["1"]).await;
    execute_in_claim(&mut *claim, insert).await;
    assert_eq!(fixture.store.get_crash_count("x").await.unwrap(), 0);
    claim.commit().await.unwrap();
    assert_eq!(fixture.store.get_crash_count("x").await.unwrap(), 1);
}

pub(super) async fn commit_fails_after_the_handler_ended_the_transaction(fixture: InboxFixture) {
    let mut claim = fixture.claim_ids(&["1"]).await;
    execute_in_claim(&mut *claim, "ROLLBACK").await;
    let error = run_inbox_operation(|| "commit".to_owned(), claim.commit()).await.unwrap_err();
    assert_matches!(error.kind(), DbErrorKind::TransactionAborted | DbErrorKind::DivisionByZero);
    assert_eq!(fixture.commit_ids(&["1"]).await, ["1"]);
}
