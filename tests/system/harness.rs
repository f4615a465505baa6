//! `recheck::testing::Harness`, which tests a handler without a broker.

use recheck::{
    Binding, Event, Failure, Handler, Message, Tx,
    testing::{Harness, Outcome},
};
use recheck_tests::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Paid {
    amount: i64,
}

impl Event for Paid {
    const TOPIC: &str = "payments";

    fn id(&self) -> Option<String> {
        Some(self.amount.to_string())
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Invoiced {
    amount: i64,
}

impl Event for Invoiced {
    const TOPIC: &str = "invoices";
}

/// Ignores its division error for an amount of zero, and rejects a negative amount.
struct BillingHandler;

impl Handler<Paid> for BillingHandler {
    async fn handle(&self, tx: &mut Tx, paid: &Message<Paid>) -> Result<(), Failure> {
        tx.send(&Invoiced { amount: paid.amount }).await?;
        let query = sqlx::query("INSERT INTO effects (id) VALUES (10 / $1)").bind(paid.amount);
        query.execute(&mut **tx).await.ok();
        if paid.amount < 0 { Err(Failure::permanent("negative amount")) } else { Ok(()) }
    }
}

#[tokio::test]
async fn harness_returns_each_outcome_and_only_committed_events() {
    let pool = TestSystem::new().await.billing_pool.clone();
    let harness = Harness::new(pool.clone(), Binding::json(BillingHandler)).await.unwrap();
    let ignored_error = "the handler returned success after one of its statements failed";
    for (amount, expected_outcome) in [
        (5, Outcome::Processed),
        (5, Outcome::Duplicate),
        (-1, Outcome::Permanent("negative amount".into())),
        (0, Outcome::Retry(ignored_error.into())),
    ] {
        assert_eq!(harness.deliver(&Paid { amount }).await.unwrap(), expected_outcome);
    }
    assert_eq!(harness.sent_events::<Invoiced>().unwrap(), [Invoiced { amount: 5 }]);
    assert_eq!(fetch_scalar(&pool, "SELECT count(*) FROM effects").await, 1);

    let second_harness = Harness::new(pool, Binding::json(BillingHandler)).await.unwrap();
    assert_eq!(second_harness.deliver(&Paid { amount: 5 }).await.unwrap(), Outcome::Processed);
}
