//! A time-limited exclusive claim of one replica, stored in the ledger.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// Stored as `null` or `[replica_id, expires_at]`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredLease", into = "StoredLease")]
pub(crate) struct Lease {
    holder: Option<LeaseHolder>,
}

#[derive(Debug, Clone, PartialEq)]
struct LeaseHolder {
    replica_id: String,
    expires_at: Timestamp,
}

type StoredLease = Option<(String, Timestamp)>;

impl Lease {
    pub(crate) fn is_held_by(&self, replica_id: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.replica_id == replica_id)
    }

    /// Acquires or renews the lease for `duration`. Returns `false` if another replica holds it.
    pub(crate) fn try_acquire(
        &mut self,
        replica_id: &str,
        duration: Duration,
        now: Timestamp,
    ) -> bool {
        // An expiry beyond this range was written before the clock stepped backwards.
        let valid_expiries = now..now + 2 * duration;
        let is_available = self.holder.as_ref().is_none_or(|holder| {
            holder.replica_id == replica_id || !valid_expiries.contains(&holder.expires_at)
        });
        if is_available {
            self.holder =
                Some(LeaseHolder { replica_id: replica_id.to_owned(), expires_at: now + duration });
        }
        is_available
    }

    /// Releases the lease if `replica_id` holds it, and returns its expiry time in that case.
    pub(super) fn try_release(&mut self, replica_id: &str) -> Option<Timestamp> {
        let holder = self.holder.take_if(|holder| holder.replica_id == replica_id)?;
        Some(holder.expires_at)
    }
}

impl From<StoredLease> for Lease {
    fn from(stored: StoredLease) -> Self {
        let holder = stored.map(|(replica_id, expires_at)| LeaseHolder { replica_id, expires_at });
        Self { holder }
    }
}

impl From<Lease> for StoredLease {
    fn from(lease: Lease) -> Self {
        lease.holder.map(|holder| (holder.replica_id, holder.expires_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::fixtures::create_timestamp;

    fn try_acquire_at(lease: &mut Lease, replica_id: &str, seconds: u64) -> bool {
        lease.try_acquire(replica_id, Duration::from_secs(20), create_timestamp(seconds))
    }

    #[test]
    fn lease_is_exclusive_until_it_expires() {
        let lease = &mut Lease::default();
        assert!(try_acquire_at(lease, "a", 0));
        assert!(!try_acquire_at(lease, "b", 5));
        assert!(try_acquire_at(lease, "a", 10));
        assert!(!try_acquire_at(lease, "b", 25));
        assert!(try_acquire_at(lease, "b", 31));
        assert!(!try_acquire_at(lease, "a", 32));
    }

    #[test]
    fn lease_expires_when_the_clock_steps_far_backwards() {
        let lease = &mut Lease::default();
        assert!(try_acquire_at(lease, "a", 3600));
        assert!(!try_acquire_at(lease, "b", 3590));
        assert!(try_acquire_at(lease, "b", 0));
    }

    #[test]
    fn only_the_holder_releases_the_lease() {
        let lease = &mut Lease::default();
        try_acquire_at(lease, "a", 0);
        assert_eq!(lease.try_release("b"), None);
        assert!(lease.is_held_by("a"));
        assert_eq!(lease.try_release("a"), Some(create_timestamp(20)));
        assert!(try_acquire_at(lease, "b", 1));
    }
}
