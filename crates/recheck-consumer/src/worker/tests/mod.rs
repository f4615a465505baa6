//! Tests of the whole worker on `MemoryTransport`, almost all on a paused clock.

mod delivery;
mod failures;
mod fixture;
mod ordering;
