//! The journal, through its public interface. Tests run on the simulated disk unless they are about
//! the real one.

mod batches;
mod bounds;
mod checkpoints;
mod committing;
mod failures;
mod forged;
mod histories;
mod identity;
mod intents;
mod kill;
mod opening;
mod preallocating;
mod read_only;
mod reading;
mod shortage;
mod space;
mod stress;
mod support;
mod unpolled;
