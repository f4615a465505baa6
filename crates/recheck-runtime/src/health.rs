//! The readiness state that `/readyz` reports.

use std::{
    collections::BTreeSet,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::RetrySupervisor;

/// The pseudo-task that keeps a service unready until its startup completes.
const STARTUP_TASK: &str = "starting";

/// The readiness of a service, shared between clones. The default state is unready until
/// [`Tasks::into_running`](crate::Tasks::into_running) is called.
#[derive(Debug, Clone)]
pub struct Health {
    unready_tasks: Arc<Mutex<BTreeSet<String>>>,
}

impl Default for Health {
    fn default() -> Self {
        Self { unready_tasks: Arc::new(Mutex::new([STARTUP_TASK.to_owned()].into())) }
    }
}

impl Health {
    /// Creates the state of a service that is ready as soon as it accepts connections.
    pub fn new_ready() -> Self {
        Self { unready_tasks: Arc::default() }
    }

    /// Registers a task that the service's readiness depends on, and returns its supervisor. The
    /// task is initially unready.
    pub fn register_task(&self, task: &'static str, subject: impl Display) -> RetrySupervisor {
        let readiness = TaskReadiness { health: self.clone(), name: format!("{task} {subject}") };
        readiness.mark_unready();
        RetrySupervisor::new(task, subject).with_readiness(readiness)
    }

    /// Returns the sorted names of the unready tasks. The list is empty if the service is ready.
    pub fn list_unready_tasks(&self) -> Vec<String> {
        self.lock_tasks().iter().cloned().collect()
    }

    pub(crate) fn mark_started(&self) {
        self.lock_tasks().remove(STARTUP_TASK);
    }

    fn lock_tasks(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.unready_tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The entry of one task in a [`Health`].
#[derive(Debug)]
pub(crate) struct TaskReadiness {
    health: Health,
    name: String,
}

impl TaskReadiness {
    pub(crate) fn mark_ready(&self) {
        self.health.lock_tasks().remove(&self.name);
    }

    pub(crate) fn mark_unready(&self) {
        self.health.lock_tasks().insert(self.name.clone());
    }
}
