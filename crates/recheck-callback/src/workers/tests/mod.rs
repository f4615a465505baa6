//! Tests of all workers together, on the in-memory transport and ledger, with a paused clock.

mod alerts;
mod consumer;
mod maintenance;
mod repair;
mod system;
