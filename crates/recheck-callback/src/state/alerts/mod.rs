//! Decides when alerts fire and clear.
//!
//! All replicas share one [`AlertState`], stored as JSON in `recheck_alerts.board`. Only the holder
//! of its lease evaluates the conditions.

mod conditions;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use recheck_core::settings::AlertSettings;
use serde::{Deserialize, Serialize};

use self::conditions::AlertCondition;
pub(crate) use self::conditions::collect_alert_conditions;
use super::{Timestamp, lease::Lease};
use crate::model::{Alert, AlertChange, AlertKind, AlertNotification};

/// The capacity of the webhook queue. Beyond it, the oldest notifications are dropped.
const MAX_QUEUED_NOTIFICATIONS: usize = 1000;
/// An alert whose count grows by this factor fires again without waiting for `repeat_after`.
const REFIRE_GROWTH_FACTOR: u64 = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AlertState {
    #[serde(rename = "watched")]
    pub(super) tracked_alerts: Vec<TrackedAlert>,
    /// The notifications that the webhook has not accepted yet, oldest first.
    #[serde(rename = "unsent")]
    pub(crate) webhook_queue: VecDeque<QueuedNotification>,
    /// The error of the last attempt to post the head of `webhook_queue`.
    #[serde(rename = "webhook_error")]
    pub(crate) webhook_error: Option<String>,
    /// The number of notifications ever queued, which makes their ids unique.
    #[serde(rename = "serial")]
    pub(super) notification_count: u64,
    /// Without it, replicas that observe different conditions would clear each other's alerts.
    #[serde(rename = "lease")]
    pub(crate) lease: Lease,
}

/// Stored as `[id, notification]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, AlertNotification)", into = "(String, AlertNotification)")]
pub(crate) struct QueuedNotification {
    /// The webhook's message id, which is the same on every retry.
    pub(crate) id: String,
    pub(crate) notification: AlertNotification,
}

/// An alert whose condition holds, or has ended too recently for the alert to clear.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TrackedAlert {
    #[serde(rename = "alert")]
    pub(super) alert: Alert,
    /// `None` until the alert has fired.
    #[serde(rename = "told")]
    pub(super) last_fired: Option<LastFiring>,
    /// The start of the current run of evaluations in each of which `alert.count` has grown.
    #[serde(rename = "growing_since")]
    pub(super) growing_since: Option<Timestamp>,
    /// The first evaluation at which the condition no longer held.
    #[serde(rename = "gone_since")]
    pub(super) absent_since: Option<Timestamp>,
}

/// Stored as `[fired_at, min_count]`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Timestamp, u64)", into = "(Timestamp, u64)")]
pub(super) struct LastFiring {
    pub(super) fired_at: Timestamp,
    /// The lowest count observed since `fired_at`.
    pub(super) min_count: u64,
}

impl AlertState {
    pub(crate) fn list_firing_alerts(&self) -> Vec<Alert> {
        let firing = self.tracked_alerts.iter().filter(|tracked| tracked.last_fired.is_some());
        firing.map(|tracked| tracked.alert.clone()).collect()
    }

    /// Returns a notification for each alert that fires or clears, given the `conditions` that hold
    /// at `now`. If `alerts.url` is set, the notifications are also queued for the webhook.
    pub(crate) fn evaluate_conditions(
        &mut self,
        conditions: Vec<AlertCondition>,
        settings: &AlertSettings,
        now: Timestamp,
    ) -> Vec<AlertNotification> {
        let is_broker_unreachable =
            conditions.iter().any(|condition| condition.alert.kind == AlertKind::BrokerUnreachable);
        let mut notifications = Vec::new();
        let mut add_notification = |change, alert: &Alert| {
            notifications.push(AlertNotification { change, timestamp: now, data: alert.clone() });
        };
        let mut unmatched = std::mem::take(&mut self.tracked_alerts);
        for AlertCondition { alert, pending_duration } in conditions {
            if self.tracked_alerts.iter().any(|tracked| tracked.is_same_alert(&alert)) {
                continue;
            }
            let previous = unmatched.extract_if(.., |tracked| tracked.is_same_alert(&alert)).next();
            let mut tracked = TrackedAlert::from_observation(alert, previous, now);
            if tracked.try_fire(pending_duration, settings, now) {
                add_notification(AlertChange::Firing, &tracked.alert);
            }
            self.tracked_alerts.push(tracked);
        }
        for mut tracked in unmatched.into_iter().filter(|tracked| tracked.last_fired.is_some()) {
            if tracked.try_clear(is_broker_unreachable, settings, now) {
                add_notification(AlertChange::Cleared, &tracked.alert);
            } else {
                self.tracked_alerts.push(tracked);
            }
        }
        if settings.url.is_set() {
            notifications.iter().for_each(|notification| self.enqueue_notification(notification));
        }
        notifications
    }

    /// Records an attempt to post the notification `id`, and dequeues it if there was no `error`.
    pub(crate) fn record_webhook_result(&mut self, id: &str, error: Option<String>) {
        if error.is_none() {
            self.webhook_queue.retain(|queued| queued.id != id);
        }
        self.webhook_error = error;
    }

    fn enqueue_notification(&mut self, notification: &AlertNotification) {
        self.notification_count += 1;
        let time_millis = notification.timestamp.timestamp_millis();
        let id = format!("alert_{time_millis}_{}", self.notification_count);
        let queue = &mut self.webhook_queue;
        queue.push_back(QueuedNotification { id, notification: notification.clone() });
        queue.drain(..queue.len().saturating_sub(MAX_QUEUED_NOTIFICATIONS));
    }
}

impl TrackedAlert {
    fn from_observation(alert: Alert, previous: Option<Self>, now: Timestamp) -> Self {
        let Some(previous) = previous else {
            let alert = Alert { since: now, ..alert };
            return Self { alert, last_fired: None, growing_since: Some(now), absent_since: None };
        };
        let has_grown = alert.count > previous.alert.count || previous.absent_since.is_some();
        Self {
            alert: Alert { since: previous.alert.since, ..alert },
            last_fired: previous.last_fired,
            growing_since: has_grown.then(|| previous.growing_since.unwrap_or(now)),
            absent_since: None,
        }
    }

    fn is_same_alert(&self, alert: &Alert) -> bool {
        self.alert.kind == alert.kind && self.alert.subject == alert.subject
    }

    /// Returns whether the alert fires at `now`, and records the firing if so.
    ///
    /// An alert with a cumulative count waits up to `alerts.after` for the count to stop growing,
    /// so that the notified count is meaningful. It fires again when the count grows, or an alert
    /// that is open for one parked message would hide the next thousand.
    fn try_fire(
        &mut self,
        pending_duration: Duration,
        settings: &AlertSettings,
        now: Timestamp,
    ) -> bool {
        let count = self.alert.count;
        let is_cumulative = matches!(self.alert.kind, AlertKind::Parked | AlertKind::DeadLetters);
        if is_cumulative && self.growing_since.is_some_and(|since| now < since + settings.after) {
            return false;
        }
        let should_fire = match &mut self.last_fired {
            None => now >= self.alert.since + pending_duration,
            Some(LastFiring { fired_at, min_count }) => {
                *min_count = count.min(*min_count);
                let can_repeat = count >= REFIRE_GROWTH_FACTOR * *min_count
                    || now >= *fired_at + settings.repeat_after;
                is_cumulative && count > *min_count && can_repeat
            }
        };
        if should_fire {
            self.last_fired = Some(LastFiring { fired_at: now, min_count: count });
        }
        should_fire
    }

    /// Records that the condition does not hold at `now`, and returns whether the alert clears.
    fn try_clear(
        &mut self,
        is_broker_unreachable: bool,
        settings: &AlertSettings,
        now: Timestamp,
    ) -> bool {
        self.growing_since = None;
        if let Some(last_fired) = &mut self.last_fired {
            last_fired.min_count = 0;
        }
        // The consumer count comes from the broker, so it is unknown during a broker outage.
        if is_broker_unreachable && self.alert.kind == AlertKind::NoConsumer {
            return false;
        }
        // The delay debounces a condition that flaps.
        now >= *self.absent_since.get_or_insert(now) + settings.after / 4
    }
}

impl From<(String, AlertNotification)> for QueuedNotification {
    fn from((id, notification): (String, AlertNotification)) -> Self {
        Self { id, notification }
    }
}

impl From<QueuedNotification> for (String, AlertNotification) {
    fn from(queued: QueuedNotification) -> Self {
        (queued.id, queued.notification)
    }
}

impl From<(Timestamp, u64)> for LastFiring {
    fn from((fired_at, min_count): (Timestamp, u64)) -> Self {
        Self { fired_at, min_count }
    }
}

impl From<LastFiring> for (Timestamp, u64) {
    fn from(firing: LastFiring) -> Self {
        (firing.fired_at, firing.min_count)
    }
}
