//! The inbox for `database = "none"`. It records nothing, so the handler runs for every copy and
//! its receiver must deduplicate.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use recheck_core::Reason;
use recheck_sql::AnyTx;

use super::{
    error::StoreResult,
    store::{Claim, InboxStore, ReorderBuffer, SkipReasons},
};

pub(super) struct NoopStore;

struct NoopClaim {
    ids: Vec<String>,
}

#[async_trait]
impl InboxStore for NoopStore {
    async fn claim_ids(&self, ids: &[&str]) -> StoreResult<Option<Box<dyn Claim>>> {
        Ok(Some(Box::new(NoopClaim { ids: ids.iter().map(|&id| id.to_owned()).collect() })))
    }

    async fn get_crash_count(&self, _: &str) -> StoreResult<i64> {
        Ok(0)
    }

    async fn increment_crash_count(&self, _: &str) -> StoreResult<()> {
        Ok(())
    }

    async fn clear_crash_counts(&self, _: &[String]) -> StoreResult<()> {
        Ok(())
    }

    async fn prune_expired(&self, _: Duration) -> StoreResult<u64> {
        Ok(0)
    }

    fn get_reorder_buffer(&self) -> Option<&dyn ReorderBuffer> {
        None
    }
}

#[async_trait]
impl Claim for NoopClaim {
    fn get_new_ids(&self) -> &[String] {
        &self.ids
    }

    fn get_transaction(&mut self) -> AnyTx<'_> {
        AnyTx::None
    }

    async fn record_skip_reason(&mut self, _: &[&str], _: Reason) -> StoreResult<()> {
        Ok(())
    }

    async fn load_skip_reasons(&mut self, _: &[&str]) -> StoreResult<SkipReasons> {
        Ok(HashMap::new())
    }

    async fn commit(self: Box<Self>) -> StoreResult<()> {
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        Ok(())
    }
}
