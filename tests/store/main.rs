//! The store, through its public interface.

mod damage;
mod director;
mod figures;
mod install;
mod opening;
mod pacing;
mod snapshots;
mod support;
mod threads;
