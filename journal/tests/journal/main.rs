//! The journal, through its public interface. Tests run on the simulated disk unless they are about
//! the real one.

mod batches;
mod checkpoints;
mod committing;
mod failures;
mod forged;
mod histories;
mod intents;
mod kill;
mod model;
mod opening;
mod preallocating;
mod random;
mod read_only;
mod reading;
mod space;
mod stress;
mod support;
