//! Both adapters, through their public interfaces. `SEEDS=n` makes the seeded tests longer, and
//! `SEED=n` replays one.

#[cfg(feature = "openraft")]
mod open_raft;
#[cfg(feature = "raft-rs")]
mod raft_rs;
#[cfg(any(feature = "openraft", feature = "raft-rs"))]
mod support;
