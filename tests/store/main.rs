//! The store, through its public interface.

mod damage;
mod director;
mod figures;
mod identity;
mod install;
mod neighbours;
mod opening;
mod pacing;
mod snapshots;
mod support;
mod threads;
