//! Reads and deletes dead letters: deliveries that could not be decoded.

use super::{OperationError, OperationResult, Operations, Operator};
use crate::model::{ActionKind, DeadLetter, MessageFilter};

impl Operations {
    /// Returns the raw bytes of dead letter `number`.
    pub(crate) async fn load_dead_letter_body(
        &self,
        _: &Operator,
        number: i64,
    ) -> OperationResult<Vec<u8>> {
        let body = self.ledger.load_dead_letter_body(number).await?;
        body.ok_or(OperationError::DeadLetterNotFound { number })
    }

    /// Deletes dead letter `number`, and returns the number of deleted rows, which is 1.
    pub(crate) async fn delete_dead_letter(
        &self,
        operator: &Operator,
        number: i64,
    ) -> OperationResult<u64> {
        let target = format!("dead letter {number}");
        let action = async { Ok(self.ledger.delete_dead_letter(number).await?.into()) };
        match self.run_logged_action(operator, ActionKind::Forget, &target, action).await? {
            0 => Err(OperationError::DeadLetterNotFound { number }),
            deleted_count => Ok(deleted_count),
        }
    }

    /// Returns those of the newest dead letters whose queue belongs to a pair that matches
    /// `filter`. A dead letter from any other queue matches only if `filter` names no pair.
    pub(super) async fn list_dead_letters(
        &self,
        filter: &MessageFilter,
    ) -> OperationResult<Vec<DeadLetter>> {
        let mut dead_letters = self.ledger.list_dead_letters(filter.get_page_size()).await?;
        dead_letters.retain(|dead_letter| {
            match self.queue_monitor.find_pair_by_queue(&dead_letter.queue) {
                Some(pair) => filter.matches_pair(&pair),
                None => !filter.has_pair_criteria(),
            }
        });
        Ok(dead_letters)
    }
}
