//! Reads the action log, and records each change in it.

use super::{OperationResult, Operations};
use crate::model::{ActionKind, ActionLogEntry, ActionLogQuery};

/// An authenticated caller who may change state and read message bodies.
#[derive(Debug, Clone)]
pub(crate) struct Operator {
    /// The self-reported name that the action log records.
    pub(crate) name: String,
}

impl Operations {
    /// Returns one page of the action log, newest first.
    pub(crate) async fn list_actions(
        &self,
        query: ActionLogQuery,
    ) -> OperationResult<Vec<ActionLogEntry>> {
        Ok(self.ledger.list_actions(query).await?)
    }

    /// Runs `action`, which returns the number of messages or pairs that it changed, and returns
    /// that number.
    ///
    /// The log entry is written before `action` starts, so a change cannot go unrecorded if the
    /// process crashes.
    pub(super) async fn run_logged_action(
        &self,
        operator: &Operator,
        kind: ActionKind,
        target: &str,
        action: impl Future<Output = OperationResult<usize>>,
    ) -> OperationResult<u64> {
        let action_number = self.ledger.begin_action(&operator.name, kind, target).await?;
        let changed_count = action.await? as u64;
        self.ledger.record_action_changes(action_number, changed_count).await?;
        Ok(changed_count)
    }
}
